"""A sparse MMA's metadata, which says where in each group of k the numbers of A belong.

ISA: "Sparse matrix storage", in the chapters on mma, wgmma and tcgen05.
"""

from collections.abc import Callable

import numpy as np

from labkit.emulator.isa.decode import Decoder
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.threads import Threads
from labkit.hardware import sparsity
from labkit.hardware.targets import WARP

Positions = Callable[[Machine, Threads, np.ndarray], np.ndarray]


def positions_from(
    machine: Machine,
    threads: Threads,
    nibbles: np.ndarray,
    a: np.ndarray,
    bits: int,
    ordered: bool = False,
) -> np.ndarray:
    """Padding often has zeros for both metadata and numbers, so such a group may be anything."""
    matters = a.reshape(*nibbles.shape, -1).any(axis=-1)
    if (illegal := matters & ~sparsity.are_legal(nibbles, bits, ordered)).any():
        *outer, row, group = where = np.argwhere(illegal)[0]
        rule = "two different places" + ", the lower one first" * ordered
        message = (
            f"the metadata of A's row {row}, group {group} is {nibbles[*where]:#06b}, but must "
            + ("be 0b0100 or 0b1110" if bits == 32 else f"name {rule}")
        )
        machine.report.fail("descriptor", message, threads, WARP * int(sum(outer)))
    return sparsity.positions(nibbles, bits)


def in_registers(d: Decoder, operand: int, stored: int, bits: int, ordered: bool) -> Positions:
    """`metadata, selector`, for an A with that many numbers stored in each row."""
    groups, read = stored // sparsity.stored_per_group(bits), d.source(operand, "b32")
    thread, nibble = sparsity.in_registers(groups, bits, d.immediate(operand + 1))

    def positions(machine: Machine, threads: Threads, a: np.ndarray) -> np.ndarray:
        nibbles = read(machine, threads).reshape(-1, WARP)[:, thread] >> 4 * nibble & 15
        return positions_from(machine, threads, nibbles, a, bits, ordered).reshape(a.shape)

    return positions
