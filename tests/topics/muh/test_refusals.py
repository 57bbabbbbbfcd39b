"""Calls that are refused before anything is compiled."""

import numpy as np
import pytest

from labkit.topics import muh

ONES = np.ones(8, np.float32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: muh.reduce(["a"]), "the kernels take int8"),
        (
            lambda: muh.reduce(ONES, muh.select("scan", input_type="float32")),
            "reduce was given a policy for scan",
        ),
        (lambda: muh.reduce(ONES, "max"), "policy must come from select"),
        (lambda: muh.reduce(ONES, operation="other"), "no operation 'other'"),
        (lambda: muh.reduce(ONES, dtype="int32"), "int32 cannot hold every float32"),
        (lambda: muh.reduce(ONES, sm_count=0), "sm_count must be at least 1"),
        (
            lambda: muh.reduce(
                ONES,
                muh.select("reduce", accum_t="float32", determinism="not_guaranteed"),
                determinism="run_to_run",
            ),
            "cannot be run_to_run",
        ),
        (lambda: muh.scan(np.broadcast_to(ONES[0], 2**31)), "past the limit"),
        (lambda: muh.topk(ONES, -1), "k must be at least 0"),
        (lambda: muh.transform("x + y", ONES, ONES[:3]), "must have one shape"),
        (lambda: muh.transform("1"), "one to four arrays"),
        (lambda: muh.transform(ONES, "x"), "expression comes first"),
        (lambda: muh.for_each("x = 1", ONES[::2]), "in C order"),
        (lambda: muh.for_each("x = 1", [1.0]), "in place, not a list"),
        (lambda: muh.batch_memcpy([ONES], []), "1 source, but 0 destinations"),
        (lambda: muh.batch_memcpy([ONES], [np.ones(8)]), "32 bytes, but destinations.0. has 64"),
        (lambda: muh.batch_memcpy([ONES[:4]], [ONES[3:7]]), "destinations.0. overlaps sources.0."),
        (lambda: muh.batch_memcpy([np.ones(2)] * 2, [ONES[:4]] * 2), "overlaps destinations"),
        (lambda: muh.batch_memcpy([b"ab"], [ONES]), "must be an array"),
    ],
)
def test_bad_calls_are_refused(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
