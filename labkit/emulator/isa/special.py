"""Special registers: `%tid.x`, `%laneid`, `%clock64` and the like.

ISA: "Special Registers".
"""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from labkit.emulator.state.device import GRID_BARRIER, base
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.program import SHARED_START
from labkit.emulator.state.threads import Threads
from labkit.hardware.occupancy import slots
from labkit.hardware.targets import WARP, Target, align_up


def _multiprocessors(machine: Machine) -> int:
    return Target.parse(machine.arch).typical_card[1]


_SPECIAL: dict[str, Callable[[Machine, Threads], np.ndarray | int]] = {
    "%laneid": lambda m, t: t.lanes,
    "%warpid": lambda m, t: t.in_block // WARP,
    "%nwarpid": lambda m, t: slots(Target.parse(m.arch))[0],
    "%smid": lambda m, t: t.slots % _multiprocessors(m),
    "%nsmid": lambda m, t: _multiprocessors(m),
    "%gridid": lambda m, t: m.device.launches,
    "%current_graph_exec": lambda m, t: 0,  # only a graph that a kernel can launch has one
    # The performance counters stand still unless a profiler has set them up.
    **{f"%pm{n}{width}": lambda m, t: 0 for n in range(8) for width in ("", "_64")},
    **{f"%envreg{n}": lambda m, t: 0 for n in (0, *range(3, 32))},
    "%lanemask_eq": lambda m, t: 1 << t.lanes,
    "%lanemask_lt": lambda m, t: (1 << t.lanes) - 1,
    "%lanemask_le": lambda m, t: (2 << t.lanes) - 1,
    "%lanemask_ge": lambda m, t: -(1 << t.lanes),
    "%lanemask_gt": lambda m, t: -(2 << t.lanes),
    "%dynamic_smem_size": lambda m, t: m.job.shared_mem,
    "%total_smem_size": lambda m, t: align_up(m.memory.shared_end - SHARED_START, 128),
    "%aggr_smem_size": lambda m, t: align_up(m.memory.shared_end, 128),
    "%reserved_smem_offset_begin": lambda m, t: 0,
    "%reserved_smem_offset_0": lambda m, t: 0,
    "%reserved_smem_offset_1": lambda m, t: 0x120,
    "%reserved_smem_offset_end": lambda m, t: SHARED_START,
    "%reserved_smem_offset_cap": lambda m, t: SHARED_START,
    "%cluster_ctarank": lambda m, t: t.slots % m.grid.cluster_size,
    "%cluster_nctarank": lambda m, t: m.grid.cluster_size,
    "%is_explicit_cluster": lambda m, t: m.job.cluster is not None,
    # A cooperative launch leaves the address of the grid's barrier in these two.
    "%envreg1": lambda m, t: base(GRID_BARRIER) * m.job.cooperative >> 32,
    "%envreg2": lambda m, t: base(GRID_BARRIER) * m.job.cooperative & 0xFFFF_FFFF,
    "%clock": lambda m, t: m.activity.read_clock(t),
    "%clock_hi": lambda m, t: m.activity.read_clock(t) >> 32,
    "%clock64": lambda m, t: m.activity.read_clock(t),
    "%globaltimer": lambda m, t: m.activity.read_clock(t),
    "%globaltimer_lo": lambda m, t: m.activity.read_clock(t),
    "%globaltimer_hi": lambda m, t: m.activity.read_clock(t) >> 32,
}


def _add_geometry(axis: int, letter: str) -> None:
    def coordinate(linear: np.ndarray, sizes: tuple[int, ...]) -> np.ndarray:
        return linear // math.prod(sizes[:axis]) % sizes[axis]

    @lru_cache(16)
    def in_every_slot(block: tuple[int, ...], slots: int) -> np.ndarray:
        stride = align_up(math.prod(block), WARP)
        return np.tile(coordinate(np.arange(stride, dtype=np.uint32), block), slots)

    def thread(machine: Machine, threads: Threads) -> np.ndarray:
        return in_every_slot(machine.job.block, machine.grid.slots)[threads.index]

    def block(machine: Machine, threads: Threads) -> np.ndarray:
        numbers = coordinate(machine.grid.block_numbers, machine.grid.shape).astype(np.uint32)
        return numbers.repeat(machine.grid.stride)[threads.index]

    readers: dict[str, Callable[[Machine, Threads], np.ndarray | int]] = {
        "tid": thread,
        "ntid": lambda m, t: m.job.block[axis],
        "ctaid": block,
        "nctaid": lambda m, t: m.grid.shape[axis],
        "cluster_ctaid": lambda m, t: block(m, t) % m.grid.cluster_shape[axis],
        "cluster_nctaid": lambda m, t: m.grid.cluster_shape[axis],
        "clusterid": lambda m, t: block(m, t) // m.grid.cluster_shape[axis],
        "nclusterid": lambda m, t: m.grid.shape[axis] // m.grid.cluster_shape[axis],
    }
    _SPECIAL.update({f"%{name}.{letter}": read for name, read in readers.items()})
    _SPECIAL.update({f"%{name}.w": lambda m, t: 0 for name in readers})


for _axis, _letter in enumerate("xyz"):
    _add_geometry(_axis, _letter)


def reader(name: str, dtype: np.dtype) -> Callable[[Machine, Threads], np.ndarray]:
    if name not in _SPECIAL:
        raise NotImplementedError(f"the special register {name}")
    value = _SPECIAL[name]

    def read(machine: Machine, threads: Threads) -> np.ndarray:
        values = value(machine, threads)
        if isinstance(values, np.ndarray):
            return values.astype(dtype, copy=False)
        return np.full(threads.count, np.array(values).astype(dtype))

    return read
