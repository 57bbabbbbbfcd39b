"""The figures of a card that the profiler needs. All the rates are from `labkit bench hardware`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from labkit.hardware.targets import WARP, Target
from labkit.recordings import cards
from labkit.recordings.formats import Measurements, origin

# The instruction whose probe stands for each pipe.
_PROBED = {
    "fp32": "fma.rn.f32",
    "fp64": "fma.rn.f64",
    "fp16": "fma.rn.f16x2",
    "integer multiply": "mad.lo.u32",
    "integer and logic": "min.f32",
    "special functions": "ex2.approx.ftz.f32",
    "load and store": "shfl.sync.bfly.b32",
}
# Of 32 threads that each pick one of 1,024 words, the most at one word, on average.
_LONGEST_OF_32_IN_1024 = 1.4


class Rates:
    """Times are in cycles. A cost is how long a warp's instruction or request keeps an SM busy."""

    def __init__(self, measurements: Measurements) -> None:
        self._recordings = [measurements, *map(cards.recorded, cards.RECORDINGS)]
        self.borrowed: dict[str, str] = {}  # the tables that it lacks, and whose stand in for them
        self.hertz = 1e9 * self._first("clock", "while reading DRAM")

        self.pipe_cost, self.pipe_latency = {}, {}
        for pipe, name in _PROBED.items():
            by_warps = self.points("independent", name)
            self.pipe_cost[pipe] = min(cycles / warps for warps, cycles in by_warps.items())
            self.pipe_latency[pipe] = self._first("dependent", name)
        self.pipe_latency["tensor"] = self._first("mma.sync latency", "bf16")
        self.pipe_latency["constants"] = self._first("latency", "shared")
        self.issue_cost = self.pipe_cost["fp32"]  # that pipe takes all that can be issued
        self.barrier_latency = self.points("dependent", "bar.sync", needed=(8,))[8]

        self.memory_latency = cards.levels(self._recording_with("latency", "global, by pointer"))
        self.memory_latency["shared"] = self._first("latency", "shared")
        self.pass_cost = self._first("stride", "shared")
        self.dram_bytes = self._first("bandwidth", "DRAM")  # in a cycle, for each SM

        # L2 serves only so many lines, and only so many sectors. A stride of 1 word asks for 4
        # sectors, one of 8 for 32 sectors in 8 lines, and one of 32 for a sector of 32 lines.
        self.l2_line_cost, self.l2_sector_cost = {}, {}
        for verb in ("load", "store", "atomic"):
            by_stride = self.points("L2 request", verb, needed=(1, 8, 32))
            self.l2_line_cost[verb] = by_stride[32] / WARP
            self.l2_sector_cost[verb] = min(by_stride[1] / 4, by_stride[8] / WARP)
        # These are for the whole card, when all its threads add to one word.
        threads = WARP * self._recording_with("atomic", "global int")["multiprocessors"]
        self.atomic_turn = self._first("atomic", "global int") / threads
        self.float_atomic_turn = self._first("atomic", "global float") / threads
        retrying = self.points("atomic", "shared float", needed=(1024,))[1024]
        self.retry_cost = retrying / _LONGEST_OF_32_IN_1024

        # From one block's start to the next on an SM, by the threads of a block.
        self.start_cycles = {}
        for size in (32, 256, 1024):
            times = self.points("launch", f"blocks of {size} threads").values()
            if max(times) == min(times):
                raise ValueError(
                    f"the recording of the {measurements['card']} is damaged: 'launch' needs two "
                    f"different times for blocks of {size} threads"
                )
            seconds = 1e-6 * (max(times) - min(times)) / cards.BLOCKS_FOR_EACH_SM
            self.start_cycles[size] = seconds * self.hertz
        self.launch_seconds = 1e-6 * self._first("launch", "blocks of 256 threads")

    def _recording_with(self, table: str, name: str, needed: Sequence[int] = ()) -> Measurements:
        """The card's own, unless it is old or skipped that probe."""

        def has_it(recording: Measurements) -> bool:
            points = cards.series(recording, table).get(name, {})
            return bool(points) and all(each in points for each in needed)

        found = next(filter(has_it, self._recordings))
        if found is not self._recordings[0]:
            self.borrowed[table] = found["card"]
        return found

    def points(self, table: str, name: str, needed: Sequence[int] = ()) -> dict[int, float]:
        return cards.series(self._recording_with(table, name, needed), table)[name]

    def _first(self, table: str, name: str) -> float:
        return next(iter(self.points(table, name).values()))

    def tensor_rate(self, family: str) -> float:
        """Operations in a cycle of one SM, on 16-bit values."""
        if family in ("wgmma", "tcgen05"):
            has_tcgen05 = "tcgen05.mma rate" in self._recordings[0]["tables"]
            table = "tcgen05.mma rate" if has_tcgen05 else "wgmma rate"
            return max(self.points(table, "bf16, A in shared").values())
        return max(self.points("mma.sync rate", "bf16").values())


@dataclass(frozen=True)
class Card:
    name: str
    target: Target
    multiprocessors: int
    l2_bytes: int
    # The ceilings, for a second. The tensor cores' is for dense 16-bit values.
    dram_bytes: float
    fp32_operations: float
    tensor_operations: float
    origin: str
    rates: Rates | None = None


B200 = Card(
    "B200",
    Target(100, "a"),
    148,
    126 * 2**20,
    7.7e12,
    75e12,
    2.25e15,
    "The ceilings are published figures",
)


def card_named(card: str | Path | Measurements) -> Card:
    if isinstance(card, dict):
        return _measured(card["card"], card)
    if not isinstance(card, str | Path):
        raise TypeError(f"card must be a name or the path of a recording, not {card!r}")
    if (name := str(card).upper()) == B200.name:
        return B200
    if name in cards.RECORDINGS:
        return _measured(name, cards.recorded(name))
    if not Path(card).expanduser().is_file():
        raise ValueError(
            "card must be 'h100', 'h200', 'b200' or a file from "
            f"`labkit bench hardware --record FILE`, not {str(card)!r}"
        )
    return card_named(cards.FORMAT.read(card))


def _measured(name: str, measurements: Measurements) -> Card:
    rates, multiprocessors = Rates(measurements), measurements["multiprocessors"]
    target, cycles = Target.parse(measurements["arch"]), multiprocessors * rates.hertz
    family = {90: "wgmma", 100: "tcgen05", 103: "tcgen05"}.get(target.capability, "mma")
    return Card(
        name,
        target,
        multiprocessors,
        measurements["l2_bytes"],
        dram_bytes=rates.dram_bytes * cycles,
        fp32_operations=2 * WARP / rates.pipe_cost["fp32"] * cycles,
        tensor_operations=rates.tensor_rate(family) * cycles,
        origin=origin(measurements),
        rates=rates,
    )
