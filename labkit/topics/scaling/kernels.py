"""Launching `kernels/scaling/`: the quantiser and the block-scaled GEMM."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from labkit.core.module import Module, compile
from labkit.hardware.numbers import E2M1, E4M3, F32
from labkit.hardware.scales import TILE_ROWS, TILE_SCALES
from labkit.hardware.targets import align_up
from labkit.results import Run
from labkit.support.paths import KERNELS
from labkit.support.watching import kept_until_edited
from labkit.topics.edits import Edits, edited_source
from labkit.topics.scaling.formats import FORMATS, Format, Quantized, format_named

SOURCES = KERNELS / "scaling"


@dataclass(frozen=True, eq=False)
class Product:
    values: np.ndarray  # [row of A, row of B]; NaN where the kernel wrote nothing
    run: Run


@kept_until_edited
def module(kernel: str, edits: Edits = ()) -> Module:
    path, every_format = SOURCES / f"{kernel}.cu", [f"{kernel}<{name}>" for name in FORMATS]
    source = edited_source(path, edits)
    return compile(
        source, "sm_100a", instantiate=every_format, include_dirs=[SOURCES], name=path.name
    )


def quantize(
    matrix: np.ndarray, format: str, *, clip: bool = False, **launch_options: Any
) -> Quantized:
    """A matrix [rows, K], in groups along K. `clip` rounds an MX scale down, and not up."""
    form, matrix = format_named(format), np.asarray(matrix, np.float64)
    if matrix.ndim != 2 or not matrix.size:
        raise ValueError(f"the matrix must be [rows, K] and not empty, not {matrix.shape}")
    if not (largest := np.abs(matrix).max()) <= F32.largest:
        raise ValueError("the matrix has values that are not finite in float32")
    if clip and form.has_tensor_scale:
        raise ValueError(f"clip is for the MX formats: {form.name} rounds a scale to the nearest")

    rows, depth = align_up(len(matrix), TILE_ROWS), align_up(matrix.shape[1], form.tile_depth)
    padded = np.zeros((rows, depth), np.float32)
    padded[: len(matrix), : matrix.shape[1]] = matrix
    # It brings the largest group's scale to the top of ue4m3's short range.
    fitted = np.float32(largest / (E2M1.largest * E4M3.largest))
    tensor_scale = float(fitted) if form.has_tensor_scale and fitted else 1.0

    codes = np.zeros((rows, depth * form.bits // 8), np.uint8)
    scales = np.zeros(rows * depth // form.group, np.uint8)
    run = module("quantize")[f"quantize<{form.name}>"](
        (depth // form.group, rows // TILE_ROWS),
        TILE_ROWS,
        (padded, codes, scales, tensor_scale, clip),
        **launch_options,
    )
    return Quantized(form, (len(matrix), matrix.shape[1]), codes, scales, tensor_scale, run)


def multiply(a: Quantized, b: Quantized, *, edits: Edits = (), **launch_options: Any) -> Product:
    """A·Bᵀ on the tensor cores. `edits` replace pieces of the text of `gemm.cu` first."""
    if not (isinstance(a, Quantized) and isinstance(b, Quantized)):
        raise TypeError("both operands must come from `quantize`")
    if a.format != b.format or a.shape[1] != b.shape[1]:
        raise ValueError(f"the operands must have the same format and K, unlike {a} and {b}")
    m, n, tiles = a.shape[0], b.shape[0], a.scales_in_row // TILE_SCALES
    d, alpha = np.full((m, n), np.nan, np.float32), a.tensor_scale * b.tensor_scale
    gemm = module("gemm", tuple((old, new) for old, new in edits))
    run = gemm[f"gemm<{a.format.name}>"](
        (math.ceil(n / TILE_ROWS), math.ceil(m / TILE_ROWS)),
        TILE_ROWS,
        (a.codes, a.scales, b.codes, b.scales, d, m, n, tiles, alpha),
        **launch_options,
    )
    return Product(d, run)


def exactly(values: np.ndarray, form: Format) -> Quantized:
    """Values that the format has as they are, such as 0 and 1, with every scale at 1."""
    rows, depth = values.shape
    padded = np.pad(values, ((0, -rows % TILE_ROWS), (0, -depth % form.tile_depth)))
    ones = form.scale_bytes(np.ones(padded.size // form.group))
    return Quantized(form, (rows, depth), form.pack(padded), ones)


def read_back(matrix: Quantized, **launch_options: Any) -> Product:
    """The matrix as the tensor core sees it: its product with the identity."""
    return multiply(matrix, exactly(np.eye(matrix.shape[1]), matrix.format), **launch_options)
