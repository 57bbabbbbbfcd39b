"""Rounding against exact rational arithmetic."""

from fractions import Fraction

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from labkit.emulator.isa.exact import fused_multiply_add
from labkit.hardware.numbers import F32, F64


def fma(a, b, c, to, mode):
    with np.errstate(all="ignore"):
        return fused_multiply_add(*np.array([[a], [b], [c]], to.dtype), to, mode)[0]


def exactly(*values):
    return (Fraction(float(value)) for value in values)


@settings(max_examples=300)
@given(
    st.sampled_from([F32, F64]), st.sampled_from(["rn", "rz", "rm", "rp"]), st.booleans(), st.data()
)
def test_fma_rounds_once(to, mode, cancels, data):
    numbers = st.floats(-(2.0**60), 2.0**60, width=8 * to.dtype.itemsize)
    a, b, c = (to.dtype.type(data.draw(numbers)) for _ in range(3))
    c = -a * b if cancels else c
    result = fma(a, b, c, to, mode)
    x, y, z, got = exactly(a, b, c, result)
    below, above = exactly(*(np.nextafter(result, to.dtype.type(way)) for way in (-np.inf, np.inf)))
    true = x * y + z
    if mode == "rn":
        assert (below + got) / 2 <= true <= (got + above) / 2
    elif mode == "rm" or (mode == "rz" and true >= 0):
        assert got <= true < above
    else:
        assert below < true <= got


def test_a_sum_that_rounding_twice_would_get_wrong():
    # (1 + 2**-12)**2 is exactly half way between two floats, and the tiny addend tips it upward.
    factor = 1 + 2.0**-12
    assert fma(factor, factor, 2.0**-100, F32, "rn") == 1 + 2.0**-11 + 2.0**-23
