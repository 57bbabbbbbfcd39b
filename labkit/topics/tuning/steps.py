"""The estimate of each step of the lesson, beside the time that a GPU took."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from labkit.profiling.profiles import Profile
from labkit.profiling.results import duration
from labkit.recordings.formats import origin
from labkit.support.paths import KERNELS
from labkit.topics.measuring import bars_side_by_side
from labkit.topics.tuning.accuracy import recorded
from labkit.views.charts import new_figure
from labkit.views.picture import BadInput

SOURCES = KERNELS / "tuning"
# The name of each job in the recordings.
_JOBS = {
    "transpose": "lesson's transpose",
    "matmul": "lesson's matmul",
    "ordinary numbers": "divide below 1",
    "tiny numbers": "divide below 1e-39",
}


def recorded_seconds(job: str, profile: Profile) -> float:
    """For the same kernel on the profile's card, at the lesson's sizes."""
    launches = recorded(profile.card.name, "fitted")["launches"]
    if not (launch := launches.get(f"{_JOBS.get(job)}: {profile.kernel}")):
        raise BadInput(f"no time was recorded for {profile.kernel} on the job {job!r}")
    return float(launch["us"]) / 1e6


def print_times(job: str, profile: Profile) -> None:
    assert profile.seconds
    card = recorded(profile.card.name, "fitted")["card"]
    print(f"estimate {duration(profile.seconds):>8}   bound by {profile.bound}")
    print(
        f"recorded {duration(recorded_seconds(job, profile)):>8}   from the recording of an {card}"
    )
    if timing := profile.measured:
        print(f"measured {duration(timing.median):>8}   just now on {timing.device}")


def plot_steps(job: str, profiles: Sequence[Profile]) -> Figure:
    figure, axes = new_figure(1, 1, (8.5, 3.6))
    heights = {
        "estimate": [1e6 * (each.seconds or 0) for each in profiles],
        "recorded": [1e6 * recorded_seconds(job, each) for each in profiles],
    }
    bars_side_by_side(axes, [each.kernel for each in profiles], heights)
    axes.set_ylabel("time in µs (lower is better)")
    axes.legend()
    source = origin(recorded(profiles[0].card.name, "fitted")).partition(", by")[0]
    figure.suptitle(f"Each version of the {job}\n{source}", fontsize=10)
    return figure
