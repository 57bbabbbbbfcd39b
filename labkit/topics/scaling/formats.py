"""The three block-scaled formats, and a matrix stored in one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from labkit.hardware import narrow
from labkit.hardware.mma_kinds import KINDS
from labkit.hardware.numbers import FORMATS as NUMBERS
from labkit.hardware.scales import TILE_SCALES, tiled_offset
from labkit.results import Run

Layout = Callable[[Any, Any, int], Any]  # from (row, scale, scales in a row) to a byte


@dataclass(frozen=True)
class Format:
    name: str
    element: str
    scale: str
    group: int  # values along K that share a scale
    kind: str  # of the MMA
    has_tensor_scale: bool = False

    @property
    def bits(self) -> int:
        return KINDS[self.kind].bits

    @property
    def tile_depth(self) -> int:
        """The values along K that one tile of scales covers."""
        return TILE_SCALES * self.group

    def pack(self, values: np.ndarray) -> np.ndarray:
        codes = values.astype(NUMBERS[self.element].dtype).view(np.uint8)
        return narrow.packed(codes, self.bits)

    def unpack(self, data: np.ndarray) -> np.ndarray:
        return narrow.unpacked(data, self.bits).view(NUMBERS[self.element].dtype).astype(float)

    def scale_bytes(self, values: np.ndarray) -> np.ndarray:
        return values.astype(NUMBERS[self.scale].dtype).view(np.uint8)

    def scale_values(self, data: np.ndarray) -> np.ndarray:
        return data.view(NUMBERS[self.scale].dtype).astype(float)


FORMATS = {
    each.name: each
    for each in (
        Format("NVFP4", "e2m1", "ue4m3", 16, "mxf4nvf4", has_tensor_scale=True),
        Format("MXFP4", "e2m1", "ue8m0", 32, "mxf4"),
        Format("MXFP8", "e4m3", "ue8m0", 32, "mxf8f6f4"),
    )
}


def format_named(name: str) -> Format:
    if str(name).upper() not in FORMATS:
        raise ValueError(f"the format must be one of {', '.join(FORMATS)}, not {name!r}")
    return FORMATS[name.upper()]


@dataclass(frozen=True, eq=False, repr=False)
class Quantized:
    """A matrix [rows, K] as the GEMM takes it. Both arrays are bytes, padded to whole tiles."""

    format: Format
    shape: tuple[int, int]  # without the padding
    codes: np.ndarray  # [row, byte]
    scales: np.ndarray  # flat
    tensor_scale: float = 1.0
    run: Run | None = None  # that made it

    def __repr__(self) -> str:
        rows, depth = self.shape
        return f"<{self.format.name} {rows} x {depth}, {self.bits_a_weight:.3f} bits a weight>"

    @property
    def scales_in_row(self) -> int:
        return self.codes.shape[1] * 8 // self.format.bits // self.format.group

    @property
    def bits_a_weight(self) -> float:
        """All that is stored, with the scales and the padding."""
        stored = self.codes.size + self.scales.size + 4 * self.format.has_tensor_scale
        return 8 * stored / (self.shape[0] * self.shape[1])

    def offsets(self, layout: Layout = tiled_offset) -> np.ndarray:
        """The byte of each [row, scale]."""
        row, scale = np.indices((len(self.codes), self.scales_in_row))
        return layout(row, scale, self.scales_in_row)

    def values(self) -> np.ndarray:
        """What the bytes stand for, in float64, by NumPy."""
        scales = self.format.scale_values(self.scales[self.offsets()])
        padded = self.format.unpack(self.codes) * scales.repeat(self.format.group, axis=1)
        return self.tensor_scale * padded[: self.shape[0], : self.shape[1]]

    def with_scales_at(self, offsets: np.ndarray) -> "Quantized":
        """The same scales, with that of each [row, scale] moved to the given byte."""
        moved = np.zeros_like(self.scales)
        moved[offsets] = self.scales[self.offsets()]
        return replace(self, scales=moved)
