"""The quantiser and the GEMM, against NumPy, ml_dtypes and CUTLASS's layout as a reshape."""

import ml_dtypes
import numpy as np
import pytest

import labkit
from labkit.topics import scaling

E2M1, E4M3, E8M0 = ml_dtypes.float4_e2m1fn, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e8m0fnu
RECIPES = {"NVFP4": (E2M1, 6, 16), "MXFP4": (E2M1, 6, 32), "MXFP8": (E4M3, 448, 32)}
FORMATS = pytest.mark.parametrize("name", RECIPES)


def varied(rows, depth, seed=0):
    """Neighbouring groups differ in size, so that no scale can stand in for another."""
    rng = np.random.default_rng(seed)
    sizes = 2.0 ** rng.integers(-4, 5, (rows, depth // 16 + 1)).repeat(16, axis=1)[:, :depth]
    return (rng.normal(size=(rows, depth)) * sizes).astype(np.float32)


def by_numpy(matrix, name, clip=False):
    """The codes [row, k], the scales [row, group], and the values that they stand for."""
    element, top, group = RECIPES[name]
    padded = np.pad(matrix, ((0, -len(matrix) % 128), (0, -matrix.shape[1] % (4 * group))))
    largest = np.abs(padded).reshape(len(padded), -1, group).max(axis=2)
    tensor = np.float32(float(largest.max()) / (6 * 448) if name == "NVFP4" else 1)
    if name == "NVFP4":
        scales = (largest / np.float32(6) / tensor).astype(E4M3)
    else:
        power = np.log2(np.maximum(largest.astype(float), 1e-300))
        power = np.floor(power) - np.floor(np.log2(top)) if clip else np.ceil(power - np.log2(top))
        scales = (2.0 ** np.maximum(power, -127)).astype(E8M0)
    unit = (scales.astype(np.float32) * tensor).repeat(group, axis=1)
    codes = np.clip(padded / np.where(unit, unit, np.inf), -top, top).astype(element)
    values = codes.astype(float) * scales.astype(float).repeat(group, axis=1) * float(tensor)
    return codes.view(np.uint8), scales.view(np.uint8), values[: len(matrix), : matrix.shape[1]]


@pytest.mark.parametrize(
    ("name", "clip"), [*((n, False) for n in RECIPES), ("MXFP4", True), ("MXFP8", True)]
)
def test_the_quantiser_writes_the_right_bytes(name, clip):
    matrix = varied(200, 270)
    matrix[3, :64] = 0
    got, (codes, scales, values) = (
        scaling.quantize(matrix, name, clip=clip),
        by_numpy(matrix, name, clip),
    )
    tiles = scales.reshape(2, 4, 32, -1, 4).transpose(0, 3, 2, 1, 4)
    assert np.array_equal(got.scales, tiles.ravel())
    assert np.array_equal(
        got.codes, codes if name == "MXFP8" else codes[:, ::2] | codes[:, 1::2] << 4
    )
    assert np.allclose(got.values(), values, rtol=1e-12, atol=0)
    assert not got.run.findings


@FORMATS
@pytest.mark.parametrize(("m", "n", "k"), [(1, 1, 1), (128, 8, 128), (200, 141, 330)])
def test_the_product_is_right(name, m, n, k):
    w, x = varied(m, k), varied(n, k, seed=1)
    product = scaling.multiply(scaling.quantize(w, name), scaling.quantize(x, name), check=True)
    a, b = by_numpy(w, name)[2], by_numpy(x, name)[2].T
    assert (np.abs(product.values - a @ b) <= 2e-6 * np.abs(a) @ np.abs(b)).all()
    assert not product.run.findings


@FORMATS
@pytest.mark.parametrize("seed", [1, 2])
def test_no_schedule_changes_it(name, seed):
    a = scaling.quantize(varied(128, 384), name)
    product = scaling.read_back(a, check=True, seed=seed)
    assert np.allclose(product.values, by_numpy(varied(128, 384), name)[2], rtol=1e-6, atol=0)
    assert not product.run.findings


@FORMATS
def test_zeros_stay_zeros(name):
    assert not scaling.read_back(scaling.quantize(np.zeros((2, 5)), name)).values.any()


def test_bits_count_the_scales_and_the_padding():
    bits = [scaling.quantize(np.ones((128, 128)), name).bits_a_weight for name in RECIPES]
    assert bits == [4 + 8 / 16 + 32 / 128**2, 4 + 8 / 32, 8 + 8 / 32]
    assert scaling.quantize(np.ones((64, 128)), "mxfp4").bits_a_weight == 8.5


@pytest.mark.parametrize("operand", "AB")
def test_scales_that_never_reach_tmem_are_a_finding(operand):
    a = scaling.quantize(varied(8, 64), "NVFP4")
    edit = f"tile_to_tmem(base + {operand}_SCALES, {operand.lower()}_tile);", ""
    with pytest.raises(labkit.KernelError, match=f"(?s)uninitialized.*{operand}'s scales"):
        scaling.multiply(a, a, edits=[edit], check=True)


@pytest.mark.parametrize(
    ("matrix", "name", "clip", "message"),
    [
        (np.ones(4), "NVFP4", False, "rows, K"),
        (np.ones((0, 4)), "NVFP4", False, "not empty"),
        ([[np.nan]], "MXFP4", False, "not finite"),
        ([[1e39]], "MXFP4", False, "not finite"),
        ([[1.0]], "FP4", False, "one of NVFP4, MXFP4, MXFP8"),
        ([[1.0]], "NVFP4", True, "for the MX formats"),
    ],
)
def test_what_cannot_be_quantised_is_refused(matrix, name, clip, message):
    with pytest.raises(ValueError, match=message):
        scaling.quantize(matrix, name, clip=clip)


def test_operands_must_match():
    a = scaling.quantize([[1.0]], "MXFP4")
    for b in (scaling.quantize([[1.0]], "MXFP8"), scaling.quantize([[1.0, 2.0]], "MXFP4")):
        with pytest.raises(ValueError, match="same format and K"):
            scaling.multiply(a, b)
    with pytest.raises(TypeError, match="quantize"):
        scaling.multiply(a, np.ones((1, 1)))
