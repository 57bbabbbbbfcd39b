"""Which thread and register hold each element of a matrix.

See "Matrix Fragments for mma" and "Register Fragments" (wgmma) in the PTX ISA. All of them are
built from one tile of 8 rows, in which a thread holds a `run` of neighbours in one row: a
register's worth of an operand, or two of an accumulator. Each function returns (row, column)
arrays indexed [thread, element]; elements are counted in register order.
"""

import numpy as np

from labkit.hardware.targets import WARP

Coordinates = tuple[np.ndarray, np.ndarray]


def fragment(rows: int, columns: int, run: int = 2) -> Coordinates:
    """A warp's share of a matrix, whose tiles are taken downwards first, then across.

    16 x K is the A operand, 8 x K is B (as N x K), and 16 x N is the accumulator.
    """
    thread, element = np.indices((WARP, rows * columns // WARP))
    tile_across, tile_down = np.divmod(element // run, rows // 8)
    return 8 * tile_down + thread // 4, run * (4 * tile_across + thread % 4) + element % run


def warpgroup_fragment(columns: int, run: int = 2) -> Coordinates:
    """wgmma's 64-row A operand or accumulator: each of four warps holds 16 rows."""
    row, column = fragment(16, columns, run)
    return np.concatenate([row + 16 * warp for warp in range(4)]), np.tile(column, (4, 1))


def wmma_fragment(matrix: str, m: int, n: int, k: int, run: int) -> Coordinates:
    """For "a", "b" (as N x K) or "c". The ISA leaves these open; they are what an H100 does.

    They are mma.sync's fragments, one after another. With 8 rows, A and B trade places.
    """
    if m == 8:
        row, column = wmma_fragment({"a": "b", "b": "a", "c": "c"}[matrix], n, m, k, run)
        return (column, row) if matrix == "c" else (row, column)
    rows, columns, part = {"a": (m, k, 16), "b": (n, k, 8), "c": (m, n, 16)}[matrix]
    row, column = fragment(part, columns, run)
    firsts = range(0, rows, part)
    return np.hstack([row + first for first in firsts]), np.tile(column, len(firsts))
