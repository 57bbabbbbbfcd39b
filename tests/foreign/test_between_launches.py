"""Races between pieces of work, each beside its repaired twin, and work that runs side by side."""

from pathlib import Path

import pytest

from tests.foreign import needs_compiler, run_case

pytestmark = needs_compiler
SOURCE = Path(__file__).with_name("between_launches.cu")
QUICK = ("two_streams", "pinned_rewritten", "ping_pong")

# For each case: words of the message, and words of the advice.
RACES = {
    "two_streams": ("fill on stream 1 (one) writes bytes 0 to 127 of a, and add on stream 2 (two) reads", "cudaStreamWaitEvent"),
    "overwritten": ("add on stream 1 (one) reads", "record an event on stream 1 (one) after add"),
    "recorded_too_early": ("the copy on stream 2 (two) reads", "after the fill"),
    "default_stream": ("the copy on the default stream reads", "cudaStreamWaitEvent"),
    "per_thread": ("fill on the default stream of thread 1", "cudaStreamWaitEvent"),
    "pageable": ("from pageable memory to the device returns before it is over", "cudaStreamWaitEvent"),
    "overlapping": ("bytes 124 to 127 of a", "cudaStreamWaitEvent"),
    "strided": ("bytes 80 to 83 of a", "cudaStreamWaitEvent"),
    "constant": ("bytes 0 to 3 of factors", "cudaStreamWaitEvent"),
    "atomic_and_fill": ("count on stream 1 (one) writes", "cudaStreamWaitEvent"),
    "query_ignored": ("the fill on stream 2 (two) writes", "cudaStreamWaitEvent"),
    "pool_early": ("the allocation on stream 1 (one) allocates", "after the allocation"),
    "pool_free": ("the free on stream 1 (one) frees", "before the free"),
    "branches": ("of a graph", "add an edge"),
    "pinned_rewritten": ("reads byte 12 of pinned, and host code writes it", "cudaStreamSynchronize"),
    "managed_read": ("writes byte 124 of managed, and host code reads it", "wait for stream 1 (one)"),
    "managed_atomic": ("byte 0 of total", "wait for the default stream"),
    "host_half": ("byte 256 of managed", "cudaStreamSynchronize"),
    "system_call": ("bytes 60 to 63 of pinned", "cudaStreamSynchronize"),
    "registered": ("writes byte 8000", "cudaStreamSynchronize"),
    "no_fence": ("send on stream 2 (two) writes", "in send, put __threadfence_system()"),
    "flag_ignored": ("send on stream 2 (two) writes", "cudaStreamWaitEvent"),
    "host_ignores_flag": ("host code reads", "cudaStreamSynchronize"),
    "host_function": ("host code reads", "cudaStreamSynchronize"),
    "one_warp_waits": ("one_waits is a dependent launch", "griddepcontrol.wait"),
    "early_store": ("primary on stream 1 (one) reads", "griddepcontrol.wait"),
    "two_ahead": ("primary on stream 1 (one) writes", "griddepcontrol.wait"),
}  # fmt: skip
PRINTED = {
    "ping_pong": str(((1 * 2 + 2) * 2 + 3) * 2),
    "other_thread_helps": "1",
    "told_to_stop": "1",
}


def cases(names):
    return [n if n in QUICK else pytest.param(n, marks=pytest.mark.slow) for n in names]


def run(*args):
    return run_case(SOURCE, *args, timeout=60)


@pytest.mark.parametrize("name", cases(RACES))
def test_a_race_names_its_lines_and_the_wait_that_would_order_them(name):
    (race,) = run(name).findings
    lines = enumerate(SOURCE.read_text().splitlines(), 1)
    marked = {n for n, line in lines if name in line.partition("  // ")[2].split()}
    assert (race.kind, race.severity) == ("race", "error")
    assert marked and marked <= {site.line for site in race.sites}
    message, advice = RACES[name]
    assert message in race.message and advice in race.fix
    repaired = run(name, "fixed")
    assert repaired.returncode == 0 and not repaired.findings


@pytest.mark.parametrize("name", cases(PRINTED))
def test_kernels_and_the_host_can_wait_for_each_other(name):
    program = run(name)
    assert (program.stdout, program.returncode, program.findings) == (PRINTED[name], 0, [])


@pytest.mark.slow
def test_a_flag_that_nobody_raises_is_still_a_deadlock():
    assert [each.kind for each in run("never_helped").errors] == ["deadlock"]


@pytest.mark.slow
def test_two_launches_that_store_the_same_values_get_only_a_warning():
    (race,) = run("same_values").findings
    assert (race.kind, race.severity) == ("race", "warning") and "same values" in race.message
