"""Transform and for_each, whose work is a line of C++."""

from typing import Any

from labkit.core.buffers import ArrayInfo, is_array
from labkit.topics.arrays import array_module, with_stream
from labkit.topics.muh import variants
from labkit.topics.muh.fitting import runnable
from labkit.topics.muh.launches import Output, flat, policy_for, tiles
from labkit.topics.muh.names import Algorithm


def transform(
    expression: str, *inputs: Any, policy: Any = None, dtype: Any = None, **options: Any
) -> Output:
    """A C++ expression in `x`, `y`, `z` and `w`, for each element of up to four arrays.

    The result has `dtype`, by default the inputs' common type.
    """
    _check_text("expression", expression)
    if not 1 <= len(inputs) <= len(variants.INPUT_NAMES):
        raise TypeError(f"transform takes one to four arrays, not {len(inputs)}")
    xp = array_module(*inputs)
    shapes = [xp.asarray(each).shape for each in inputs]
    arrays = [flat(xp, each) for each in inputs]
    if len(set(shapes)) > 1:
        raise ValueError(f"the inputs must have one shape, not {' and '.join(map(str, shapes))}")
    types, sizes = [each.dtype for each in arrays], [each.itemsize for each in arrays]
    out = xp.empty(shapes[0], variants.number_type(dtype or xp.result_type(*types)))
    problem = {"min_elem_size": min(sizes), "max_elem_size": max(sizes), "num_inputs": len(sizes)}
    policy = policy_for(Algorithm.transform, policy, **problem)
    variant = variants.transform(policy, expression, out.dtype, *types)
    (kernel,) = runnable(variant)
    run = kernel(tiles(out.size, policy), (out.size, out, *arrays), with_stream(xp, options))
    return Output(out, (run,), variant)


def for_each(statement: str, values: Any, policy: Any = None, **options: Any) -> Output:
    """A C++ statement for each element `x`, which it may change in place, at flat index `i`."""
    _check_text("statement", statement)
    if not is_array(values):
        raise TypeError(f"for_each changes an array in place, not a {type(values).__name__}")
    info = ArrayInfo.of(values)
    if info.order != "C" or not info.writable:
        raise ValueError("for_each works in place, so the array must be writable and in C order")
    xp = array_module(values)
    array = xp.asarray(values)
    policy = policy_for(Algorithm.for_each, policy)
    variant = variants.for_each(policy, statement, variants.number_type(array.dtype))
    (kernel,) = runnable(variant)
    run = kernel(tiles(array.size, policy), (array.size, array), with_stream(xp, options))
    return Output(values, (run,), variant)


def _check_text(name: str, text: Any) -> None:
    if not isinstance(text, str):
        raise TypeError(f"the {name} comes first, as C++ text, not as a {type(text).__name__}")
