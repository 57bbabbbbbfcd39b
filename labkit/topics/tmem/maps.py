"""Which thread and register meet which TMEM cell, as observed in a run."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from labkit.core.module import Module, compile
from labkit.hardware import tmem
from labkit.hardware.targets import WARP, WARPGROUP
from labkit.results import Run, Trace
from labkit.support.paths import KERNELS
from labkit.support.watching import kept_until_edited
from labkit.support.words import counted

EXPERIMENTS = KERNELS / "tmem" / "experiments.cu"
SHAPES = tuple(tmem.SHAPES)
REPEATS = (1, 2, 4)
PROBE_COLUMNS = 64


@dataclass(frozen=True, eq=False)
class LaneMap:
    """One warp's tcgen05.ld or tcgen05.st. The arrays are indexed [thread, register, half]."""

    instruction: str
    warp: int
    lanes: np.ndarray
    columns: np.ndarray
    device: str

    @classmethod
    def from_run(cls, run: Run, access: str = "store", number: int = 0) -> "LaneMap":
        """The run's first TMEM "store" or "load", or a later one by `number`."""
        rows = tmem_accesses(run, access)
        steps = np.unique(rows.step)
        if not 0 <= number < len(steps):
            count = counted(len(steps), f"TMEM {access}")
            raise ValueError(f"the run has {count}, so no number {number}")
        rows = rows.where(step=steps[number])
        shape = (WARP, -1, 4 // rows.size[0])
        lanes, columns = rows.lane.reshape(shape), rows.column.reshape(shape)
        name = rows.instruction[0].replace(".sync.aligned", "").removesuffix(".b32")
        return cls(name, int(rows.thread[0]) // WARP, lanes, columns, str(run.device))

    def cell_of(self, thread: int, register: int) -> tuple[int, int]:
        """(lane, column) for a thread of the warp, 0 to 31. With packing, that of the low half."""
        if not (0 <= thread < WARP and 0 <= register < self.lanes.shape[1]):
            raise ValueError(
                f"there are threads 0-31 and registers 0-{self.lanes.shape[1] - 1}, "
                f"not thread {thread}, register {register}"
            )
        return int(self.lanes[thread, register, 0]), int(self.columns[thread, register, 0])

    def holder_of(self, lane: int, column: int) -> tuple[int, int] | None:
        """(thread of the warp, register), or None if the instruction does not touch that cell."""
        found = np.argwhere((self.lanes == lane) & (self.columns == column))
        return (int(found[0, 0]), int(found[0, 1])) if len(found) else None


def tmem_accesses(run: Run, access: str) -> Trace:
    if run.trace is None:
        raise ValueError("this needs a trace: launch with trace=True")
    rows = run.trace.where(space="tmem", access=access)
    rows = rows.where(~np.isin(rows.register, ("A", "D")))  # those are an MMA's
    return rows.where(block=rows.block[0]) if len(rows) else rows


@dataclass(frozen=True, eq=False)
class Probe:
    """What `kernels/tmem/probe.cu` saw. It needs no trace, so it works on a Blackwell GPU too."""

    stores: LaneMap
    loads: LaneMap
    run: Run


def kernel_name(shape: str, repeat: int, packed: bool) -> str:
    return f"probe<Shape{shape}<{repeat}, {str(packed).lower()}>>"


@kept_until_edited
def probes(arch: str = "sm_100a") -> Module:
    names = [kernel_name(s, r, p) for s in SHAPES for r in REPEATS for p in (False, True)]
    return compile(KERNELS / "tmem" / "probe.cu", arch, instantiate=names)


def probe(
    shape: str,
    repeat: int = 1,
    packed: bool = False,
    warp: int = 0,
    lane_offset: int = 0,
    **launch_options: Any,
) -> Probe:
    """Find a shape's map from values alone, by crossing it with 32x32b in both directions."""
    if shape not in SHAPES or repeat not in REPEATS or warp not in range(4):
        raise ValueError(
            f"the probe has the shapes {', '.join(SHAPES)}, the repeats {REPEATS} and warps 0-3, "
            f"not {shape!r}, {repeat!r} and {warp!r}"
        )
    # Every register, or half of one, gets a tag of its own, and so does every cell.
    layout = (WARP, tmem.SHAPES[shape].registers * repeat, 2 if packed else 1)
    tags = np.arange(1, np.prod(layout) + 1, dtype=np.uint16 if packed else np.uint32)
    fill = np.arange(tmem.LANES * PROBE_COLUMNS, dtype=np.uint32)
    cells, loaded = np.zeros_like(fill), np.zeros_like(tags)
    run = probes()[kernel_name(shape, repeat, bool(packed))](
        1,
        WARPGROUP,
        (warp, lane_offset, tags.view(np.uint32), cells, fill, loaded.view(np.uint32)),
        **launch_options,
    )
    where_stored = np.argsort(cells.astype(tags.dtype))[-len(tags) :]

    def lane_map(name: str, positions: np.ndarray) -> LaneMap:
        lanes, columns = np.divmod(positions.astype(int).reshape(layout), PROBE_COLUMNS)
        return LaneMap(f"tcgen05.{name}", warp, lanes, columns, str(run.device))

    form = f"{shape}.x{repeat}"
    return Probe(
        lane_map(f"st.{form}" + ".unpack::16b" * packed, where_stored),
        lane_map(f"ld.{form}" + ".pack::16b" * packed, loaded),
        run,
    )
