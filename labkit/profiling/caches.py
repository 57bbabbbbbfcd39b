"""A model of L1 and L2, which says how many of a launch's bytes get past each.

Both hold lines of 128 bytes. A line's contents are a mask, with a bit for each of its 32 words.
"""

import numpy as np

LINE_BYTES, WORD_BYTES = 128, 4
_PLACE_BITS = 18
_ODD = 0x2545F4914F6CDD1D  # to multiply by it spreads a number's bits


def sectors_of(words: np.ndarray) -> np.ndarray:
    """The masks, with each sector that has any word filled up."""
    return np.where(words.view(np.uint8), np.uint8(255), np.uint8(0)).view(np.uint32)


def halves_of(words: np.ndarray) -> np.ndarray:
    """The same for halves of a line, which are what DRAM delivers."""
    return np.where(words.view(np.uint16), np.uint16(65535), np.uint16(0)).view(np.uint32)


def lines_of(words: np.ndarray) -> np.ndarray:
    return np.where(words, ~np.uint32(0), np.uint32(0))


def bytes_in(words: np.ndarray) -> int:
    return WORD_BYTES * int(np.bitwise_count(words).sum())


def merged(keys: np.ndarray, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct keys in order, each with all its words."""
    order = keys.argsort(kind="stable")
    keys = keys[order]
    starts = np.flatnonzero(np.diff(keys, prepend=keys[:1] - 1))
    return keys[starts], np.bitwise_or.reduceat(words[order], starts)


class Cache:
    """Each block has its own share, which keeps the lines that the block brought in last."""

    def __init__(self, blocks: int, bytes_each: float) -> None:
        self._capacity = bytes_each / LINE_BYTES
        self._lines_brought = np.zeros(blocks, np.int64)
        # A hash table, in which a newcomer simply takes the place of whatever is there.
        self._keys = np.full(2**_PLACE_BITS, -1)
        self._words = np.zeros(2**_PLACE_BITS, np.uint32)
        self._brought_at = np.zeros(2**_PLACE_BITS, np.int64)

    def bring(self, blocks: np.ndarray, lines: np.ndarray, words: np.ndarray) -> np.ndarray:
        """Returns the words that each line had before. No block may name a line twice."""
        keys = lines * len(self._lines_brought) + blocks
        places = (keys * _ODD >> 64 - _PLACE_BITS) % 2**_PLACE_BITS
        age = self._lines_brought[blocks] - self._brought_at[places]
        is_new = (self._keys[places] != keys) | (age >= self._capacity)
        before = np.where(is_new, np.uint32(0), self._words[places])
        self._lines_brought += np.bincount(blocks[is_new], minlength=len(self._lines_brought))
        self._brought_at[places[is_new]] = self._lines_brought[blocks[is_new]]
        self._keys[places], self._words[places] = keys, before | words
        return before
