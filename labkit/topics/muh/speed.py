"""`labkit bench muh`: each algorithm's best policy on this GPU, beside its peers."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from labkit.recordings.formats import Format, Measurements
from labkit.topics import measuring
from labkit.topics.measuring import Report, checked_time, speed_up, with_spread
from labkit.topics.muh.layouts import LAYOUTS
from labkit.topics.muh.names import Algorithm, Determinism
from labkit.topics.muh.peers import Peer, peers_of
from labkit.topics.muh.problems import inputs_for
from labkit.topics.muh.rules import select
from labkit.topics.muh.sweeps import problem_for, sweep_over
from labkit.topics.muh.workloads import Workload

RECORDING = Path(__file__).with_name("data") / "h100_speed.json"
_FLOAT32 = np.dtype(np.float32)


def measure() -> Measurements:
    measurements = FORMAT.heading()
    measurements["algorithms"] = {name: _algorithm(name) for name in Algorithm}
    return measurements | {"ceiling": measuring.streaming_ceiling()}


def _algorithm(name: Algorithm) -> Measurements:
    policy = select(name, **inputs_for(name, _FLOAT32))
    work = problem_for(policy, _FLOAT32, None, "gpu")
    swept = sweep_over(work, policy, None, None, {}, progress=True)
    if any(not (trial.correct or trial.refusal) for trial in swept.trials):
        raise RuntimeError(f"a variant is wrong: {swept}")

    # The winner is timed afresh, so that a lucky sample in the sweep does not count.
    winner = partial(work.compute, swept.best.policy)
    peers = peers_of(name, work, winner(*(array.copy() for array in work.arrays)))
    times = {
        "labkit": _checked_time(work, winner),
        "peers": {peer: _checked_time(work, compute, peer) for peer, compute in peers.items()},
    }
    if name == Algorithm.reduce:
        times["levels"] = _levels(work)
    return swept.measurements() | times


def _levels(work: Workload) -> Measurements:
    """What each level of determinism costs, with muh's policy for it."""
    policies = {
        level: select("reduce", accum_t="float32", determinism=level) for level in Determinism
    }
    return {
        level: _checked_time(work, partial(work.compute, policy))
        for level, policy in policies.items()
    }


def _checked_time(work: Workload, compute: Peer, name: str = "labkit") -> Any:
    if isinstance(compute, str):
        return compute
    what = f"{name} on {work.description}"
    return checked_time(what, work.check(compute), partial(work.time, compute))


def time_of(algorithm: Measurements, pick: str) -> float | None:
    """Microseconds with the threads and items of "muh" or "CUB"."""
    return next(us for *shape, us in algorithm["cells"] if shape == algorithm["picks"][pick])


def slowdowns(algorithm: Measurements) -> dict[tuple[int, int], float]:
    """For each (threads, items) that was timed, its time over the best one's."""
    times = {(threads, items): us for threads, items, us in algorithm["cells"] if us}
    return {shape: us / min(times.values()) for shape, us in times.items()}


def table(measurements: Measurements) -> str:
    ceiling = measurements["ceiling"]
    report = Report(
        measurements,
        "The table gives µs (spread). These times say nothing of a BI-V100.",
        measuring.SPREAD_NOTE,
        f"For comparison, a plain copy of a large array moved {ceiling / 1e12:.2f} TB/s.",
    )
    for name, algorithm in measurements["algorithms"].items():
        best, rate = algorithm["labkit"], algorithm["bytes"] / algorithm["labkit"]["us"] * 1e6
        shape = "x".join(str(algorithm["best"][field]) for field in LAYOUTS[name].SHAPE)
        share = f"{rate / 1e12:.2f} TB/s, {rate / ceiling:.0%} of the plain copy's speed"
        title, rows = (
            f"{name}: {algorithm['description']}",
            [[f"our best shape, {shape}", with_spread(best), share]],
        )
        for pick, (threads, items) in algorithm["picks"].items():
            rows.append([f"{pick}'s shape, {threads}x{items}", f"{time_of(algorithm, pick):.1f}"])
        for peer, time in algorithm["peers"].items():
            if isinstance(time, str):
                title += f"\n{peer} is left out: {time}"
            else:
                rows.append(
                    [peer, with_spread(time), f"our best is {speed_up(best, time)} as fast"]
                )
        rows += [[level, with_spread(time)] for level, time in algorithm.get("levels", {}).items()]
        report.add_table(title, rows)
    return str(report)


FORMAT = Format("labkit bench muh", RECORDING, {"algorithms": dict, "ceiling": float}, check=table)
recorded, read = FORMAT.recorded, FORMAT.read
