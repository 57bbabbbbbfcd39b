"""Many small programs with streams and graphs. Their labels are model-labelled from CUDA's rules."""

import re
from pathlib import Path

import pytest

from tests.foreign import needs_compiler, run_case

pytestmark = [needs_compiler, pytest.mark.slow]
SOURCE = Path(__file__).with_name("siblings.cu")
CASES = {
    found[2]: (number, found[1])
    for number, line in enumerate(SOURCE.read_text().splitlines(), 1)
    if (found := re.match(r"(RIGHT|DOUBTFUL|WRONG)\((\w+)", line))
}


@pytest.fixture(scope="module")
def program():
    return run_case(SOURCE, options="-lcuda -w", devices=2, timeout=600)


def test_each_case_gets_its_verdict(program):
    verdicts = dict.fromkeys((number for number, _ in CASES.values()), "RIGHT")
    for finding in sorted(program.findings, key=lambda each: each.severity == "error"):
        if "leaks" not in finding.message:
            (number,) = verdicts.keys() & {site.line for site in finding.sites}
            verdicts[number] = "WRONG" if finding.severity == "error" else "DOUBTFUL"
    found = {name: verdicts[number] for name, (number, _) in CASES.items()}
    assert found == {name: label for name, (_, label) in CASES.items()}


def test_each_case_ends_with_the_values_that_it_expects(program):
    assert program.stdout.splitlines() == [f"== {name}" for name in CASES]
