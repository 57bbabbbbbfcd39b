"""Two emulated cards. The expected results are those that CUDA's manuals give."""

from pathlib import Path

import pytest

import labkit
from tests.foreign import line_marked, needs_compiler, run_case

SOURCE = Path(__file__).with_name("several_cards.cu")


def errors_of(case):
    program = run_case(SOURCE, case, devices=2)
    assert program.stdout == f"== {case}\n"  # it prints each expectation that fails
    return program.errors


@needs_compiler
@pytest.mark.slow
@pytest.mark.parametrize(
    "case", "threads variables attributes handles peer_access peer_copy reset pool".split()
)
def test_a_right_program_runs(case):
    assert not errors_of(case)


@needs_compiler
@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "kind"),
    [
        ("no_peer_access", "out-of-bounds"),
        ("one_way", "out-of-bounds"),
        ("pool_without_access", "out-of-bounds"),
        ("waits_for_wrong_device", "race"),
    ],
)
def test_a_mistake_is_found_at_its_line(case, kind):
    (error,) = errors_of(case)
    assert (error.kind, error.sites[0].line) == (kind, line_marked(SOURCE, case))


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"devices": 0}, "at least 1"),
        ({"devices": 1000}, "at most 16"),
        ({"devices": 2, "backend": "gpu"}, "emulated cards"),
    ],
)
def test_an_impossible_number_of_cards_is_refused(options, said):
    with pytest.raises(ValueError, match=said):
        labkit.run_program(SOURCE, **options)
