"""In words: which fields of a descriptor do not match the tile, and which keys that spares."""

import numpy as np

from labkit.hardware.descriptors import CHUNK, swizzled
from labkit.support.spans import spans
from labkit.support.words import plural
from labkit.topics.qk.key_tile import KeyTile
from labkit.topics.qk.product import Claim

_MAJOR = (
    "The major is {claimed} and should be {stored}: it says whether a chunk runs along K or across "
    "the keys, so nearly every value is taken for another."
)
_SWIZZLE = (
    "The swizzle is {claimed} and should be {stored}. It sets the width of a line as well as the "
    "XOR, so it moves nearly every line. The first line of a group of 8 can escape: it is 0 lines "
    "in, and an XOR with 0 changes nothing."
)


def stride_ends(tile: KeyTile) -> dict[str, tuple[int, int]]:
    """For each stride that the tile's layout uses, the (key, k) that is one step from the start."""
    if tile.major == "K":
        return {"SBO": (8, 0)} if tile.swizzle else {"LBO": (0, 8), "SBO": (8, 0)}
    if not tile.swizzle:
        return {"LBO": (0, 8), "SBO": (8, 0)}
    keys_in_a_line = tile.swizzle // 2
    more_lines = {"LBO": (keys_in_a_line, 0)} if keys_in_a_line < len(tile.addresses) else {}
    return more_lines | {"SBO": (0, 8)}


def diagnose(tile: KeyTile, claim: Claim) -> list[str]:
    """A sentence for each field that is wrong or unused."""
    sentences = []
    if claim.major != tile.major:
        sentences.append(_MAJOR.format(claimed=claim.major, stored=tile.major))
    if claim.swizzle != tile.swizzle:
        sentences.append(_SWIZZLE.format(claimed=claim.swizzle, stored=tile.swizzle))
    same_layout, ends = not sentences, stride_ends(tile)
    plain = swizzled(tile.addresses, tile.swizzle)  # to swizzle twice undoes it
    for name, claimed in (("LBO", claim.lbo), ("SBO", claim.sbo)):
        if name not in ends:
            sentences += [f"This tile never steps by its {name}, so any will do."] * same_layout
            continue
        key, k = ends[name]
        right = int(plain[key, k] - plain[0, 0])
        if claimed == right:
            continue
        sentence = (
            f"The {name} is {claimed} and should be {right}, the bytes from 0:0 to {key}:{k}."
        )
        if claimed * CHUNK == right:
            sentence += f" {claimed} is the field's value, which counts in 16s."
        if same_layout and key:
            sentence += f" Keys 0-{key - 1} never step by it."
        elif same_layout:
            sentence += " Every key steps by it, for the last 8 of each instruction's 16 values."
        sentences.append(sentence)
    return sentences


def survivors(misplaced: np.ndarray) -> str:
    """`misplaced` is indexed [key, k]."""
    keys = np.flatnonzero(~misplaced.any(axis=1)).tolist()
    if not keys:
        return "No key survives, since one misplaced value spoils a score."
    subject = f"{plural(len(keys), 'Key')} {spans(keys)}"
    return f"{subject} {plural(len(keys), 'survives', 'survive')}, with every value in its place."
