"""The kinds of MMA that tcgen05.mma and sm_120's mma.sync name with `.kind`, one row each.

See "Various combinations of .kind and shapes" and "Block Scaling" in the PTX ISA.
"""

from dataclasses import dataclass, field

ROW_BITS = 256  # of each row of A, that one tcgen05.mma or wgmma takes


@dataclass(frozen=True)
class Kind:
    operands: dict[int, str]  # by their codes in the instruction descriptor
    bits: int  # the room that an element takes, even if it has fewer
    results: tuple[str, ...] = ("f32",)
    scalings: dict[int, tuple[str, ...]] = field(default_factory=dict)  # scales a row: their types

    @property
    def depth(self) -> int:
        """The K of a dense instruction."""
        return ROW_BITS // self.bits


_UP_TO_8_BITS = {0: "e4m3", 1: "e5m2", 3: "e2m3", 4: "e3m2", 5: "e2m1"}
KINDS = {
    "f16": Kind({0: "f16", 1: "bf16"}, 16, ("f32", "f16")),
    "tf32": Kind({2: "tf32"}, 32),
    "f8f6f4": Kind(_UP_TO_8_BITS, 8, ("f32", "f16")),
    "i8": Kind({0: "u8", 1: "s8"}, 8, ("s32",)),
    "mxf8f6f4": Kind(_UP_TO_8_BITS, 8, scalings={1: ("ue8m0",)}),
    "mxf4": Kind({1: "e2m1"}, 4, scalings={2: ("ue8m0",)}),
    "mxf4nvf4": Kind({1: "e2m1"}, 4, scalings={2: ("ue8m0",), 4: ("ue4m3", "ue8m0")}),
}


def kind_named(name: str) -> Kind:
    if name not in KINDS:
        raise ValueError(f"kind must be one of {', '.join(KINDS)}, not {name!r}")
    return KINDS[name]
