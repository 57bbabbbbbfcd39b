"""Special registers: `%tid.x`, `%laneid`, `%clock64` and the like."""

import math
from collections.abc import Callable

import numpy as np

from labkit.emulator.memory import SHARED_START
from labkit.emulator.threads import Threads
from labkit.hardware.targets import WARP

_SPECIAL: dict[str, Callable[[Threads], np.ndarray | int]] = {
    "%laneid": lambda t: t.lanes,
    "%warpid": lambda t: t.in_block // WARP,
    "%nwarpid": lambda t: 64,
    "%smid": lambda t: t.slots,  # each resident block has an SM to itself
    "%nsmid": lambda t: t.machine.slots,
    "%lanemask_eq": lambda t: 1 << t.lanes,
    "%lanemask_lt": lambda t: (1 << t.lanes) - 1,
    "%lanemask_le": lambda t: (2 << t.lanes) - 1,
    "%lanemask_ge": lambda t: -(1 << t.lanes),
    "%lanemask_gt": lambda t: -(2 << t.lanes),
    "%dynamic_smem_size": lambda t: t.machine.job.shared_mem,
    "%total_smem_size": lambda t: t.machine.memory.shared_end - SHARED_START,
    "%reserved_smem_offset_begin": lambda t: 0,
    "%reserved_smem_offset_0": lambda t: 0,
    "%reserved_smem_offset_1": lambda t: 0x120,
    "%reserved_smem_offset_end": lambda t: SHARED_START,
    "%reserved_smem_offset_cap": lambda t: SHARED_START,
    "%clock": lambda t: t.machine.progress.read_clock(t),
    "%clock64": lambda t: t.machine.progress.read_clock(t),
    "%globaltimer": lambda t: t.machine.progress.read_clock(t),
    "%globaltimer_lo": lambda t: t.machine.progress.read_clock(t),
    "%globaltimer_hi": lambda t: t.machine.progress.read_clock(t) >> 32,
}


def _add_geometry(axis: int, letter: str) -> None:
    def coordinate(linear: np.ndarray, sizes: tuple[int, ...]) -> np.ndarray:
        return linear // math.prod(sizes[:axis]) % sizes[axis]

    _SPECIAL[f"%ntid.{letter}"] = lambda t: t.machine.job.block[axis]
    _SPECIAL[f"%nctaid.{letter}"] = lambda t: t.machine.job.grid[axis]
    _SPECIAL[f"%tid.{letter}"] = lambda t: coordinate(
        np.arange(t.machine.stride), t.machine.job.block
    )[t.in_block]
    _SPECIAL[f"%ctaid.{letter}"] = lambda t: coordinate(
        t.machine.block_numbers, t.machine.job.grid
    )[t.slots]


for _axis, _letter in enumerate("xyz"):
    _add_geometry(_axis, _letter)


def reader(name: str) -> Callable[[Threads], np.ndarray]:
    if name not in _SPECIAL:
        raise NotImplementedError(f"the special register {name}")
    return lambda threads: np.broadcast_to(_SPECIAL[name](threads), threads.count)
