"""How many blocks of a kernel one SM holds at a time, and which resource sets that."""

import math
from dataclasses import dataclass

from labkit.hardware.targets import WARP, Target, align_up

REGISTERS = 65536  # of an SM, and the most for one block
_PARTITIONS = 4  # each has a quarter of the registers, and a warp lives in one
_REGISTER_STEP = 8  # a thread's registers are rounded up to a multiple of this
# Warps and blocks that an SM can hold, by compute capability.
_SLOTS = {75: (32, 16), 80: (64, 32), 86: (48, 16), 87: (48, 16), 88: (48, 16)}
_SLOTS |= dict.fromkeys((90, 100, 103), (64, 32))
_SLOTS_ELSEWHERE = (48, 24)
_CARVEOUTS = (8, 16, 32, 64, 100, 132, 164, 196, 228)  # the KiB that shared memory can be given


@dataclass(frozen=True)
class Occupancy:
    blocks: int
    fraction: float  # of the SM's warp slots
    limited_by: str


def registers_of_warp(registers: int) -> int:
    return WARP * align_up(registers, _REGISTER_STEP)


def threads_by_registers(registers: int) -> int:
    """The most that an SM, and so a block, has registers for."""
    return REGISTERS // _PARTITIONS // registers_of_warp(registers) * _PARTITIONS * WARP


def slots(target: Target) -> tuple[int, int]:
    """The warps and the blocks that an SM can hold."""
    return _SLOTS.get(target.capability, _SLOTS_ELSEWHERE)


def reserved_shared_bytes(target: Target) -> int:
    """Since sm_80, the system keeps some of each block's shared memory for itself."""
    return 1024 if target.capability >= 80 else 0


def _carved_out(target: Target, percentage: int, least: int) -> int:
    """The shared memory of an SM: the smallest of its sizes that has that share, and one block."""
    most = target.max_shared_bytes + reserved_shared_bytes(target)
    wanted = most if percentage < 0 else max(most * percentage // 100, least)
    sizes = (1024 * each for each in _CARVEOUTS if each >= 32 or target.capability >= 80)
    return min([most, *(each for each in sizes if each >= wanted)])


def occupancy(
    target: Target,
    threads: int,
    registers: int,
    shared_bytes: int,
    *,
    barriers: int = 1,
    carveout: int = -1,
) -> Occupancy:
    """The carveout is the percentage of the most shared memory that the kernel prefers, if any."""
    warp_slots, block_slots = slots(target)
    warps = math.ceil(threads / WARP)
    reserved, step = reserved_shared_bytes(target), 128 if target.capability >= 80 else 256
    shared = max(align_up(shared_bytes + reserved, step), 1)
    limits = {
        "threads": warp_slots // warps,
        "block slots": block_slots,
        "registers": threads_by_registers(registers) // WARP // warps,
        "shared memory": _carved_out(target, carveout, shared) // shared,
    }
    if barriers and target.capability >= 90:
        limits["barriers"] = block_slots * (2 if target.capability < 110 else 1) // barriers
    tightest = min(limits, key=limits.__getitem__)
    return Occupancy(limits[tightest], limits[tightest] * warps / warp_slots, tightest)
