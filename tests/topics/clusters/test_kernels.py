"""The three kernels against NumPy, and what the emulator says of each with a line taken out."""

import ml_dtypes
import numpy as np
import pytest

import labkit
from labkit.topics import clusters
from tests.sweeps import sweep


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32).astype(np.float64)


def integers(*shape):
    return np.random.default_rng(shape).integers(-8, 9, shape)


@pytest.mark.parametrize("size", [1, 2, 3, 8])
def test_each_block_gets_the_next_row_of_its_cluster(backend, size):
    values = normal(2, size, 32)
    result = clusters.pass_round(values.reshape(-1, 32), size, backend=backend)
    assert (result.values == np.roll(values, -1, axis=1).reshape(-1, 32)).all()
    assert not result.run.findings


@pytest.mark.parametrize(
    ("size", "multicast"),
    sweep([(1, True), (2, True), (8, True), (4, False)], quick=[(2, True), (4, False)]),
)
@pytest.mark.parametrize("keys", [1, 700])  # slices wholly past the end; three turns of the ring
def test_the_sums_are_numpys(backend, size, multicast, keys):
    q, k = normal(2, 8, 32), normal(2, keys, 32)
    seed = {"seed": size} if backend == "emulator" else {}
    result = clusters.softmax_sums(q, k, size, multicast, backend=backend, **seed)
    np.testing.assert_allclose(result.values, np.exp(q @ k.mT / 32**0.5).sum(-1), rtol=1e-5)
    assert not result.run.findings


@pytest.mark.parametrize("size", [1, 2, 4, 8])
def test_multicast_reads_each_key_once_for_a_cluster(size):
    q, k = normal(1, 8, 32), normal(1, 256, 32)
    alone, together = (clusters.softmax_sums(q, k, size, on, trace=True).run for on in (0, 1))
    assert clusters.bytes_read(alone) == 8 * 256 * 32 * 4
    assert clusters.bytes_read(together) == 8 // size * 256 * 32 * 4
    for copy in clusters.copies(together):
        first = copy.issuer // size * size
        assert sorted(copy.receivers) == list(range(first, first + size))
        assert copy.source.start % 16384 == copy.issuer % size * 16384 // size


@pytest.mark.parametrize("m", [128, 256])
@pytest.mark.parametrize("n", [64, 128, 256])
def test_a_pair_multiplies_whole_numbers_exactly(m, n):
    q, k = integers(m + 3, 64), integers(n + 5, 64)  # four tiles, three of them nearly empty
    result = clusters.pair_scores(q, k, m, n, seed=m + n)
    assert (result.values == q @ k.T).all() and not result.run.findings


def test_a_pair_rounds_its_operands_to_bf16():
    q, k = normal(70, 64), normal(9, 64)
    a, b = (x.astype(np.float32).astype(ml_dtypes.bfloat16).astype(np.float64) for x in (q, k))
    np.testing.assert_allclose(clusters.pair_scores(q, k).values, a @ b.T, atol=2e-5)


CALLS = {
    "round": (clusters.pass_round, normal(4, 32), 4),
    "sums": (clusters.softmax_sums, normal(1, 4, 32), normal(1, 384, 32), 4),
    "pair": (clusters.pair_scores, normal(256, 64), normal(128, 64)),
}


@pytest.mark.parametrize(
    ("call", "old", "new", "kinds"),
    [
        ("round", "cluster::sync();  // every", "__syncthreads();  //", {"lifetime", "race"}),
        ("round", "cluster::sync();  // nobody", "//", {"lifetime"}),
        ("sums", "empty[stage].wait(parity);", ";", {"race"}),
        ("sums", "(1 << size) - 1", "(1 << size) - 2", {"deadlock"}),
        ("pair", "address_in(leader,", "address_in(rank,", {"deadlock"}),
        ("pair", "0b11", "0b01", {"deadlock"}),
    ],
)
@pytest.mark.parametrize("seed", [0, 1, 2])
def test_a_mistake_is_found_under_any_schedule(call, old, new, kinds, seed):
    function, *arguments = CALLS[call]
    with pytest.raises(labkit.KernelError) as caught:
        function(*arguments, edits={old: new}, check=True, seed=seed)
    assert caught.value.findings[0].kind in kinds


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_a_leader_that_waits_only_for_its_own_half_races_with_the_other(seed):
    edits = {"address_in(leader,": "address_in(rank,", "(m + n) *": "(m + n) / 2 *"}
    with pytest.raises(labkit.KernelError, match=r"\[race\]"):
        clusters.pair_scores(*CALLS["pair"][1:], edits=edits, seed=seed)


@pytest.mark.parametrize(
    ("function", "arguments", "words"),
    [
        (clusters.pass_round, (np.ones((4, 31)), 2), r"\[blocks, 32\]"),
        (clusters.pass_round, (np.ones((3, 32)), 2), "cluster"),
        (clusters.softmax_sums, (np.ones((4, 32)), np.ones((4, 32)), 2), r"\[heads, rows, 32\]"),
        (clusters.softmax_sums, (np.ones((2, 4, 32)), np.ones((1, 4, 32)), 2), "heads"),
        (clusters.softmax_sums, (np.ones((1, 3, 32)), np.ones((1, 4, 32)), 3), "1, 2, 4, 8, not 3"),
        (clusters.softmax_sums, (np.ones((1, 3, 32)), np.ones((1, 4, 32)), 2), "cluster"),
        (clusters.pair_scores, (np.ones((0, 64)), np.ones((4, 64))), "not empty"),
        (clusters.pair_scores, (np.ones((4, 64)), np.ones((4, 64)), 64), "128, 256, not 64"),
    ],
)
def test_bad_arguments_are_refused(function, arguments, words):
    with pytest.raises(ValueError, match=words):
        function(*arguments)
