"""The emulator against the H100: always its recording, and the card itself where there is one."""

import re

import numpy as np
import pytest

from tests.conformance import coverage, inputs, scalar
from tests.conformance.cases import CASES, random_programs, scalar_family
from tests.conformance.recording import recorded

# The PTX ISA's largest errors, as (relative, absolute). One unit in the last place is at most 2**-23.
ISA_BOUNDS = {
    r"(rcp|sqrt)\..*f32": (2**-23, 0),
    r"rsqrt\..*f32": (2**-22.9, 0),
    r"(ex2|div)\..*f32": (2 * 2**-23, 0),
    r"lg2\..*f32": (2**-22, 2**-22),
    r"(sin|cos)\..*f32": (0, 2**-20.5),
    r"tanh\..*f32": (2**-11, 0),
    r"tanh\..*\.f16": (0, 2**-10.987),
    r"tanh\..*bf16": (0, 2**-8),
    r"ex2\..*\.f16": (2**-9.9, 0),
    r"ex2\..*bf16": (2**-7, 0),
}
# The CUDA Programming Guide's largest errors in units in the last place, in the kernel's order.
LIBRARY_ULPS = [
    *(ulps * 2.0**-23 for ulps in (2, 2, 4, 2, 3, 2, 1)),
    *(n * 2.0**-52 for n in (1, 2, 2, 1)),
]


def assert_within_isa_bound(form, emulated, hardware):
    """The emulator rounds the true value, so it adds half a unit in the last place to the bound."""
    ((relative, absolute),) = [
        b for pattern, b in ISA_BOUNDS.items() if re.fullmatch(pattern, form)
    ]
    dtype = inputs.FLOAT_DTYPES[form.rpartition(".")[2]]
    with np.errstate(all="ignore"):
        ours, theirs = (bits.view(dtype).astype(np.float64) for bits in (emulated, hardware))
        spacing = np.abs(np.spacing(emulated.view(dtype)).astype(np.float64))
        # A subnormal has less precision than a relative bound assumes.
        is_subnormal = np.abs(ours) < inputs.smallest_normal(dtype)
        allowed = np.maximum(relative * np.abs(ours), absolute) + spacing * np.where(
            is_subnormal, 1, 0.5
        )
        agrees = (emulated == hardware) | (np.abs(ours - theirs) <= allowed)
    assert agrees.all(), (form, ours[~agrees][:4], theirs[~agrees][:4])


def assert_agree(case, emulated, hardware):
    assert emulated.keys() == hardware.keys()
    for name, ours in emulated.items():
        theirs = hardware[name]
        assert ours.shape == theirs.shape
        if case == "approximate":
            assert_within_isa_bound(name, ours, theirs)
        elif case == "approximate_functions":  # each side is within the bound of the true value
            for ulps, a, b in zip(LIBRARY_ULPS, ours.view("f8"), theirs.view("f8"), strict=True):
                np.testing.assert_allclose(a, b, rtol=2 * ulps, atol=0)
        else:
            differs = ours != theirs
            where = np.argwhere(differs)[:4].tolist()
            assert not where, (
                f"{name} at {where}: {ours[differs][:4]} on the H100 is {theirs[differs][:4]}"
            )


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("case", CASES)
def test_the_emulator_gives_what_the_h100_gave(case, seed):
    outcome, (results, input_digest) = CASES[case](check=True, seed=seed), recorded(case)
    assert outcome.input_digest == input_digest, "the case has changed since it was recorded"
    assert_agree(case, outcome.results, results)
    expected_findings = ["divergence"] if case == "early_exit" else []
    assert [finding.kind for finding in outcome.run.findings] == expected_findings


@pytest.mark.gpu
@pytest.mark.parametrize("case", CASES)
def test_the_gpu_gives_what_was_recorded(case):
    np.testing.assert_equal(CASES[case](backend="gpu").results, recorded(case)[0])


@pytest.mark.gpu
@pytest.mark.parametrize("family", scalar.FAMILIES)
def test_the_emulator_agrees_on_more_operands_than_are_recorded(family):
    emulated, hardware = (scalar_family(family, 16384, backend=b) for b in ("emulator", "gpu"))
    assert_agree(family, emulated.results, hardware.results)


@pytest.mark.gpu
@pytest.mark.parametrize("first", range(100, 200, 20))
def test_the_emulator_agrees_on_more_random_programs(first):
    seeds = range(first, first + 20)
    emulated, hardware = (random_programs(seeds, backend=b) for b in ("emulator", "gpu"))
    assert_agree("random_programs", emulated.results, hardware.results)


def test_the_table_of_instructions_is_current():
    assert coverage.PAGE.read_text(encoding="utf-8") == coverage.page()
