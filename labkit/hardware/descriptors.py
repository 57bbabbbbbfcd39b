"""The descriptors that tell a tensor core where its operands are, and what to do with them.

See "Matrix Descriptors" in the tcgen05 chapter of the PTX ISA, and "Matrix Descriptor Format" in
the wgmma chapter.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from labkit.hardware.mma_kinds import kind_named

CHUNK = 16  # bytes: the unit of every descriptor field, and the piece that a swizzle moves
SWIZZLES = (0, 32, 64, 128)  # the width of the pattern in bytes; 0 is none
MAJORS = ("K", "MN")


@dataclass(frozen=True)
class Field:
    name: str
    low: int
    width: int

    def read(self, word: int) -> int:
        return word >> self.low & (2**self.width - 1)


def _pack(fields: Iterable[Field], **values: int) -> int:
    word = 0
    for field in fields:
        value = values.get(field.name, 0)
        if not 0 <= value < 2**field.width:
            raise ValueError(f"{field.name} = {value} does not fit its {field.width} bits")
        word |= value << field.low
    return word


def _unpack(fields: Iterable[Field], word: int) -> dict[str, int]:
    return {field.name: field.read(word) for field in fields}


def stray_bits(fields: Iterable[Field], word: int) -> list[int]:
    """The set bits that belong to no field."""
    rest = word ^ _pack(fields, **_unpack(fields, word))
    return [bit for bit in range(rest.bit_length()) if rest >> bit & 1]


_ADDRESSING = (Field("start", 0, 14), Field("lbo", 16, 14), Field("sbo", 32, 14))
_BASE_OFFSET = Field("base_offset", 49, 3)
MATRIX_FIELDS = {
    "tcgen05": (
        *_ADDRESSING,
        Field("version", 46, 3),
        _BASE_OFFSET,
        Field("lbo_mode", 52, 1),
        Field("swizzle", 61, 3),
    ),
    "wgmma": (*_ADDRESSING, _BASE_OFFSET, Field("swizzle", 62, 2)),
}
SWIZZLE_OF_CODE = {
    "tcgen05": {0: 0, 2: 128, 4: 64, 6: 32},
    "wgmma": {0: 0, 1: 128, 2: 64, 3: 32},
}


def matrix_fields(family: str) -> tuple[Field, ...]:
    if family not in MATRIX_FIELDS:
        raise ValueError(f"family must be 'tcgen05' or 'wgmma', not {family!r}")
    return MATRIX_FIELDS[family]


def swizzled(
    addresses: np.ndarray, width: int, base_offset: int = 0, atom: int = CHUNK
) -> np.ndarray:
    """XOR each atom's number with its 128-byte line's. This acts on absolute addresses."""
    if not width:
        return addresses
    return addresses ^ ((addresses >> 7) - base_offset & (width // atom - 1)) * atom


@dataclass(frozen=True)
class MatrixDescriptor:
    """Where an operand lies in shared memory. All values are in bytes."""

    start: int
    lbo: int
    sbo: int
    swizzle: int = 0
    base_offset: int = 0
    atom: int = CHUNK  # what the swizzle moves; tcgen05's 128-byte one can also move 32 bytes
    lbo_is_address: bool = False  # at which a row of K = 96 goes on, past the end of its line

    def __post_init__(self) -> None:
        if self.swizzle not in SWIZZLES:
            raise ValueError(f"swizzle must be one of {SWIZZLES}, not {self.swizzle!r}")
        for name, value in (("start", self.start), ("lbo", self.lbo), ("sbo", self.sbo)):
            if value % CHUNK or not 0 <= value < 2**18:
                raise ValueError(f"{name} must be a multiple of 16 below 256 KiB, not {value}")
        if self.atom != CHUNK and (self.atom, self.swizzle) != (32, 128):
            raise ValueError(f"a swizzle of {self.swizzle} has no atoms of {self.atom} bytes")

    @property
    def phase(self) -> int:
        """How many 128-byte lines into the swizzle's pattern the operand starts."""
        return (self.start >> 7) - self.base_offset & max(self.swizzle // self.atom - 1, 0)

    def encode(self, family: str = "tcgen05") -> int:
        fields = matrix_fields(family)
        codes = {width: code for code, width in SWIZZLE_OF_CODE[family].items()}
        if self.atom != CHUNK and family != "tcgen05":
            raise ValueError("only tcgen05 has 32-byte atoms")
        return _pack(
            fields,
            start=self.start // CHUNK,
            lbo=self.lbo // CHUNK,
            sbo=self.sbo // CHUNK,
            version=1,
            lbo_mode=self.lbo_is_address,
            base_offset=self.base_offset,
            swizzle=codes[self.swizzle] if self.atom == CHUNK else 1,
        )

    @classmethod
    def decode(cls, word: int, family: str = "tcgen05", k96: bool = False) -> "MatrixDescriptor":
        """Raises ValueError for an illegal word."""
        raw = _unpack(matrix_fields(family), word)
        start, lbo, sbo = (raw[field.name] * CHUNK for field in _ADDRESSING)
        if raw.get("lbo_mode"):
            if not (k96 and SWIZZLE_OF_CODE[family].get(raw["swizzle"]) == 128):
                raise ValueError(
                    "bit 52 makes LBO an absolute address, which only sm_103a allows, for K = 96 "
                    "and the 128-byte swizzle"
                )
            return cls(start, lbo, sbo, 128, raw["base_offset"], lbo_is_address=True)
        if family == "tcgen05" and raw["swizzle"] == 1:
            return cls(start, lbo, sbo, 128, raw["base_offset"], atom=32)
        if raw["swizzle"] not in SWIZZLE_OF_CODE[family]:
            raise ValueError(f"swizzle code {raw['swizzle']} in bits 61-63 does not exist")
        return cls(start, lbo, sbo, SWIZZLE_OF_CODE[family][raw["swizzle"]], raw["base_offset"])

    def addresses(self, rows: int, depth: int, major: str, element_bytes: int = 2) -> np.ndarray:
        """The shared address of element [row, k] for one instruction. B's rows are its N."""
        if major not in MAJORS:
            raise ValueError(f"major must be 'K' or 'MN', not {major!r}")
        row, k = np.indices((rows, depth))
        # Memory holds lines of `width` bytes along the major axis, in groups of eight or four.
        group = 8 * CHUNK // self.atom
        line, byte = (row, k * element_bytes) if major == "K" else (k, row * element_bytes)
        width = self.swizzle or CHUNK
        if major == "MN" and not self.swizzle:
            offset = line // group * self.lbo + byte // width * self.sbo + byte % width
        else:
            offset = line // group * self.sbo + byte // width * self.lbo + byte % width
        plain = self.start + offset + line % group * width
        if self.lbo_is_address:
            next_line = self.start // width * width + width
            plain += (self.start + byte >= next_line) * (self.lbo - next_line)
        return swizzled(plain, self.swizzle, self.base_offset, self.atom)


INSTRUCTION_FIELDS = (
    Field("sparse_id", 0, 2),
    Field("sparse", 2, 1),
    Field("saturate", 3, 1),
    Field("d", 4, 2),
    Field("a", 7, 3),
    Field("b", 10, 3),
    Field("negate_a", 13, 1),
    Field("negate_b", 14, 1),
    Field("a_major", 15, 1),
    Field("b_major", 16, 1),
    Field("n", 17, 6),
    Field("m", 24, 5),
    Field("max_shift", 30, 2),
)
RESULT_TYPES = {0: "f16", 1: "f32", 2: "s32"}
# A block-scaled kind always gives f32, and has these fields in place of D's type and the shift.
SCALED_FIELDS = (
    *(each for each in INSTRUCTION_FIELDS if each.name not in ("d", "max_shift")),
    Field("b_scale_id", 4, 2),
    Field("scale", 23, 1),
    Field("a_scale_id", 29, 2),
    Field("k96", 31, 1),
)
SCALE_TYPES = {0: "ue4m3", 1: "ue8m0"}
MAX_SHIFTS = {0: 0, 1: 8, 2: 16, 3: 32}


def instruction_fields(kind: str) -> tuple[Field, ...]:
    return SCALED_FIELDS if kind_named(kind).scalings else INSTRUCTION_FIELDS


def _code(codes: dict[int, str], name: str) -> int:
    for code, candidate in codes.items():
        if candidate == name:
            return code
    raise ValueError(f"{name!r} is not one of {', '.join(codes.values())}")


@dataclass(frozen=True)
class InstructionDescriptor:
    """The shape, types and majors of one tcgen05.mma."""

    m: int
    n: int
    a: str = "bf16"
    b: str = "bf16"
    d: str = "f32"
    a_major: str = "K"
    b_major: str = "K"
    negate_a: bool = False
    negate_b: bool = False
    saturate: bool = False
    sparse: bool = False
    kind: str = "f16"
    sparse_id: int = 0  # which column of the metadata
    scale: str = "ue8m0"  # these three are for the block-scaled kinds
    a_scale_id: int = 0  # the byte of its cell at which a row's scales begin
    b_scale_id: int = 0
    max_shift: int = 0  # a key of MAX_SHIFTS, for tcgen05.mma.ws
    k96: bool = False  # sm_103a takes half as many 4-bit numbers again

    def encode(self) -> int:
        if self.m % 16 or self.n % 8:
            raise ValueError(f"M counts in 16s and N in 8s, so {self.m} x {self.n} has no code")
        majors = dict(enumerate(MAJORS))
        return _pack(
            instruction_fields(self.kind),
            m=self.m // 16,
            n=self.n // 8,
            a=_code(kind_named(self.kind).operands, self.a),
            b=_code(kind_named(self.kind).operands, self.b),
            d=_code(RESULT_TYPES, self.d),
            a_major=_code(majors, self.a_major),
            b_major=_code(majors, self.b_major),
            negate_a=self.negate_a,
            negate_b=self.negate_b,
            saturate=self.saturate,
            sparse=self.sparse,
            sparse_id=self.sparse_id,
            scale=_code(SCALE_TYPES, self.scale),
            a_scale_id=self.a_scale_id,
            b_scale_id=self.b_scale_id,
            max_shift=self.max_shift,
            k96=self.k96,
        )

    @classmethod
    def decode(cls, word: int, kind: str = "f16") -> "InstructionDescriptor":
        raw = {"d": 1, "scale": 1} | _unpack(instruction_fields(kind), word)
        operands = kind_named(kind).operands
        types = {"a": operands, "b": operands, "d": RESULT_TYPES}
        for name, codes in types.items():
            if raw[name] not in codes:
                raise ValueError(f"kind::{kind} has no type code {raw[name]} for {name.upper()}")
        return cls(
            m=raw["m"] * 16,
            n=raw["n"] * 8,
            a=types["a"][raw["a"]],
            b=types["b"][raw["b"]],
            d=types["d"][raw["d"]],
            a_major=MAJORS[raw["a_major"]],
            b_major=MAJORS[raw["b_major"]],
            negate_a=bool(raw["negate_a"]),
            negate_b=bool(raw["negate_b"]),
            saturate=bool(raw["saturate"]),
            sparse=bool(raw["sparse"]),
            kind=kind,
            sparse_id=raw["sparse_id"],
            scale=SCALE_TYPES[raw["scale"]],
            a_scale_id=raw.get("a_scale_id", 0),
            b_scale_id=raw.get("b_scale_id", 0),
            max_shift=raw.get("max_shift", 0),
            k96=bool(raw.get("k96")),
        )
