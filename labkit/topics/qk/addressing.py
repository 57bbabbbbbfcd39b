"""The way from a matrix descriptor to one element's address, a step at a time."""

import re
from dataclasses import dataclass

import numpy as np

from labkit.hardware.descriptors import CHUNK, MatrixDescriptor, swizzled
from labkit.hardware.targets import Target
from labkit.views.picture import BadInput

ELEMENT_BYTES = (1, 2, 4)
INSTRUCTION_BYTES = 32  # of each row, along K
MOST_ROWS = 256
_SHARED_END = Target.parse("sm_100a").max_shared_bytes + 1024  # CUDA keeps the first KiB


@dataclass(frozen=True)
class Step:
    reason: str
    arithmetic: str
    address: int  # after this step


def parse_element(text: str) -> tuple[int, int]:
    """`row 9, k 17`, `k=17 n=9` or `[9][17]`. A row is also called m, n, key or query."""
    number = r"(\d{1,6})(?!\d)"
    short = text.lower() if len(text) <= 200 else ""
    words = re.sub(r"[\s,;:=()\[\]]+", " ", short).strip()
    row, k = rf"(?:row|r|m|n|key|query) ?{number}", rf"k ?{number}"
    if match := re.fullmatch(f"{row} ?(?:and )?{k}", words):
        return int(match[1]), int(match[2])
    if match := re.fullmatch(f"{k} ?(?:and )?{row}", words):
        return int(match[2]), int(match[1])
    if match := re.fullmatch(f"{number} {number}", words):
        return int(match[1]), int(match[2])
    raise BadInput(f"name an element as in 'row 9, k 17', not {text[:40]!r}")


def steps_to(
    descriptor: MatrixDescriptor, row: int, k: int, major: str, element_bytes: int
) -> list[Step]:
    """The last step's address is the element's."""
    _check(descriptor, row, k, major, element_bytes)
    address = descriptor.start
    steps = [Step("the start", "", address)]
    for reason, count, size, name in _moves(descriptor, row, k, major, element_bytes):
        address += count * size
        steps.append(Step(reason, f"+ {count} × {size} ({name})", address))
    if descriptor.swizzle:
        steps.append(_swizzle_step(descriptor, address))
    if steps[-1].address >= _SHARED_END:
        raise BadInput(
            f"row {row}, k {k} would be at {steps[-1].address:#x}, past the end of shared memory"
        )
    return steps


def _check(descriptor: MatrixDescriptor, row: int, k: int, major: str, element_bytes: int) -> None:
    if element_bytes not in ELEMENT_BYTES:
        raise BadInput(f"an element has 1, 2 or 4 bytes, not {element_bytes!r}")
    if row >= MOST_ROWS:
        raise BadInput(f"an operand has at most {MOST_ROWS} rows, so there is no row {row}")
    if (descriptor.atom != CHUNK) != (major == "MN" and element_bytes == 4):
        raise BadInput(
            "the swizzle with 32-byte atoms (tcgen05's code 1) is for MN-major elements of 4 "
            "bytes, and those can have no other layout"
        )
    if major == "K" and descriptor.swizzle:
        held = (descriptor.swizzle - descriptor.start % descriptor.swizzle) // element_bytes
        if k >= held:
            raise BadInput(
                f"this layout holds k 0-{held - 1} and not k {k}, because a row ends with its "
                f"{descriptor.swizzle}-byte line. No field says where the rest of K lies: a later "
                "instruction reaches it with another start address"
            )


def _moves(
    descriptor: MatrixDescriptor, row: int, k: int, major: str, element_bytes: int
) -> list[tuple[str, int, int, str]]:
    """For each move: why, how many times, how many bytes, and what that size is."""
    width, group = descriptor.swizzle or CHUNK, 8 * CHUNK // descriptor.atom
    # Lines of `width` bytes run along one axis, and the other axis counts them, in groups.
    (across, line), (along, place) = [("row", row), ("k", k)][:: 1 if major == "K" else -1]
    groups, lines = divmod(line, group)
    pieces, elements = divmod(place, width // element_bytes)
    strides = [(descriptor.sbo, "SBO"), (descriptor.lbo, "LBO")]
    to_group, to_piece = strides[:: -1 if major == "MN" and not descriptor.swizzle else 1]
    moves = [
        (f"{across} {line} is in group {groups}, at {group} lines a group", groups, *to_group),
        (f"it is line {lines} of that group", lines, width, "a line"),
        (f"{along} {place} is in piece {pieces}, at {width} bytes a piece", pieces, *to_piece),
        (
            f"{along} {place} is element {elements} of its line",
            elements,
            element_bytes,
            "an element",
        ),
    ]
    if major == "K" and descriptor.swizzle:
        del moves[2]  # this layout never steps by its LBO
    return moves


def _swizzle_step(descriptor: MatrixDescriptor, plain: int) -> Step:
    width, base, atom = descriptor.swizzle, descriptor.base_offset, descriptor.atom
    address = int(swizzled(np.array(plain), width, base, atom))
    line = f"({plain >> 7} - base offset {base})" if base else f"{plain >> 7}"
    reason = (
        f"the swizzle: {plain:#x} is in 128-byte line {plain >> 7}, "
        f"and {line} mod {width // atom} is {(plain ^ address) // atom}"
    )
    return Step(reason, f"XOR {(plain ^ address) // atom} × {atom}", address)
