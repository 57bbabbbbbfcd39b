"""Where a block-scaled MMA's scales lie: in global memory, in TMEM, and in a warp's registers.

See "Block Scaling" in the tcgen05 and mma chapters of the PTX ISA. A row is A's m, or B's n.
"""

from typing import Any

import numpy as np

from labkit.hardware.tmem import QUARTER

TILE_ROWS, TILE_SCALES, TILE_BYTES = 128, 4, 512


def tiled_offset(row: Any, scale: Any, scales_in_row: int) -> Any:
    """The byte of a row's scale in CUTLASS's layout, whose tiles tcgen05.cp takes as they are."""
    tile = row // TILE_ROWS * -(-scales_in_row // TILE_SCALES) + scale // TILE_SCALES
    return TILE_BYTES * tile + 16 * (row % QUARTER) + row // QUARTER % 4 * 4 + scale % TILE_SCALES


def in_tmem(row: Any, quarter: Any) -> tuple[Any, Any]:
    """The lane and column of the cell with a row's scales. Each quarter has its own copy."""
    return row % QUARTER + QUARTER * quarter, row // QUARTER


def holders(operand: str, selector: np.ndarray) -> np.ndarray:
    """For mma.sync: the thread of each warp whose register has a row's scales, as [warp, row]."""
    if operand == "A":
        row = np.arange(16)
        return 4 * (row % 8) + 2 * selector[:, None] + row // 8
    return 4 * np.arange(8) + selector[:, None]
