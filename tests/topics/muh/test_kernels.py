"""Each kernel against NumPy. On the emulator, any finding is a failure too."""

import math

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import labkit
from labkit.topics import muh
from labkit.topics.muh import names
from labkit.topics.muh.problems import inputs_for

pytestmark = pytest.mark.slow

BF16 = ml_dtypes.bfloat16
UFUNCS = {"plus": np.add, "min": np.minimum, "max": np.maximum}
LEVELS = list(names.Determinism)


def pick(algorithm, dtype="float32", **inputs):
    dtype = "float32" if algorithm in ("reduce", "scan") and dtype in ("float16", BF16) else dtype
    return muh.select(algorithm, **inputs_for(algorithm, dtype), **inputs)


def sizes(policy):
    tile = math.prod(policy.shape)
    return 0, 1, 33, tile - 1, tile, 3 * tile + 5


def data(dtype, size, seed=0):
    """Whole numbers, so that float sums are exact; integers use their whole range, and wrap."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind in "iu":
        return np.frombuffer(rng.bytes(size * dtype.itemsize), dtype).copy()
    return rng.integers(-200, 200, size).astype(dtype)


def clean(output):
    assert not [finding for run in output.runs for finding in run.findings]
    return output.values


def accumulator(dtype):
    return np.dtype("float32" if dtype in ("float16", BF16) else dtype)


REDUCTIONS = [("float32", "plus", level) for level in LEVELS] + [
    ("float64", "plus", "gpu_to_gpu"),
    ("float64", "plus", "not_guaranteed"),
    ("float16", "plus", "gpu_to_gpu"),
    (BF16, "max", "run_to_run"),
    ("float32", "min", "not_guaranteed"),
    ("float64", "max", "gpu_to_gpu"),
    ("int8", "plus", "not_guaranteed"),
    ("uint16", "min", "run_to_run"),
    ("int32", "max", "not_guaranteed"),
    ("int64", "plus", "not_guaranteed"),
]
SCANS = [("float32", "plus"), ("float64", "plus"), ("int8", "plus"), ("int64", "max")]
SCANS += [("uint16", "plus"), ("float32", "min"), ("float16", "plus")]
KEYS = ["float32", "float64", "float16", BF16, "int8", "uint16", "int32", "uint64"]
SMALL_SCAN = pick("scan", "int64").with_shape(32, 2)


@pytest.fixture(scope="module", autouse=True)
def compiled():
    """In one program, for speed."""
    from labkit.core.launch import default_arch
    from labkit.topics.muh import fitting, variants

    wanted = [(pick("reduce", t, operation_t=op, determinism=d), t) for t, op, d in REDUCTIONS]
    wanted += [(pick("scan", t, operation_t=op), t) for t, op in SCANS]
    wanted += [(pick("topk", t), t) for t in KEYS] + [(p, None) for p in OTHER_POLICIES]
    fitting.compile_together([variants.typical(*each) for each in wanted], default_arch())


@pytest.mark.parametrize(("dtype", "operation", "level"), REDUCTIONS)
def test_reduce(dtype, operation, level, backend):
    total = accumulator(dtype)
    if total.kind == "f":
        identity = {"plus": 0, "min": np.inf, "max": -np.inf}[operation]
    else:
        identity = {"plus": 0, "min": np.iinfo(total).max, "max": np.iinfo(total).min}[operation]
    for size in sizes(pick("reduce", dtype, operation_t=operation, determinism=level)):
        values = data(dtype, size, size)
        output = muh.reduce(values, operation=operation, determinism=level, backend=backend)
        expected = UFUNCS[operation].reduce(values.astype(total), dtype=total, initial=identity)
        assert clean(output) == expected and output.values.dtype == total


def test_reduce_with_more_tiles_than_blocks(backend):
    values = data("float32", 400_003)
    for level in LEVELS:
        output = muh.reduce(values, determinism=level, sm_count=1, backend=backend)
        assert clean(output) == values.sum(dtype=np.float64)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("scale", [1e-36, 1, 1e28])
def test_gpu_to_gpu_is_the_rounded_true_sum_in_any_order(dtype, scale, backend):
    rng = np.random.default_rng(1)
    values = (rng.normal(size=20_000) * 10 ** rng.uniform(-3, 3, 20_000) * scale).astype(dtype)
    expected = np.array(math.fsum(values.astype(np.float64)), dtype)
    for sms in (1, 132):
        shuffled = rng.permutation(values)
        output = muh.reduce(shuffled, determinism="gpu_to_gpu", sm_count=sms, backend=backend)
        assert output.values == expected


@pytest.mark.parametrize(
    "values",
    [
        [1, np.inf],
        [-np.inf, 1],
        [np.inf, -np.inf],
        [1, np.nan, 2],
        [0, 0],
        [1e308, 1e308],
        [5e-324] * 3,
    ],
)
def test_special_values_reduce_as_in_numpy(values, backend):
    with np.errstate(all="ignore"):
        expected = np.sum(values, dtype=float), np.max(values)
    for operation, right in zip(("plus", "max"), expected, strict=True):
        got = muh.reduce(
            np.array(values, float), operation=operation, determinism="gpu_to_gpu", backend=backend
        )
        np.testing.assert_equal(float(got.values), right)


def test_only_not_guaranteed_depends_on_the_schedule():
    values = np.random.default_rng(0).normal(size=200_000).astype(np.float32)

    def results(level):
        runs = (muh.reduce(values, determinism=level, check=True, seed=n) for n in range(6))
        return {float(output.values) for output in runs}

    assert len(results("not_guaranteed")) > 1
    assert len(results("run_to_run")) == len(results("gpu_to_gpu")) == 1


@pytest.mark.parametrize(("dtype", "operation"), SCANS)
def test_scan(dtype, operation, backend):
    total = accumulator(dtype)
    policy = pick("scan", dtype, operation_t=operation)
    for size in sizes(policy):
        values = data(dtype, size, size)
        expected = UFUNCS[operation].accumulate(values.astype(total), dtype=total)
        got = clean(muh.scan(values, policy, backend=backend))
        assert np.array_equal(got, expected) and got.dtype == total


DELAYS = [SMALL_SCAN.changed({"lookback.lookback_delay.kind": kind}) for kind in names.DelayKind]
LAYOUTS = [
    SMALL_SCAN.with_shape(64, 4).changed(
        {"lookback.load_algorithm": load, "lookback.store_algorithm": store}
        | {"lookback.load_modifier": modifier, "lookback.scan_algorithm": scan}
    )
    for load, store, modifier, scan in zip(
        names.LoadAlgorithm,
        names.StoreAlgorithm,
        list(names.LoadModifier)[1:],
        [*names.BlockScanAlgorithm] * 2,
        strict=False,
    )
]
RADIXES = [
    pick("topk").with_shape(96, 3).changed({"bits_per_pass": bits, "load_algorithm": load})
    for bits, load in [
        (1, "BLOCK_LOAD_DIRECT"),
        (5, "BLOCK_LOAD_TRANSPOSE"),
        (13, "BLOCK_LOAD_WARP_TRANSPOSE"),
    ]
]
TINY_TIERS = (
    pick("batch_memcpy")
    .with_shape(32, 1)
    .changed(
        {"small_buffer.warp_level_threshold": 5, "small_buffer.block_level_threshold": 70}
        | {"small_buffer.block_level_tile_size": 50, "small_buffer.bytes_per_thread": 3}
        | {"large_buffer.threads_per_block": 32}
    )
)
OTHER_POLICIES = [*DELAYS, *LAYOUTS, *RADIXES, TINY_TIERS, pick("batch_memcpy")]


@pytest.mark.parametrize("number", range(len(DELAYS + LAYOUTS)))
def test_scan_looks_back_past_many_tiles_with_any_policy(number, backend):
    policy = (DELAYS + LAYOUTS)[number]
    values = data("int64", 300 * math.prod(policy.shape) + 7)
    output = muh.scan(values, policy, backend=backend, seed=number)
    assert np.array_equal(clean(output), values.cumsum())


def test_scan_widens_and_flattens(backend):
    values = data("int8", 3000).reshape(30, 100).T
    output = muh.scan(values, dtype="int32", backend=backend)
    assert np.array_equal(output.values, values.cumsum())


def check_topk(values, k, largest=True, **options):
    output = muh.topk(values, k, largest=largest, **options)
    wide = values.astype(np.float32) if values.dtype == BF16 else values
    expected = np.sort(wide)[:: -1 if largest else 1][:k]
    np.testing.assert_array_equal(clean(output).astype(wide.dtype), expected)
    assert values[output.indices].tobytes() == output.values.tobytes()
    assert len(set(output.indices.tolist())) == len(expected)


@pytest.mark.parametrize("dtype", KEYS)
def test_topk(dtype, backend):
    for size in sizes(pick("topk", dtype)):
        values = data(dtype, size, size)
        if values.dtype.kind not in "iu":
            values = (values * np.random.default_rng(0).random(size)).astype(dtype)
        check_topk(values, 50, backend=backend)
    check_topk(values, 7, largest=False, backend=backend)
    check_topk(values, 0, backend=backend)


@pytest.mark.parametrize("policy", RADIXES, ids=lambda policy: policy.bits_per_pass)
def test_topk_with_other_digits(policy, backend):
    values = np.random.default_rng(0).normal(size=3000).astype(np.float32)
    check_topk(values, 300, policy=policy, backend=backend, seed=1)
    output = muh.topk(values, 1, policy, backend=backend)
    assert len(output.runs) == math.ceil(32 / policy.bits_per_pass) + 1


def test_topk_with_ties_and_special_values(backend):
    check_topk(np.full(9000, 3, np.float32), 100, backend=backend)
    odd = np.array([0, -0.0, np.inf, -np.nan, 1, -np.inf, np.nan, 1e-45, -1e-45], np.float32)
    for k in (1, 3, 9):
        check_topk(odd, k, backend=backend)
        check_topk(odd, k, largest=False, backend=backend)


def test_topk_leaves_a_large_k_unsorted(backend):
    values = data("int32", 30_000)
    with pytest.raises(ValueError, match="sorted=False"):
        muh.topk(values, 20_000)
    output = muh.topk(values, 20_000, sorted=False, backend=backend)
    assert np.array_equal(np.sort(output.values), np.sort(values)[-20_000:])


def check_copies(spans, policy, **options):
    """Each span is (size, source's skew, gap before the destination). The gaps must survive."""
    source = data("uint8", 64 + max((size for size, _, _ in spans), default=0))
    out = np.full(sum(size + gap for size, _, gap in spans) + 1, 0xEE, np.uint8)
    expected, sources, destinations, end = out.copy(), [], [], 0
    for size, skew, gap in spans:
        end += gap + size
        sources.append(source.copy()[skew : skew + size])
        destinations.append(out[end - size : end])
        expected[end - size : end] = sources[-1]
    clean(muh.batch_memcpy(sources, destinations, policy, **options))
    assert np.array_equal(out, expected)


def test_batch_memcpy_at_each_tiers_edges(backend):
    edges = [0, 1, 7, 8, 9, 127, 128, 129, 8191, 8192, 8193, 16384, 50_001]
    for spans in ([], [(1, 0, 0)], [(n, skew, 16 - n % 16) for n in edges for skew in (0, 3, 4)]):
        check_copies(spans, None, backend=backend)


def test_batch_memcpy_queues_across_blocks(backend):
    rng = np.random.default_rng(0)
    check_copies(
        rng.integers(0, (200, 17, 5), (150, 3)).tolist(), TINY_TIERS, backend=backend, seed=2
    )


@given(st.lists(st.tuples(st.integers(0, 300), st.integers(0, 16), st.integers(0, 16)), max_size=6))
def test_batch_memcpy_stays_inside_buffers_of_any_alignment(spans):
    check_copies(spans, TINY_TIERS, check=True)


def test_each_tier_copies_its_own_sizes():
    sources = [data("uint8", size) for size in (128, 8192, 8193)]
    small, large = muh.batch_memcpy(sources, map(np.empty_like, sources), trace=True).runs

    def writers(run, number):
        return set(run.trace.where(buffer=f"args[1][{number}]", access="store").thread.tolist())

    assert len(writers(small, 0)) == 128 // 8
    assert len(writers(small, 1)) == 32 and len({t // 32 for t in writers(small, 1)}) == 1
    assert not writers(small, 2) and len(writers(large, 2)) == 256


def test_transform(backend):
    for size in sizes(pick("transform")):
        x, y = data("float32", size), data("int8", size, 1)
        output = muh.transform("x * y - 1", x, y, policy=pick("transform"), backend=backend)
        assert np.array_equal(clean(output), x * y - 1) and output.values.dtype == np.float32
    halves = data("float16", 9001)[1:].reshape(90, 100)
    output = muh.transform("x > 0 ? x : 0", halves, dtype="int16", backend=backend)
    assert np.array_equal(output.values, np.maximum(halves, 0))


def test_for_each(backend):
    for size in sizes(pick("for_each")):
        values = data("float64", size + 2)
        expected = values.copy()
        expected[1:-1] += np.arange(size)
        clean(muh.for_each("x += i", values[1:-1], backend=backend))
        assert np.array_equal(values, expected)


def test_a_bad_expression_shows_the_compilers_message():
    with pytest.raises(labkit.CompileError, match='identifier "q" is undefined'):
        muh.transform("x + q", np.ones(8, np.float32))


@pytest.mark.gpu
def test_device_arrays_stay_on_the_device():
    import cupy

    host = data("float32", 1_000_001)[1:] % 3
    values = cupy.asarray(np.r_[np.float32(0), host])[1:]
    assert muh.reduce(values).values.get() == host.sum()
    assert np.array_equal(muh.scan(values).values.get(), host.cumsum())
    assert muh.topk(values, 5).values.get().tolist() == [2] * 5
    assert np.array_equal(muh.transform("-x", values).values.get(), -host)
    (copy,) = muh.batch_memcpy([values], [cupy.empty_like(values)]).values
    assert np.array_equal(muh.for_each("x += 1", copy).values.get(), host + 1)


@pytest.mark.gpu
def test_run_to_run_gives_the_emulator_and_the_gpu_the_same_bits():
    values = np.random.default_rng(0).normal(size=300_000).astype(np.float32)
    assert muh.reduce(values, backend="gpu").values == muh.reduce(values, check=True).values
