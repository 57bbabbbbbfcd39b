"""The forms of tcgen05.mma, and the instruction descriptors that each of them takes.

See "Matrix Shape" and "Zero-Column Mask Descriptor" in the tcgen05 chapter of the PTX ISA.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from labkit.hardware import narrow
from labkit.hardware.descriptors import (
    MAX_SHIFTS,
    InstructionDescriptor,
    instruction_fields,
    stray_bits,
)
from labkit.hardware.mma_kinds import KINDS

_WIDEST = 256
_UNUSED_WITH_SCALES = (0, 1, 3)  # the bits of the sparsity selector and of saturation


def _listed(sizes: Sequence[int]) -> str:
    """A long list is cut after the step that it keeps to has been shown."""
    *first, last = map(str, sizes)
    if len(first) > 5:
        return f"one of {', '.join(first[:6])}, ..., {last}"
    return f"{', '.join(first)} or {last}" if first else last


@dataclass(frozen=True)
class Variant:
    """What the instruction's own modifiers say."""

    kind: str
    blocks: int = 1
    is_sparse: bool = False
    is_stationary: bool = False  # .ws
    scales: int = 0  # in each row
    shifts_a: bool = False

    @property
    def fills_all_lanes(self) -> bool:
        return self.is_stationary or (self.blocks == 2 and not self.is_sparse)

    def check(self, mma: InstructionDescriptor) -> None:
        """Raises ValueError if it is illegal."""
        self._check_shape(mma)
        self._check_types(mma)
        if mma.sparse != self.is_sparse:
            raise ValueError("its bit 2 must be set for tcgen05.mma.sp, and for no other form")
        if mma.sparse and mma.sparse_id and KINDS[self.kind].bits <= 8:
            raise ValueError(f"kind::{self.kind} takes only the sparsity selector 0")
        if mma.k96 and (mma.sparse or KINDS[self.kind].bits != 4):
            raise ValueError("its bit 31 asks for K = 96, which only a dense 4-bit MMA has")
        if self.scales:
            self._check_scales(mma)

    def check_reserved(self, word: int) -> None:
        reserved = stray_bits(instruction_fields(self.kind), word)
        if self.scales:
            reserved += [bit for bit in _UNUSED_WITH_SCALES if word >> bit & 1]
        if reserved:
            raise ValueError(f"its bit {reserved[0]} is reserved, and must be 0")

    def _heights(self, mma: InstructionDescriptor) -> Sequence[int]:
        if self.is_stationary:
            return (32, 64, 128)
        if self.blocks == 1:
            return (128,) if self.scales or self.shifts_a else (64, 128)
        return (256,) if mma.k96 or (self.scales and self.is_sparse) else (128, 256)

    def _widths(self, mma: InstructionDescriptor) -> Sequence[int]:
        if self.is_stationary:
            return (64, 128) if self.is_sparse else (64, 128, 256)
        step = 8 * self.blocks
        transposes_bytes = KINDS[self.kind].bits == 8 and mma.b_major == "MN"
        if transposes_bytes or (self.kind == "i8" and self.blocks == 2):
            step *= 2
        elif self.kind == "i8":
            return (8, 16, 24, *range(32, _WIDEST + 1, 16))
        return range(step, _WIDEST + 1, step)

    def _check_shape(self, mma: InstructionDescriptor) -> None:
        heights, widths = self._heights(mma), self._widths(mma)
        if mma.m not in heights or mma.n not in widths:
            raise ValueError(
                f"for this form and these operands, M must be {_listed(heights)} and N "
                f"{_listed(widths)}, not {mma.m} and {mma.n}"
            )

    def _check_types(self, mma: InstructionDescriptor) -> None:
        narrows_bf16 = mma.d == "f16" and "bf16" in (mma.a, mma.b)
        if mma.d not in KINDS[self.kind].results or narrows_bf16:
            raise ValueError(f"kind::{self.kind} does not take {mma.a} x {mma.b} to {mma.d}")
        for element, major in ((mma.a, mma.a_major), (mma.b, mma.b_major)):
            if element in narrow.BITS and major != "K":
                raise ValueError(f"an operand of {element} must be K-major")
        if self.kind == "i8" and (mma.negate_a or mma.negate_b):
            raise ValueError("kind::i8 cannot negate an operand")
        if mma.saturate and self.kind != "i8":
            raise ValueError("its bit 3 asks for saturation, which only kind::i8 has")

    def _check_scales(self, mma: InstructionDescriptor) -> None:
        if mma.scale not in (types := KINDS[self.kind].scalings[self.scales]):
            raise ValueError(
                f"with {self.scales} to a row, scales are {' or '.join(types)}, not {mma.scale}"
            )
        step = self.scales // 2 if mma.k96 else self.scales
        if mma.a_scale_id % step or mma.b_scale_id % step:
            raise ValueError(
                f"the scales' ids must be multiples of {step}, not {mma.a_scale_id} and "
                f"{mma.b_scale_id}"
            )


@dataclass(frozen=True)
class ZeroColumns:
    """The last operand of tcgen05.mma.ws: B moves along, and stripes of it count as zero."""

    word: int

    @property
    def shift(self) -> int:
        return self.word >> 56 & 0x3F

    def check(self, mma: InstructionDescriptor) -> None:
        if self.shift > (most := MAX_SHIFTS[mma.max_shift]):
            raise ValueError(
                f"B is shifted by {self.shift}, but the instruction descriptor allows {most}"
            )
        if mma.m == 32 and self.shift > 16:
            raise ValueError(f"B is shifted by {self.shift}, but with M = 32 the most is 16")

    def zeroed(self, n: int, parts: int) -> np.ndarray:
        """For each column of D. Each part of N has a start of its own in the pattern."""
        part, column = np.divmod(np.arange(n), n // parts)
        *starts, flags, skipped, used, _ = self.word.to_bytes(8, "little")
        place = (column + np.array(starts)[part]) % (skipped + used + 2)
        is_zero = np.where(flags >> part & 1, place <= skipped, place > used)
        return is_zero & bool(flags >> 7)
