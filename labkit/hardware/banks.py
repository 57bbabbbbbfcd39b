"""What a warp's memory request costs: shared-memory bank conflicts and global sectors."""

import numpy as np

from labkit.hardware.targets import WARP
from labkit.support.loops import inner_loop

BANKS = 32
BANK_BYTES = 4
SECTOR_BYTES = 32
_HASHES = 256


def bank_conflicts(
    threads: np.ndarray, addresses: np.ndarray, size: int, pairs_up: bool = False
) -> int:
    """The extra passes that these accesses of `size` bytes need, summed over their warps.

    A pass serves one word from each bank, to any number of threads.
    """
    width = max(size, BANK_BYTES)
    places = BANKS * BANK_BYTES // width
    group, word = _distinct(served_together(threads, addresses, size, pairs_up), addresses // width)
    groups = int(group[-1]) + 1
    depth = np.bincount(group * places + word % places, minlength=groups * places)
    passes = depth.reshape(groups, places).max(axis=1)
    return int(passes.sum() - np.count_nonzero(passes))


def fewest_passes(threads: np.ndarray, addresses: np.ndarray, size: int, pairs_up: bool) -> int:
    """Those that the accesses would need with no conflict, summed over their warps."""
    groups = served_together(threads, addresses, size, pairs_up)
    return 1 + int(np.count_nonzero(groups[1:] != groups[:-1]))


def served_together(
    threads: np.ndarray, addresses: np.ndarray, size: int, pairs_up: bool
) -> np.ndarray:
    """A number for each thread, which those that can conflict share.

    8 bytes are served half a warp at a time, and 16 bytes a quarter. A plain load `pairs_up`: it
    serves twice as many if, all through the warp, threads 1 apart or 2 apart share addresses.
    """
    group = threads // (BANKS * BANK_BYTES // max(size, BANK_BYTES))
    if not pairs_up or size <= BANK_BYTES:
        return group
    table = np.full((threads.max() // WARP + 1, WARP), -1)
    table.ravel()[threads] = addresses
    partners = table[:, np.arange(WARP) ^ [[1], [2]]].swapaxes(0, 1)
    paired = ((partners == table) | (partners < 0) | (table < 0)).all(axis=2).any(axis=0)
    return group & ~paired[threads // WARP].astype(int)


@inner_loop
def sectors(threads: np.ndarray, addresses: np.ndarray) -> int:
    """The 32-byte sectors that each warp touches, summed over the warps. The threads ascend."""
    count, latest = 0, np.full(_HASHES, -1)  # by a sector's low bits: the last access with those
    first = 0  # of the current warp's accesses
    for n in range(len(threads)):
        if threads[n] // WARP != threads[first] // WARP:
            first = n
        sector = addresses[n] // SECTOR_BYTES
        earlier, latest[sector % _HASHES] = latest[sector % _HASHES], n
        while earlier >= first and addresses[earlier] // SECTOR_BYTES != sector:
            earlier -= 1
        count += earlier < first
    return int(count)


def _distinct(groups: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct (group, value) pairs in order, for values below 2**48."""
    keys = np.sort(groups << 48 | values)
    keys = keys[np.concatenate([[True], keys[1:] != keys[:-1]])]
    return keys >> 48, keys & (2**48 - 1)
