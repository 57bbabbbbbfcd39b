"""What a warp's memory request costs: shared-memory bank conflicts and global sectors."""

import numpy as np

from labkit.hardware.targets import WARP

BANKS = 32
BANK_BYTES = 4
SECTOR_BYTES = 32


def bank_conflicts(threads: np.ndarray, addresses: np.ndarray, size: int) -> int:
    """The extra passes that these accesses of `size` bytes need, summed over their warps.

    A pass serves one word from each bank, to any number of threads. Wider accesses are served
    half a warp (8 bytes) or a quarter of a warp (16 bytes) at a time.
    """
    width = max(size, BANK_BYTES)
    together = BANKS * BANK_BYTES // width
    group, word = _distinct(threads // together, addresses // width)
    groups = int(group[-1]) + 1
    depth = np.bincount(group * together + word % together, minlength=groups * together)
    passes = depth.reshape(groups, together).max(axis=1)
    return int(passes.sum() - np.count_nonzero(passes))


def sectors(threads: np.ndarray, addresses: np.ndarray) -> int:
    """The 32-byte sectors that each warp touches, summed over the warps."""
    return len(_distinct(threads // WARP, addresses // SECTOR_BYTES)[0])


def _distinct(groups: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct (group, value) pairs in order, for values below 2**48."""
    keys = np.sort(groups << 48 | values)
    keys = keys[np.concatenate([[True], keys[1:] != keys[:-1]])]
    return keys >> 48, keys & (2**48 - 1)
