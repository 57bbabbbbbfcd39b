import ml_dtypes
import numpy as np
import pytest

from labkit.topics import escha
from labkit.topics.escha import kernels
from tests.sweeps import sweep
from tests.topics.escha import relative_error, same_bits


def problem(bits, rows, inputs, outputs):
    code = escha.random_code(bits, (inputs // 16, outputs // 16))
    a = np.random.default_rng(1).normal(size=(rows, inputs)).astype(np.float16)
    return a, code


@pytest.mark.slow
def test_the_gate(backend):
    rows = escha.gate(backend=backend)
    assert len(rows) == 5 * 2 * 4 and all(row.error < 5e-3 and row.passed for row in rows)
    assert all(("emulator" in row.device) == (backend == "emulator") for row in rows)


def test_the_gate_can_fail():
    case = escha.read_vectors()[0]
    wrong = [
        escha.Case(case.code[::-1], case.a, case.c),
        escha.Case(case.code, case.a, case.c * np.nan),
    ]
    assert [row.passed for row in escha.gate(wrong, [1], [1])] == [False, False]
    with pytest.raises(ValueError, match="nothing to run"):
        escha.gate([])


RAGGED = [
    (2, 1, 16, 16, None),
    (3, 7, 208, 176, 2),
    (2, 9, 1712, 48, 1),
    (3, 17, 1168, 144, 1),
    (2, 33, 1424, 32, 2),
    (3, 64, 656, 16, 9),
    (2, 3, 2320, 16, 1),
]


@pytest.mark.parametrize(
    ("bits", "rows", "inputs", "outputs", "splits"), sweep(RAGGED, quick=RAGGED[:3])
)
def test_ragged_shapes(bits, rows, inputs, outputs, splits, backend):
    a, code = problem(bits, rows, inputs, outputs)
    result = kernels.run_gemm(a, code, out_dtype="f4", splits=splits, in_flight=3, backend=backend)
    assert relative_error(result.values, a.astype("f8") @ escha.decode(code)) < 1e-5
    assert not result.run.findings


@pytest.mark.parametrize(
    ("bits", "codebook"),
    sweep([(2, "mcg"), (3, "mcg"), (4, "3inst"), (5, "mul1")], quick=[(2, "mcg"), (3, "mcg")]),
)
def test_the_gemm_multiplies_by_exactly_the_decoded_weights(bits, codebook, backend):
    code = escha.random_code(bits, (4, 3))
    product = escha.gemm(np.eye(64), code, backend, out_dtype=np.float16, codebook=codebook)
    assert np.array_equal(product, escha.decode(code, codebook))


def test_the_same_bits_whatever_the_schedule(backend):
    a, code = problem(2, 5, 1024, 256)
    options = {"splits": 8, "out_dtype": np.float32}
    first = escha.gemm(a, code, "emulator", **options)
    for seed in range(1, 5):
        assert same_bits(escha.gemm(a, code, backend, seed=seed, in_flight=seed, **options), first)


def test_the_result_is_bf16_by_default_and_inputs_may_have_gaps_or_be_misaligned():
    a, code = problem(2, 6, 256, 64)
    exact = escha.gemm(a, code, out_dtype=np.float32)
    assert same_bits(escha.gemm(a, code), exact.astype(ml_dtypes.bfloat16))
    shifted = np.concatenate([a[0, :1], a.ravel()])[1:].reshape(a.shape)
    for other in (np.asfortranarray(a), shifted, a.repeat(2, axis=1)[:, ::2]):
        assert same_bits(escha.gemm(other, np.asfortranarray(code), out_dtype=np.float32), exact)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"a": np.ones((65, 32))}, ValueError, "M from 1 to 64"),
        ({"a": np.ones((0, 32))}, ValueError, "M from 1 to 64"),
        ({"a": np.ones((1, 48))}, ValueError, r"\[M, 32\]"),
        ({"a": np.ones(32)}, ValueError, r"\[M, 32\]"),
        ({"a": np.ones((1, 32), complex)}, TypeError, "real numbers"),
        ({"a": np.full((1, 32), 1e6)}, ValueError, "too large for float16"),
        ({"out_dtype": np.int32}, ValueError, "not int32"),
        ({"splits": 0}, ValueError, "splits"),
        ({"splits": 65}, ValueError, "at most 64"),
        ({"in_flight": 9}, ValueError, "in_flight"),
        ({"codebook": "e8p"}, ValueError, "codebook"),
    ],
)
def test_bad_input_is_refused(change, error, message):
    with pytest.raises(error, match=message):
        escha.gemm(**{"a": np.ones((1, 32)), "code": escha.random_code(2, (2, 1))} | change)


def test_the_plain_kernel(backend):
    case, y = escha.read_vectors()[1], np.zeros((5, 256), np.float32)
    plain = kernels.module("lessons.cu")["plain_gemm<2>"]
    plain(16, 32, (case.a, case.code, y, 5, 512), backend=backend)
    assert relative_error(y, case.c) < 1e-5


@pytest.mark.gpu
def test_device_arrays_and_many_runs_of_a_large_product():
    import cupy

    a, code = problem(3, 16, 4096, 4096)
    on_device = cupy.asarray(a), cupy.asarray(code)
    results = [escha.gemm(*on_device, out_dtype=np.float32, splits=16).get() for _ in range(200)]
    assert all(same_bits(result, results[0]) for result in results)
    assert relative_error(results[0], a.astype("f4") @ escha.decode(code).astype("f4")) < 1e-5
    assert relative_error(escha.gemm(*on_device).get(), results[0]) < 5e-3
