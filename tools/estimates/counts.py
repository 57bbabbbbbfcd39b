"""The profiler's counts and ncu's, under the same names."""

from collections import defaultdict

from labkit.recordings.formats import Format
from labkit.support.paths import ROOT

FEWEST_REGISTERS = 16  # that ncu reports, even where ptxas used fewer


def format_of(card, which):
    path = ROOT / f"tests/data/profiling/{card.lower()}_{which}.json"
    return Format(f"python -m tools.estimates count {which}", path, {"launches": dict})


def errors(launches):
    """For each count, its relative error in each launch for which ncu counted any."""
    found = defaultdict(list)
    for launch in launches.values():
        ours = launch["labkit"] | {
            "registers": max(launch["labkit"]["registers"], FEWEST_REGISTERS)
        }
        for name, theirs in launch["ncu"].items():
            if theirs:
                found[name].append(abs(ours[name] / theirs - 1))
    return found


def of_profile(profile):
    counts, pipes = profile.counts, profile.counts.pipes
    figures = {
        "instructions": counts.instructions,
        "fp32 and integer multiply": pipes["fp32"] + pipes["integer multiply"],
        **{pipe: pipes[pipe] for pipe in ("integer and logic", "fp64", "special functions")},
        "global requests": counts.global_requests,
        "sectors": counts.sectors,
        "shared passes": counts.shared_passes,
        "sectors at L2": counts.l2_bytes / 32,
        "bytes read from DRAM": counts.dram_read_bytes,
        "registers": profile.resources.registers,
    }
    ratios = {"active threads": 32 * counts.active_share, "waves": profile.waves}
    rounded = {name: round(value, 2) for name, value in ratios.items()}
    return {name: round(value) for name, value in figures.items()} | rounded
