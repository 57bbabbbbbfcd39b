"""Triton's own PTX runs right and with no finding. What Hopper can run also runs there."""

import json
import re

import ml_dtypes
import numpy as np
import pytest

import labkit
from labkit.support.paths import ROOT
from tests.sweeps import sweep

DATA = ROOT / "tests/data/triton"
LAUNCHES = json.loads((DATA / "launches.json").read_text())["launches"]
DTYPES = {"*fp16": np.float16, "*bf16": ml_dtypes.bfloat16, "*fp32": np.float32}
DTYPES |= {"*i8": np.int8, "*fp8e4nv": ml_dtypes.float8_e4m3fn}
RNG = np.random.default_rng


def whole_numbers(shape, dtype, seed):
    """Their products and sums are exact in every format, so no tolerance is needed."""
    return RNG(seed).integers(-4, 5, shape).astype(np.float32).astype(dtype)


def product(launch, about):
    tile, dtype = about["constants"], DTYPES[about["types"].split()[0]]
    a, b = (
        whole_numbers((2 * tile["TM"], 256), dtype, 0),
        whole_numbers((2 * tile["TN"], 256), dtype, 1),
    )
    out = np.full((len(a), len(b)), -77, np.int32 if dtype is np.int8 else np.float32)
    launch((2, 2), a, b if tile["B_BY_COLUMNS"] else b.T.copy(), out, len(b), 256)
    assert np.array_equal(out, a.astype(float) @ b.astype(float).T)


def scaled_product(launch, about):
    form = about["constants"]

    def operand(rows, element, seed):
        """Its numbers' bytes, its scales' bytes, and what they stand for."""
        dtype = ml_dtypes.float4_e2m1fn if element == "e2m1" else ml_dtypes.float8_e4m3fn
        numbers, block = whole_numbers((rows, 512), dtype, seed), form["BLOCK"]
        scales = RNG(seed).choice([0.5, 1, 2, 3 if block == 16 else 4], (rows, 512 // block))
        data = numbers.view(np.uint8)
        data = data[:, ::2] | data[:, 1::2] << 4 if element == "e2m1" else data
        codes = scales.astype(ml_dtypes.float8_e4m3fn if block == 16 else ml_dtypes.float8_e8m0fnu)
        return data, codes, numbers.astype(float) * scales.repeat(block, axis=1)

    (a, a_scales, left), (b, b_scales, right) = (
        operand(128, form["A"], 0),
        operand(128, form["B"], 1),
    )
    out = np.full((128, 128), np.nan, np.float32)
    launch(1, a, b, a_scales, b_scales, out)
    assert np.array_equal(out, left @ right.T)


def one_tile(launch, about):
    a, b = (whole_numbers((rows, 64), ml_dtypes.bfloat16, rows) for rows in (128, 64))
    out = np.full((128, 64), np.nan, np.float32)
    launch(1, a, b, out)
    assert np.array_equal(out, a.astype(float) @ b.astype(float).T)


def mapped_product(launch, about):
    a, b = (whole_numbers((rows, 336), ml_dtypes.bfloat16, rows) for rows in (150, 72))
    out, args = np.full((150, 72), np.nan, np.float32), []
    for array, each in zip((a, b, out), about["maps"], strict=True):
        tiles = labkit.tensor_map(
            array, each["block_size"], swizzle=(0, 32, 64, 128)[each["swizzle"]]
        )
        args += [tiles, *array.shape, array.shape[1], 1]
    launch((2, 2), *args, 336)
    assert np.array_equal(out, a.astype(float) @ b.astype(float).T)


def mapped_transpose(launch, about):
    x, out = RNG(0).random((48, 80), np.float32), np.zeros((80, 48), np.float32)
    launch((2, 3), x, out, 48, 80)
    assert np.array_equal(out, x.T)


def softmax(launch, about):
    x, out = RNG(0).normal(0, 3, (5, 777)).astype(np.float32), np.zeros((5, 777), np.float32)
    launch(5, x, out, 777)
    powers = np.exp(x.astype(float))
    np.testing.assert_allclose(out, powers / powers.sum(axis=1, keepdims=True), rtol=1e-5)


def attention(launch, about):
    q, k, v = RNG(0).normal(size=(3, 192, 32)).astype(np.float16)
    out = np.full((192, 32), np.nan, np.float32)
    launch(3, q, k, v, out)
    weights = np.tril(np.exp(q.astype(float) @ k.astype(float).T / np.sqrt(32)))
    weights /= weights.sum(axis=1, keepdims=True)
    # The kernel rounds each weight to fp16, which is a relative 2^-11 at most.
    assert (np.abs(out - weights @ v) <= 2**-10 * weights @ np.abs(v)).all()


def statistics(launch, about):
    x = RNG(0).integers(32, size=(5, 512), dtype=np.int32)
    ordered, running, counts = np.zeros_like(x), np.zeros_like(x), np.zeros(32, np.int32)
    sums, locked = np.zeros(512, np.float32), np.zeros(512, np.int32)
    launch(5, x, ordered, running, counts, sums, locked, np.zeros(1, np.int32))
    assert np.array_equal(ordered, np.sort(x)) and np.array_equal(running, x.cumsum(axis=1))
    assert np.array_equal(counts, np.bincount(x.ravel()))
    assert np.array_equal(sums, x.sum(axis=0)) and np.array_equal(locked, sums)


def check(name, **options):
    about = LAUNCHES[name]
    kernel = labkit.load_ptx(DATA / f"{name}.ptx")[about["kernel"]]

    def launch(grid, *args):
        x, *others = np.ravel(grid)
        grid = x * about["blocks"], *others
        scratch = np.zeros(about["scratch"] * np.prod(grid), np.uint8)
        run = kernel(grid, about["threads"], (*args, scratch, None), about["shared"], **options)
        assert not run.findings

    globals()[about["kernel"]](launch, about)


@pytest.mark.parametrize("seed", [pytest.param(0, marks=pytest.mark.slow), 1])
@pytest.mark.parametrize("name", sweep(LAUNCHES, quick=list(LAUNCHES)[::3]))
def test_on_the_emulator(name, seed):
    check(name, check=True, seed=seed)


def safe_on_hopper(name):
    """Triton's waits have no time limit, so a kernel with one is kept off the GPU."""
    return not re.search(r"sm_1[02]0|try_wait|\.cas\.", (DATA / f"{name}.ptx").read_text())


@pytest.mark.gpu
@pytest.mark.parametrize("name", list(filter(safe_on_hopper, LAUNCHES)))
def test_on_the_gpu(name):
    check(name, backend="gpu", timeout=10)
