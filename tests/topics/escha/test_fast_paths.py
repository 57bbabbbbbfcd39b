"""The layer's two special kernels: one row of mul1 by its bytes, and many rows by wgmma."""

import re
from itertools import product

import numpy as np
import pytest

import labkit
from labkit import gpu
from labkit.results import Device
from labkit.topics import escha
from labkit.topics.escha import codec, kernels, wide
from labkit.topics.escha.layer import Linear
from tests.sweeps import sweep
from tests.topics.escha import relative_error, same_bits


def random_layer(bits, codebook, inputs, outputs):
    rng = np.random.default_rng(2)
    code = escha.random_code(bits, (inputs // 16, outputs // 16))
    scales = rng.normal(0, inputs**-0.5, inputs), rng.normal(size=outputs)
    return Linear(code, *scales, inputs, outputs, codebook, bias=rng.normal(size=outputs))


def by_bytes(a, code, **options):
    return kernels.run_gemm(a, code, codebook="mul1", decoding="BYTES", out_dtype="f4", **options)


def unrounded_mul1(code):
    hashed = codec.windows_of(code).astype(np.uint32) * np.uint32(0x83DCD12D)
    byte_sums = sum(hashed >> shift & 255 for shift in (0, 8, 16, 24))
    return codec.to_matrix((1024 + byte_sums) * 887 / 131072 - 10.3828125)


@pytest.mark.parametrize(
    ("bits", "inputs", "outputs", "splits"),
    sweep(
        [(2, 2320, 48, 1), (3, 208, 176, 2), (4, 1424, 16, 11), (2.5, 128, 32, None)],
        quick=[(4, 1424, 16, 11)],
    ),
)
def test_bytes_give_the_product_with_the_unrounded_weights(bits, inputs, outputs, splits, backend):
    code = escha.random_code(bits, (inputs // 16, outputs // 16))
    a = np.random.default_rng(1).normal(size=(1, inputs)).astype(np.float16)
    result = by_bytes(a, code, splits=splits, backend=backend)
    assert relative_error(result.values, a.astype("f8") @ unrounded_mul1(code)) < 1e-5
    assert not result.run.findings


@pytest.mark.parametrize("value", [65504, -65504, 2.0**-24, -(2.0**-24), -1.0009765625])
def test_bytes_lose_nothing_of_any_fp16_number(value, backend):
    code, a = escha.random_code(4, (8, 2)), np.zeros((1, 128), np.float16)
    a[0, 77] = value
    product = by_bytes(a, code, backend=backend).values
    assert relative_error(product[0], value * unrounded_mul1(code)[77]) < 1e-6


@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_bytes_do_not_hide_an_x_that_is_not_finite(value, backend):
    a = np.ones((1, 128), np.float16)
    a[0, 77] = value
    assert not np.isfinite(by_bytes(a, escha.random_code(4, (8, 2)), backend=backend).values).any()


def test_bytes_take_only_one_row():
    with pytest.raises(ValueError, match="one row, not 2"):
        by_bytes(np.ones((2, 16)), escha.random_code(4))


@pytest.mark.parametrize(
    ("bits", "codebook", "rows", "inputs", "outputs", "splits", "kernel"),
    [
        (4, "mul1", 1, 640, 256, None, "BYTES"),
        pytest.param(3, "mul1", 64, 640, 384, 1, "gemm_wide", marks=pytest.mark.slow),
        pytest.param(2.5, "mul1", 40, 256, 256, None, "gemm_wide", marks=pytest.mark.slow),
        pytest.param(8, "3inst", 63, 128, 128, None, "gemm_wide", marks=pytest.mark.slow),
        (2, "mcg", 33, 256, 128, 3, "gemm_wide"),
    ],
)
def test_a_layer_takes_them_and_gives_the_same_bits_every_time(
    bits, codebook, rows, inputs, outputs, splits, kernel, backend
):
    layer = random_layer(bits, codebook, inputs, outputs)
    x = np.random.default_rng(1).normal(size=(rows, inputs)).astype(np.float16)
    first, second = (layer.run(x, splits=splits, backend=backend, seed=seed) for seed in (0, 3))
    assert kernel in first.run.kernel and not first.run.findings and not second.run.findings
    assert relative_error(first.values, layer.reference(x)) < 1e-3
    assert same_bits(first.values, second.values)


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize("codebook", ["mcg", "mul1"])
@pytest.mark.parametrize("bits", [*range(1, 9), 1.5, 2.5, 3.5])
def test_every_rate_is_right_in_every_kernel(bits, codebook):
    layer = random_layer(bits, codebook, 2432, 384)
    x = np.random.default_rng(1).normal(size=(50, 2432)).astype(np.float16)
    expected = layer.reference(x)
    for rows, splits in product((1, 2, 7, 13, 29, 50), (1, None)):
        assert relative_error(layer(x[:rows], "gpu", splits=splits), expected[:rows]) < 1e-3


@pytest.mark.parametrize("rows", [1, 64])
@pytest.mark.parametrize("option", ["in_flight", "splits"])
def test_a_bad_option_is_refused_whichever_kernel_would_run(rows, option):
    with pytest.raises(ValueError, match=f"{option} must be at most"):
        random_layer(4, "mul1", 128, 128)(np.ones((rows, 128)), **{option: 99})


@pytest.mark.slow
@pytest.mark.parametrize("bits", [2, 3])
def test_no_load_is_moved_ahead_of_the_wait_for_the_earlier_launch(bits):
    narrow = labkit.compile(kernels.SOURCES / "gemm.cu", wide.ARCH)
    for kernel in (
        narrow[f"gemm<{bits}, 1, 1, 16, UNSUMMED>"],
        narrow["rotate"],
        *(wide.module()[name] for name in ("arrange", "finish")),
        wide.module()[f"gemm_wide<{bits}, {bits - 1}, 0>"],
    ):
        assert re.search(r"ACQBULK|\b(LD|ST|ATOM)G?\.E|UBLKCP", kernel.sass)[0] == "ACQBULK"


@pytest.mark.parametrize(
    ("blocks", "share"), [(32, 1), (128, 1), (132, 1), (133, 2), (264, 2), (384, 3)]
)
def test_an_sm_has_room_for_only_its_share_of_a_small_grid(monkeypatch, blocks, share):
    monkeypatch.setattr(gpu, "device", lambda: Device("H100", "sm_90a", False))
    monkeypatch.setattr(gpu, "multiprocessors", lambda: 132)
    asked = kernels.spread_evenly(30_000, blocks, {"overlap": True, "stream": object()})
    assert 228 * 1024 // (asked + 1024) == share  # an H100's SM, less 1 KiB for each block
    assert kernels.spread_evenly(30_000, blocks, {"overlap": False, "stream": object()}) == 30_000


@pytest.mark.gpu
@pytest.mark.parametrize("rows", [1, 8, 64])
def test_layers_that_overlap_in_a_graph_give_what_they_give_one_at_a_time(rows):
    import cupy

    layer = random_layer(4, "mul1", 2048, 2048)
    x = cupy.asarray(np.random.default_rng(1).normal(size=(rows, 2048)).astype(np.float16))

    def twenty_layers(**options):
        y = x
        for _ in range(20):
            y = layer(y, **options)
        return y

    with cupy.cuda.Stream() as stream:
        expected = twenty_layers(overlap=False).get()
        assert np.isfinite(expected).all() and same_bits(twenty_layers().get(), expected)
        stream.begin_capture()
        y = twenty_layers()
        graph = stream.end_capture()
        for _ in range(50):
            graph.launch(stream)
            assert same_bits(y.get(), expected)
