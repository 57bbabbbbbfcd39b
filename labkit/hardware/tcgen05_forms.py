"""The forms of tcgen05.mma, and the instruction descriptors that each of them takes.

See "Matrix Shape" and "Zero-Column Mask Descriptor" in the tcgen05 chapter of the PTX ISA.
"""

from dataclasses import dataclass

import numpy as np

from labkit.hardware import narrow
from labkit.hardware.descriptors import InstructionDescriptor, instruction_fields, stray_bits
from labkit.hardware.mma_kinds import KINDS


@dataclass(frozen=True)
class Variant:
    """What the instruction's own modifiers say."""

    kind: str
    blocks: int = 1
    is_sparse: bool = False
    is_stationary: bool = False  # .ws
    scales: int = 0  # in each row

    def check(self, mma: InstructionDescriptor) -> None:
        """Raises ValueError if it is illegal, and NotImplementedError if no source settles it."""
        self._check_shape(mma)
        self._check_types(mma)
        if mma.sparse != self.is_sparse:
            raise ValueError("its bit 2 must be set for tcgen05.mma.sp, and for no other form")
        if mma.sparse and mma.sparse_id and KINDS[self.kind].bits <= 8:
            raise ValueError(f"kind::{self.kind} takes only the sparsity selector 0")
        if mma.sparse and mma.sparse_id > 1:
            raise NotImplementedError(f"the sparsity selector {mma.sparse_id}")
        if mma.sparse and (self.blocks, mma.m) == (2, 128):
            raise NotImplementedError("a sparse MMA on a pair with M = 128")
        if mma.k96 and (mma.sparse or KINDS[self.kind].bits != 4):
            raise ValueError("its bit 31 asks for K = 96, which only a dense 4-bit MMA has")
        if self.scales:
            self._check_scales(mma)

    def check_reserved(self, word: int) -> None:
        reserved = stray_bits(instruction_fields(self.kind), word)
        reserved += [bit for bit in (3,) if self.scales and word >> bit & 1]
        if reserved:
            raise ValueError(f"its bit {reserved[0]} is reserved, and must be 0")

    def _check_shape(self, mma: InstructionDescriptor) -> None:
        if self.is_stationary:
            widths = (64, 128) if self.is_sparse else (64, 128, 256)
            if mma.m not in (32, 64, 128) or mma.n not in widths:
                raise ValueError(
                    f"M must be 32, 64 or 128 and N one of {widths}, not {mma.m} and {mma.n}"
                )
            return
        heights = (128, 256) if self.blocks == 2 else (128,) if self.scales else (64, 128)
        step = 8 * self.blocks
        if mma.m not in heights or not step <= mma.n <= 256:
            allowed = " or ".join(map(str, heights))
            raise ValueError(f"M must be {allowed} and N {step} to 256, not {mma.m} and {mma.n}")
        transposes_bytes = KINDS[self.kind].bits == 8 and mma.b_major == "MN"
        if transposes_bytes or (self.kind == "i8" and mma.n > 32):
            step *= 2
        if mma.n % step:
            raise ValueError(f"N must be a multiple of {step} for these operands, not {mma.n}")

    def _check_types(self, mma: InstructionDescriptor) -> None:
        if mma.d not in KINDS[self.kind].results or (mma.d, mma.a) == ("f16", "bf16"):
            raise ValueError(f"kind::{self.kind} does not take {mma.a} x {mma.b} to {mma.d}")
        for element, major in ((mma.a, mma.a_major), (mma.b, mma.b_major)):
            if element in narrow.BITS and major != "K":
                raise ValueError(f"an operand of {element} must be K-major")
        if self.kind == "i8" and (mma.negate_a or mma.negate_b):
            raise ValueError("kind::i8 cannot negate an operand")
        if self.kind == "f16" and mma.a != mma.b:
            raise NotImplementedError(f"{mma.a} x {mma.b}")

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

    def zeroed(self, n: int, parts: int) -> np.ndarray:
        """For each column of D. Each part of N has a start of its own in the pattern."""
        part, column = np.divmod(np.arange(n), n // parts)
        *starts, flags, skipped, used, _ = self.word.to_bytes(8, "little")
        place = (column + np.array(starts)[part]) % (skipped + used + 2)
        is_zero = np.where(flags >> part & 1, place <= skipped, place > used)
        return is_zero & bool(flags >> 7)
