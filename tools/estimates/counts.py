"""The profiler's counts and ncu's, under the same names."""

from labkit.recordings.formats import Format
from labkit.support.paths import ROOT


def format_of(card, which):
    path = ROOT / f"tests/data/profiling/{card.lower()}_{which}.json"
    return Format(f"python -m tools.estimates count {which}", path, {"launches": dict})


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
