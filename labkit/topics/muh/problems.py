"""What each selector is asked: its inputs, checked and with the omitted ones filled in."""

import inspect
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from labkit.core.options import whole_number
from labkit.support.words import counted
from labkit.topics.muh.names import Algorithm, Determinism, Operation, Type

Inputs = dict[str, Any]
MAX_SIZE = 4096  # bytes of one element
MAX_INPUTS = 64


def inputs_of(algorithm: Algorithm, given: Inputs) -> Inputs:
    complete = _COMPLETE[algorithm]
    names = inspect.signature(complete).parameters
    if unknown := [name for name in given if name not in names]:
        takes = ", ".join(names) or "none"
        raise TypeError(f"{algorithm} has no input {unknown[0]!r}; its inputs are: {takes}")
    for name, parameter in names.items():
        if parameter.default is parameter.empty and name not in given:
            raise TypeError(f"{algorithm} needs the input {name}")
    return complete(**given)


def inputs_for(algorithm: Algorithm, dtype: Any) -> Inputs:
    """The inputs that describe an array of `dtype`."""
    dtype = np.dtype(dtype)
    kind, size = dtype.name if dtype.name in list(Type) else Type.other, dtype.itemsize
    by_algorithm: dict[str, Inputs] = {
        "reduce": {"accum_t": kind, "accum_size": size},
        "scan": {"input_type": kind, "input_value_size": size},
        "topk": {"key_size": size},
        "transform": {"min_elem_size": size},
    }
    return by_algorithm.get(algorithm, {})


def size_of(kind: Type) -> int | None:
    bits = re.search(r"\d+", kind)
    return int(bits[0]) // 8 if bits else 1 if kind == Type.boolean else None


def _size(name: str, size: Any) -> int:
    return whole_number(name, size, least=1, most=MAX_SIZE)


def _typed(type_name: str, kind: Any, size_name: str, size: Any) -> Inputs:
    kind = Type.checked(type_name, kind)
    own = size_of(kind)
    if size is None and own is None:
        raise TypeError(f"{type_name}='other' needs {size_name}")
    size = _size(size_name, own if size is None else size)
    if own and own != size:
        raise ValueError(f"{size_name} is {size}, but {kind} has {counted(own, 'byte')}")
    return {type_name: kind, size_name: size}


def _operation_and_offset(operation_t: Any, offset_size: Any) -> Inputs:
    if whole_number("offset_size", offset_size) not in (4, 8):
        raise ValueError(f"offset_size must be 4 or 8 bytes, not {offset_size}")
    operation = Operation.checked("operation_t", operation_t)
    return {"operation_t": operation, "offset_size": int(offset_size)}


def flags(**values: Any) -> Inputs:
    for name, value in values.items():
        if not isinstance(value, bool | np.bool_):
            raise TypeError(f"{name} must be True or False, not {value!r}")
    return {name: bool(value) for name, value in values.items()}


def _reduce(
    accum_t: Any,
    operation_t: Any = "plus",
    offset_size: Any = 4,
    accum_size: Any = None,
    determinism: Any = "run_to_run",
) -> Inputs:
    return (
        _typed("accum_t", accum_t, "accum_size", accum_size)
        | _operation_and_offset(operation_t, offset_size)
        | {"determinism": Determinism.checked("determinism", determinism)}
    )


def _scan(
    input_type: Any,
    input_value_size: Any = None,
    accum_type: Any = None,
    accum_size: Any = None,
    operation_t: Any = "plus",
    offset_size: Any = 4,
    is_primitive_accum: Any = None,
) -> Inputs:
    inputs = _typed("input_type", input_type, "input_value_size", input_value_size)
    accum_type = input_type if accum_type is None else accum_type
    if accum_size is None and accum_type == input_type:
        accum_size = inputs["input_value_size"]
    inputs |= _typed("accum_type", accum_type, "accum_size", accum_size)
    primitive = accum_type != Type.other if is_primitive_accum is None else is_primitive_accum
    return (
        inputs
        | _operation_and_offset(operation_t, offset_size)
        | flags(is_primitive_accum=primitive)
    )


def _transform(
    min_elem_size: Any,
    max_elem_size: Any = None,
    num_inputs: Any = 1,
    all_contiguous: Any = True,
    all_trivially_relocatable: Any = True,
    requires_stable_address: Any = False,
) -> Inputs:
    least = _size("min_elem_size", min_elem_size)
    most = least if max_elem_size is None else _size("max_elem_size", max_elem_size)
    if most < least:
        raise ValueError(f"max_elem_size is {most}, which is less than min_elem_size, {least}")
    return {
        "min_elem_size": least,
        "max_elem_size": most,
        "num_inputs": whole_number("num_inputs", num_inputs, most=MAX_INPUTS),
    } | flags(
        all_contiguous=all_contiguous,
        all_trivially_relocatable=all_trivially_relocatable,
        requires_stable_address=requires_stable_address,
    )


_COMPLETE: dict[str, Callable[..., Inputs]] = {
    "reduce": _reduce,
    "topk": lambda key_size: {"key_size": _size("key_size", key_size)},
    "scan": _scan,
    "batch_memcpy": lambda: {},
    "transform": _transform,
    "for_each": lambda: {},
}
