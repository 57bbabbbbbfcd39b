"""What `labkit bench hardware` records of a card. Lesson 11 draws it, and the profiler uses it."""

import re
from pathlib import Path

from labkit.hardware.targets import WARP, Target
from labkit.recordings.formats import Format, Measurements, expect
from labkit.views.picture import BadInput

RECORDINGS = {card: Path(__file__).with_name(f"{card.lower()}.json") for card in ("H100", "H200")}
BLOCKS_FOR_EACH_SM = 256  # in the larger of the launches that are timed
# Each table's unit, and what its points count.
TABLES = {
    "dependent": ("cycles an instruction", "warps"),
    "independent": ("cycles an instruction", "warps"),
    "latency": ("cycles a load", "bytes"),
    "bandwidth": ("bytes a cycle on each SM", "SMs"),
    "clock": ("GHz", "SMs"),
    "stride": ("cycles a request", "words"),
    "TMA latency": ("cycles", "bytes"),
    "TMA rate": ("bytes a cycle", "bytes"),
    "mma.sync latency": ("cycles", "K"),
    "mma.sync rate": ("operations a cycle", "K"),
    "wgmma latency": ("cycles", "N"),
    "wgmma rate": ("operations a cycle", "N"),
    "tcgen05.mma latency": ("cycles", "N"),
    "tcgen05.mma rate": ("operations a cycle", "N"),
    "TMEM latency": ("cycles", "registers"),
    "TMEM rate": ("bytes a cycle", "registers"),
    "L2 request": ("cycles a request on each SM", "words"),
    "atomic": ("cycles a request on each SM", "words"),
    "launch": ("µs", "blocks"),
}


def _with_target(measurements: Measurements) -> Measurements:
    """Version 1 named the card's target only in its reasons for skipping a probe."""
    named = re.findall(r"(sm_\w+) has no", " ".join(measurements["skipped"].values()))
    return measurements | {"arch": named[0] if named else "sm_90a"}


def _check_tables(measurements: Measurements) -> None:
    Target.parse(measurements["arch"])
    if min(measurements["multiprocessors"], measurements["l2_bytes"]) < 1:
        raise ValueError("its card has no SMs or no L2")
    for table, all_series in measurements["tables"].items():
        if table not in TABLES:
            raise ValueError(f"it has the unknown table {table!r}")
        for series, points in expect(all_series, dict, repr(table)).items():
            if not expect(points, dict, f"{table!r} of {series!r}"):
                raise ValueError(f"{table!r} of {series!r} is empty")
            for point, value in points.items():
                is_figure = type(value) in (int, float) and 0 < value < 1e12
                if not (is_figure and point.isdecimal() and 0 < int(point) < 2**63):
                    raise ValueError(f"{table!r} of {series!r} has {value!r} at {point!r}")


FORMAT = Format(
    "labkit bench hardware",
    RECORDINGS["H100"],
    {"tables": dict, "skipped": dict, "multiprocessors": int, "l2_bytes": int},
    version=2,
    upgrades={1: _with_target},
    check=_check_tables,
)


def recorded(card: str = "H100") -> Measurements:
    if card not in RECORDINGS:
        raise BadInput(f"the recorded cards are {' and '.join(RECORDINGS)}, and not {card!r}")
    return FORMAT.read(RECORDINGS[card])


def series(measurements: Measurements, table: str) -> dict[str, dict[int, float]]:
    """A table's figures, by series and then by point. It is empty if the card skipped it."""
    return {
        name: dict(sorted((int(point), value) for point, value in points.items()))
        for name, points in measurements["tables"].get(table, {}).items()
    }


def instruction_costs(measurements: Measurements) -> dict[str, tuple[float, float]]:
    """Each opcode's latency in cycles, and its best throughput in threads a cycle on one SM."""
    dependent, independent = (series(measurements, way) for way in ("dependent", "independent"))
    return {
        opcode: (dependent[opcode][1], max(WARP * warps / each for warps, each in cycles.items()))
        for opcode, cycles in independent.items()
        if 1 in dependent.get(opcode, {})
    }


def plateaus(measurements: Measurements) -> dict[str, int]:
    """A footprint that is well inside each level."""
    sizes = list(series(measurements, "latency")["global, by pointer"])
    in_l2 = min(sizes, key=lambda size: abs(size - measurements["l2_bytes"] // 8))
    return {"L1": sizes[0], "L2": in_l2, "DRAM": sizes[-1]}


def levels(measurements: Measurements, by: str = "pointer") -> dict[str, float]:
    """The latency of each level. `by` can also be "index"."""
    cycles = series(measurements, "latency")[f"global, by {by}"]
    return {level: cycles[size] for level, size in plateaus(measurements).items()}
