"""Which bytes of pinned or managed memory nobody has written.

The host's stores cannot be seen. So a new allocation is filled with a marker, and a word that still
holds it was never written. Each allocation has a random marker, so no value that a program chooses
is mistaken for it. One byte can easily be equal by chance, so only whole words count.
"""

import secrets

import numpy as np

from labkit.emulator import WORD

# A signalling NaN, which no arithmetic makes. As an integer it is a wild index.
_FIRST_MARKER, _MARKERS = 0x7FA0_0000, 2**21
_ALWAYS_SET = 0x8080  # with these bits set, no byte is a small number such as a bool


def mark(data: np.ndarray) -> int:
    """Returns the marker."""
    marker = _FIRST_MARKER | _ALWAYS_SET | secrets.randbelow(_MARKERS)
    data[: len(data) // WORD * WORD].view(np.uint32)[:] = marker
    return marker
