"""Reduce and scan."""

import math
from typing import Any

import numpy as np

from labkit.core.options import whole_number
from labkit.topics.arrays import array_module, with_stream
from labkit.topics.muh import variants
from labkit.topics.muh.fitting import runnable
from labkit.topics.muh.launches import Output, flat, policy_for, resident_blocks, tiles
from labkit.topics.muh.names import Algorithm, Determinism, Operation
from labkit.topics.muh.problems import inputs_for

WAVES = 4  # of blocks in a reduction, so that a slow SM is not left with a whole share


def reduce(
    values: Any,
    policy: Any = None,
    *,
    operation: str | None = None,
    determinism: str | None = None,
    dtype: Any = None,
    sm_count: int | None = None,
    **options: Any,
) -> Output:
    """The sum, min or max of all of `values`, in `dtype`. With no values, it is the identity.

    `sm_count` sizes the grid as for another GPU.
    """
    xp = array_module(values)
    values = flat(xp, values)
    total = accumulator(values.dtype, dtype, policy)
    asked = _given(operation_t=operation, determinism=determinism)
    policy = policy_for(Algorithm.reduce, policy, **inputs_for(Algorithm.reduce, total), **asked)
    operator = _operation(policy.inputs | asked)
    level = Determinism.checked("determinism", (policy.inputs | asked)["determinism"])
    if sm_count is not None:
        whole_number("sm_count", sm_count, least=1)
    variant = variants.reduce(policy, values.dtype, total, operator, level)
    first, *later = runnable(variant)

    size, options = values.size, with_stream(xp, options)
    blocks = min(tiles(size, policy), WAVES * resident_blocks(first, policy, sm_count))
    method = variants.reduce_method(total, operator, level)
    if method == Determinism.not_guaranteed:
        out = xp.zeros(1, total)
        runs = [first(blocks, (values, size, out), options)]
    elif method == Determinism.run_to_run:
        partials, out = xp.empty(blocks, total), xp.empty(1, total)
        runs = [
            first(blocks, (values, size, partials), options),
            later[0](1, (partials, blocks, out), options),
        ]
    else:
        round_sum, find_ranges, join_ranges = later
        ranges, whole_range = xp.empty((blocks, 2), total), xp.empty(2, total)
        partials, out = xp.empty((blocks, 2), np.uint64), xp.empty(1, total)
        runs = [
            find_ranges(blocks, (values, size, ranges), options),
            join_ranges(1, (ranges, blocks, whole_range), options),
            first(blocks, (values, size, whole_range, partials), options),
            round_sum(1, (partials, blocks, whole_range, out), options),
        ]
    return Output(out[0], tuple(runs), variant)


def scan(
    values: Any,
    policy: Any = None,
    *,
    operation: str | None = None,
    dtype: Any = None,
    **options: Any,
) -> Output:
    """The running sum, min or max of `values`, flattened, in `dtype`. It is inclusive."""
    xp = array_module(values)
    values = flat(xp, values)
    total = accumulator(values.dtype, dtype, policy)
    asked = _given(operation_t=operation)
    inputs = inputs_for(Algorithm.scan, values.dtype) | {"accum_type": total.name}
    policy = policy_for(Algorithm.scan, policy, **inputs, **asked)
    variant = variants.scan(policy, values.dtype, total, _operation(policy.inputs | asked))
    (kernel,) = runnable(variant)

    blocks, out = tiles(values.size, policy), xp.empty(values.size, total)
    posts = xp.zeros((blocks, math.ceil(total.itemsize / 4)), np.uint64)
    run = kernel(blocks, (values, values.size, out, posts), with_stream(xp, options))
    return Output(out, (run,), variant)


def _given(**arguments: Any) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None}


def _operation(inputs: dict[str, Any]) -> Operation:
    operation = Operation.checked("operation", inputs["operation_t"])
    if operation == Operation.other:
        raise ValueError("the kernels have no operation 'other': pass 'plus', 'min' or 'max'")
    return operation


def accumulator(source: np.dtype, dtype: Any, policy: Any) -> np.dtype:
    """By default the values' own type, unless the policy was selected to widen just that type."""
    inputs = getattr(policy, "inputs", {})
    if dtype is None and inputs.get("input_type") == source.name:
        dtype = inputs["accum_type"] if inputs["accum_type"] in np.sctypeDict else None
    total = variants.widened(source) if dtype is None else variants.number_type(dtype)
    if total in variants.HALVES:
        raise TypeError(f"{total} cannot be an accumulator; use float32")
    if not np.can_cast(source, total):
        raise TypeError(f"a dtype of {total} cannot hold every {source}")
    return total
