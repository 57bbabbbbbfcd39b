"""No card has run these cases, so each is held to CuTe's tables, the ISA or exact arithmetic."""

import math
import operator
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from labkit.conformance import blackwell, inputs, matrices
from labkit.hardware.descriptors import InstructionDescriptor, MatrixDescriptor
from tests import cute
from tests.emulator.test_tcgen05_types import LANES_OF_ROW

DTYPES = {"bf16": ml_dtypes.bfloat16, "f16": "f2", "tf32": "f4", "f32": "f4", "s32": "i4"}
DTYPES |= {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2, "s8": "i1", "u8": "u1"}


def results_of(case, seed=1):
    outcome = blackwell.CASES[case](check=True, seed=seed)
    assert all(len(np.unique(values)) > 16 for values in outcome.results.values())
    return outcome.results


@pytest.mark.slow
def test_the_maps_are_cutes():
    results, fill = (
        results_of("tcgen05_maps"),
        inputs.random_words("fill", 128 * 64).reshape(128, 64),
    )
    for entry in cute.TMEM_MAPS:
        shape, repeat, packed = entry["shape"], entry["num"], entry["pack16"]
        warp, offset = repeat - 1, 16 * (repeat == 2 and shape != "32x32b")
        form = f"{shape}.x{repeat}{', packed' * packed}, warp {warp}, lane offset {offset}"
        table = np.array(entry["map"])
        place = table[..., :1] + 32 * warp + offset, table[..., 1:]
        part = np.uint16 if packed else np.uint32
        loaded = results.pop(f"ld.{form}")
        assert np.array_equal(loaded[..., None].view(part), fill[place].astype(part))
        stored = inputs.random_words(blackwell.maps.kernel_name(shape, repeat, packed), loaded.size)
        expected = np.zeros((128, 64), np.uint32)
        expected[place] = stored.view(part).reshape(place[1].shape)
        assert np.array_equal(results.pop(f"st.{form}"), expected)
    assert not results


def test_the_copies_put_each_row_where_the_isa_says():
    image = matrices.numbers("tcgen05_int8", blackwell.IMAGE_WORDS)
    words = image[:1024].reshape(2, 128, 4).swapaxes(0, 1).reshape(128, 8)
    for (shape, cells), lanes in zip(
        results_of("tcgen05_copies").items(), LANES_OF_ROW, strict=True
    ):
        rows, bits = map(int, shape.partition("b")[0].split("x"))
        expected = np.zeros((128, 32), np.uint32)
        for row in range(rows):
            expected[lanes(row), : bits // 32] = words[row, : bits // 32]
        assert np.array_equal(cells, expected), shape


def operand(image, word, rows, major, element):
    dtype = np.dtype(DTYPES[element])
    at = MatrixDescriptor.decode(word).addresses(rows, 32 // dtype.itemsize, major, dtype.itemsize)
    image = image & np.uint32(0xFFFF_E000) if element == "tf32" else image
    return image.view(dtype)[at // dtype.itemsize].astype(float)


@pytest.mark.parametrize(
    ("case", "probes"),
    [("tcgen05_sums", blackwell._sums()), ("tcgen05_descriptors", blackwell._descriptors())],
)
def test_the_products_are_float64s_but_for_rounding(case, probes):
    """The descriptors' addresses are held to CuTe and the H100 elsewhere."""
    for name, cells in results_of(case).items():
        kernel, numbers, a_word, b_word, shape = probes[name]
        mma = InstructionDescriptor.decode(shape, kernel.removesuffix("_tmem"))
        image = matrices.numbers(f"tcgen05_{numbers}", blackwell.IMAGE_WORDS)
        a = operand(image, a_word, mma.m, mma.a_major, mma.a)
        b = operand(image, b_word, mma.n, mma.b_major, mma.b)
        lanes = np.arange(128).reshape(4, 32)[:, : mma.m // 4].ravel()
        got = (
            cells[lanes, : mma.n].astype(f"u{np.dtype(DTYPES[mma.d]).itemsize}").view(DTYPES[mma.d])
        )
        exact, scale = 2 * a @ b.T, 2 * np.abs(a) @ np.abs(b).T  # the product is added twice
        # Each sum cuts up to 33 terms at 2^-25 of the largest, and then rounds to its format.
        allowed = {"s32": 0, "f32": 2**-18 * scale, "f16": 2**-10 * scale + 2**-24}[mma.d]
        fits = scale < (65504 if mma.d == "f16" else np.inf)
        assert fits.mean() > 0.9 and (np.abs(got - exact) <= allowed)[fits].all(), name


def test_the_pipeline_gives_float64s_scores_but_for_rounding():
    q, k = (inputs.generator("qk").normal(size=(rows, 128)) for rows in (130, 324))
    # To bf16's 8 bits in one step. Some versions of ml_dtypes go by way of float32.
    q, k = (np.ldexp(np.rint(256 * m), e - 8) for m, e in map(np.frexp, (q, k)))
    got = results_of("tcgen05_pipeline")["scores"].view(np.float32).reshape(130, 324)
    allowed = 8 * 2**-20 * np.abs(q) @ np.abs(k).T  # for each of 8 instructions, as in lesson 02
    assert (np.abs(got * math.sqrt(128) - q @ k.T) <= allowed).all()


def rounded(exact, mode):
    nearest = np.float32(exact)
    around = (
        np.nextafter(nearest, np.float32(-np.inf)),
        nearest,
        np.nextafter(nearest, np.float32(np.inf)),
    )
    below = max(each for each in around if Fraction(float(each)) <= exact)
    above = min(each for each in around if Fraction(float(each)) >= exact)
    closest = min(below, above, key=lambda x: (abs(Fraction(float(x)) - exact), x.view("u4") % 2))
    return {"rn": closest, "rm": below, "rp": above, "rz": below if exact > 0 else above}[mode]


def test_the_scalar_forms_are_exact_arithmetic_on_ordinary_numbers():
    operations = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}
    operations |= {"fma": lambda a, b, c: a * b + c, "min": min, "max": max}
    for form, bits in results_of("blackwell_floats").items():
        name, mode = form.split(".")[:2]
        kind = form.rpartition(".")[2]
        given = inputs.operands(kind, len(bits))[: 2 if name in ("add", "sub", "mul") else 3]
        compared = 0
        for got, *numbers in zip(
            bits.view("f4"), *given.astype(bits.dtype).view("f4"), strict=True
        ):
            if all(2**-40 < abs(each) < 2**40 for each in numbers):
                exact = operations[name](*(Fraction(float(each)) for each in numbers))
                assert got == rounded(exact, mode if kind == "f32x2" else "rn"), (form, numbers)
                compared += 1
        assert compared > 20, form
