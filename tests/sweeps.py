"""For a test that makes one claim of many slow cases, such as every form of a kernel."""

import pytest


def sweep(cases, quick):
    """`./lab test` takes the `quick` ones, and `./lab test --all` takes every case.

    Not for cases that each check something of their own, such as a list of mistakes.
    """
    cases = list(cases)
    assert quick and all(each in cases for each in quick)
    return [
        pytest.param(
            *(case if isinstance(case, tuple) else [case]),
            marks=() if case in quick else pytest.mark.slow,
        )
        for case in cases
    ]
