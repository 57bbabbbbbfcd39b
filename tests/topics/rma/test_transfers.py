import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from labkit.core.timing import Timing
from labkit.topics import rma
from labkit.topics.rma.rates import Rates
from labkit.topics.rma.transfers import SCOPES
from tests.sweeps import sweep


@pytest.mark.parametrize("name", sweep(rma.TESTS | rma.MORE_TESTS, quick=rma.MORE_TESTS))
def test_it_passes(heap, name):
    verdict = rma.run_test(heap, name)
    assert verdict.passed and not verdict.run.findings, verdict
    assert ("emulator" in repr(verdict)) == heap.emulated == verdict.run.device.emulated


def test_the_tests_are_those_of_the_original(shared):
    text = (shared / "originals/tile_rma_tester.cpp").read_text()
    assert set(re.findall(r"Tile(\w+)TestType", text)) == set(rma.TESTS)


@pytest.mark.parametrize(
    ("name", "tiles", "failed", "first"),
    [
        ("PutRowMajor", 1, [], None),
        ("PutRowMajor", 2, [1], [1, 32, 0]),
        ("PutRowMajor", 4, [2, 3], None),
        ("PutRowMajor", 64, list(range(32, 64)), None),
        ("PutArbitrary", 2, [1], [1, 0, 0]),
        ("PutArbitrary", 4, [1, 2, 3], None),
        ("PutColumnMajor", 4, [], None),
    ],
)
def test_the_originals_slot_fault_is_caught(heap, name, tiles, failed, first):
    def spaced_4096_apart(*arrays):
        views = (each.strided(each.shape, (4096, *each.strides[1:])) for each in arrays)
        return rma.put(*views, pe=1)

    verdict = rma.run_test(heap, name, tiles=tiles, transfer=spaced_4096_apart)
    assert verdict.failed_tiles == failed
    # The original first notices the element after this one, whose pattern happens to be 0.
    assert first is None or np.argwhere(verdict.missing)[0].tolist() == first


def into_the_gaps(to, source):
    return rma.put(*(each.strided((2, 64, 65), each.strides) for each in (to, source)), pe=1)


def into_the_guard(to, source):
    rma.put(to.strided(1, 1, 2 * 8192), source[0, 0, :1], pe=1)
    return rma.put(to, source, pe=1)


@pytest.mark.parametrize(
    ("name", "transfer", "missing", "wrong", "strays"),
    [
        ("PutRowMajor", lambda to, source: rma.put(to[::-1], source, pe=1), 0, 8192, 0),
        ("GetRowMajor", lambda to, source: rma.get(to, source, pe=0), 0, 8192, 0),
        ("PutRowMajor", lambda to, source: rma.put(to, source, pe=2), 8192, 0, 8192),
        ("PutRowMajor", lambda to, source: rma.put(to, source, (0, 1), pe=1), 128, 0, 0),
        ("PutRowMajor", into_the_gaps, 0, 0, 128),
        ("PutRowMajor", into_the_guard, 0, 0, 1),
    ],
)
def test_the_check_can_fail(heap, name, transfer, missing, wrong, strays):
    verdict = rma.run_test(heap, name, tiles=2, transfer=transfer)
    assert (verdict.missing.sum(), verdict.wrong.sum(), verdict.strays) == (missing, wrong, strays)
    assert not verdict.passed and "FAILED" in repr(verdict)


@st.composite
def view_of(draw, shape):
    """A function that cuts `shape` from a NumPy or symmetric array, and that array's shape."""
    whole, key = [], []
    for size in shape:
        first, step = draw(st.sampled_from([0, 0, 1, 2, 5])), draw(st.sampled_from([1, 1, 1, 2, 3]))
        length = first + size * step
        whole.append(length + -length % draw(st.sampled_from([1, 2, 16])))
        key.append(slice(first, length, step))
    flips = tuple(slice(None, None, draw(st.sampled_from([1, 1, 1, -1]))) for _ in shape)
    if draw(st.sampled_from([False, False, True])):
        return (lambda array: array.T[tuple(key)][flips]), whole[::-1]
    return (lambda array: array[tuple(key)][flips]), whole


@pytest.mark.parametrize(
    ("dtype", "dimensions", "operation"),
    sweep(
        [("u1", 2, "put"), ("u2", 1, "get"), ("u4", 2, "get"), ("u8", 2, "put"), ("c16", 1, "put")],
        quick=[("u4", 2, "get")],
    ),
)
@settings(max_examples=60)
@given(data=st.data())
def test_any_transfer_equals_numpys_strided_assignment(heap, dtype, dimensions, operation, data):
    sizes = [data.draw(st.integers(1, most)) for most in (9, 70)[-dimensions:]]
    shape = [data.draw(st.integers(1, 3)), *sizes]
    start = [data.draw(st.integers(0, size // 2)) for size in sizes]
    boundary = [
        size - data.draw(st.integers(0, size - low)) // 2
        for low, size in zip(start, sizes, strict=True)
    ]
    (cut_to, to_shape), (cut_source, source_shape) = (
        data.draw(view_of(shape)),
        data.draw(view_of(shape)),
    )
    scope, by, pe = (data.draw(st.sampled_from(each)) for each in (SCOPES, range(3), range(3)))
    threads = data.draw(st.sampled_from([32, 96] + [1, 45] * (scope != "warp")))

    to, source = heap.allocate(to_shape, dtype), heap.allocate(source_shape, dtype)
    giver, taker = (by, pe) if operation == "put" else (pe, by)
    rng = np.random.default_rng(0)
    values = rng.integers(1, 255, source_shape).astype(dtype)
    source.write(giver, values)
    expected = np.zeros((3, *to_shape), dtype)
    box = (slice(None), *map(slice, start, boundary))
    cut_to(expected[taker])[box] = cut_source(values)[box]

    move = getattr(rma, operation)
    move(
        cut_to(to), cut_source(source), start, boundary, pe=pe, by=by, scope=scope, threads=threads
    )
    assert np.array_equal([to.read(each) for each in range(3)], expected)
    heap.free(to, source)


def test_a_source_can_be_broadcast_and_an_empty_box_moves_nothing(heap):
    to, row = heap.allocate((3, 4)), heap.allocate(4)
    row.write(0, [1, 2, 3, 4])
    rma.put(to, row.strided((3, 4), (0, 1)), (1, 2), (1, 4), pe=1)
    rma.put(to[:0], to[:0], pe=1)
    assert not to.read(1).any()
    rma.put(to, row.strided((3, 4), (0, 1)), pe=1)
    assert to.read(1).tolist() == [[1, 2, 3, 4]] * 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a, b: rma.put(a, b, pe=3), "PE of these 3 must be at most 2"),
        (lambda a, b: rma.get(a, b, pe=-1), "must be at least 0"),
        (lambda a, b: rma.put(a, b, pe=1, by=7), "must be at most 2"),
        (lambda a, b: rma.put(a, b, (3, 0), (2, 4), pe=1), "inverted"),
        (lambda a, b: rma.put(a, b, (0, 0), (5, 4), pe=1), "outside the destination's shape"),
        (lambda a, b: rma.put(a, b, (-1, 0), pe=1), "start must be at least 0"),
        (lambda a, b: rma.put(a, b, (0, 0), (1,), pe=1), "differ in length"),
        (lambda a, b: rma.put(a, b, (0, 0, 0), pe=1), "1 or 2 dimensions"),
        (lambda a, b: rma.put(a, b[:2], pe=1), "give a boundary"),
        (lambda a, b: rma.put(a, b[:2], 0, pe=1), "2 tiles, but the destination has 4"),
        (
            lambda a, b: rma.put(a.strided((4, 4), (9, 1)), b, pe=1),
            "outside the 16 that were allocated",
        ),
        (lambda a, b: rma.put(a.strided((4, 4), (2, 1)), b, pe=1), "share an address"),
        (lambda a, b: rma.put(a[1:], a[:3], pe=0), "overlap"),
        (lambda a, b: rma.put(a, np.zeros((4, 4), "f4"), pe=1), "on the symmetric heap"),
        (lambda a, b: rma.put(a, a.heap.allocate((4, 4), "i4"), pe=1), "source holds int32"),
        (lambda a, b: rma.put(a, b, pe=1, scope="wave"), "scope must be one of"),
        (lambda a, b: rma.put(a, b, pe=1, scope="warp", threads=40), "whole warps"),
    ],
)
def test_a_bad_transfer_is_refused_and_the_heap_survives(heap, call, message):
    a, b = heap.allocate((4, 4)), heap.allocate((4, 4))
    b.write(0, 1)
    with pytest.raises((TypeError, ValueError), match=message):
        call(a, b)
    assert not any(a.read(pe).any() for pe in range(3))


@pytest.mark.parametrize(
    ("source", "to", "bytes_each"),
    [((16, 1), (24, 1), 16), ((18, 1), (16, 1), 8), ((16, 1), (17, 1), 4), ((1, 8), (1, 8), 16)],
)
def test_adjacent_threads_move_adjacent_vectors_of_the_widest_size(source, to, bytes_each):
    moves = rma.trace_put(source, to, scope="block")
    in_order = moves.thread[np.argsort(moves.to)]
    assert in_order.tolist() == (np.arange(128) // (bytes_each // 4) % 64).tolist()
    assert moves.requests == 512 // (32 * bytes_each)


@pytest.mark.parametrize("scope", SCOPES)
def test_the_bytes_that_are_counted_are_the_bytes_that_move(scope):
    case = rma.Case("put", scope, (9, 1), (1, 7), (5, 6), start=(1, 0), tiles=3)
    with rma.Heap(backend="emulator") as heap, case.placed(heap) as (_, transfer):
        stores = heap.launch(0, *transfer.launch(rounds=2), trace=True).trace.where(access="store")
    rates = Rates.of(Timing((0.5,), "a test", "host"), case, rounds=2)
    assert rates.bandwidth * 0.5 == stores.size.sum() == 2 * 3 * 24 * 4
    assert (rates.latency, rates.message_rate) == (0.25, 12)


def test_only_a_gpu_is_timed(heap):
    if heap.emulated:
        with pytest.raises(RuntimeError, match="does not model time"):
            rma.time_transfer(heap, "GetRagged")
    else:
        assert rma.time_transfer(heap, "GetRagged", rounds=2).tile_bytes == 35 * 61 * 4


def test_the_table_says_when_torch_is_missing():
    measured = rma.speed.recorded()
    for layout in measured["layouts"].values():
        layout["torch"] = None
    assert "torch is not installed" in rma.speed.table(measured)
    assert len(rma.plot_bandwidth(measured).axes[0].containers) == 3
