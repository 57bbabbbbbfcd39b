"""Which thread and register hold each element of a matrix of 16-bit operands.

See "Matrix Fragments for mma.m16n8k16" and "Register Fragments" (wgmma) in the PTX ISA. All of
them are built from one 8x8 tile, in which a thread holds two neighbours of one row. Each function
returns (row, column) arrays indexed [thread, element]; elements are counted in register order.
"""

import numpy as np

from labkit.hardware.targets import WARP

Coordinates = tuple[np.ndarray, np.ndarray]


def fragment(rows: int, columns: int) -> Coordinates:
    """A warp's share of a matrix, whose 8x8 tiles are taken downwards first, then across.

    16 x K is the A operand, 8 x K is B (as N x K), and 16 x N is the accumulator.
    """
    thread, element = np.indices((WARP, rows * columns // WARP))
    tile_across, tile_down = np.divmod(element // 2, rows // 8)
    return 8 * tile_down + thread // 4, 8 * tile_across + 2 * (thread % 4) + element % 2


def warpgroup_fragment(columns: int) -> Coordinates:
    """wgmma's 64-row A operand or accumulator: each of four warps holds 16 rows."""
    row, column = fragment(16, columns)
    return np.concatenate([row + 16 * warp for warp in range(4)]), np.tile(column, (4, 1))
