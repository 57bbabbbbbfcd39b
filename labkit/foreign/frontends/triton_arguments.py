"""A Triton launch's arguments, laid out as the parameters that its compiled kernel takes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from labkit.hardware.descriptors import SWIZZLES
from labkit.hardware.tensor_maps import TYPE_CODES, Corners, TensorLayout

_TYPES: dict[str, Any] = {"i1": np.bool_, "u1": np.bool_, "bf16": ml_dtypes.bfloat16}
_TYPES |= {f"{kind}{bits}": f"{kind}{bits // 8}" for kind in "iu" for bits in (8, 16, 32, 64)}
_TYPES |= {f"fp{bits}": f"f{bits // 8}" for bits in (16, 32, 64)}


@dataclass(frozen=True)
class ArrayPointer:
    array: Any
    dtype: np.dtype


@dataclass(frozen=True)
class ArrayMap:
    array: Any
    layout: TensorLayout


@dataclass(frozen=True)
class Scratch:
    """Memory that the launcher has to supply."""

    size: int
    alignment: int


Parameter = tuple[str, bytes | ArrayPointer | ArrayMap | Scratch]


def is_descriptor(value: object) -> bool:
    return hasattr(value, "block_shape") and hasattr(value, "base")


def arrays_among(values: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """Each has the name of the argument that it is, or that it is part of."""
    for name, value in values:
        if isinstance(value, tuple):
            yield from arrays_among((f"{name}[{n}]", item) for n, item in enumerate(value))
        elif is_descriptor(value):
            yield name, value.base
        elif hasattr(value, "data_ptr"):
            yield name, value


def parameters(
    signature: dict[Any, Any], metadata: Any, args: Sequence[Any], blocks: int
) -> list[Parameter]:
    if len(args) != len(signature):
        raise TypeError(f"{metadata.name} takes {len(signature)} arguments, not {len(args)}")
    maps = iter(getattr(metadata, "tensordesc_meta", None) or ())
    flat: list[Parameter] = []
    for (key, kind), value in zip(signature.items(), args, strict=True):
        name = key if isinstance(key, str) else f"argument {key}"  # of a kernel that is only IR
        flat += _flattened(name, kind, value, maps)
    # Triton's own two: where a kernel builds its tensor maps, and where a profiler writes.
    for name in ("global_scratch", "profile_scratch"):
        size, alignment = getattr(metadata, f"{name}_size"), getattr(metadata, f"{name}_align")
        flat.append((name, Scratch(blocks * size, alignment) if size else bytes(8)))
    return flat


def _flattened(name: str, kind: Any, value: Any, maps: Iterator[Any]) -> Iterator[Parameter]:
    if isinstance(kind, tuple):
        for position, (each, item) in enumerate(zip(kind, value, strict=True)):
            yield from _flattened(f"{name}[{position}]", each, item, maps)
    elif kind.startswith("tensordesc"):
        yield from _descriptor(name, value, next(maps, None))
    elif kind.startswith("*"):
        # A k marks a pointer to constants. NumPy lacks the 8-bit floats under Triton's names.
        yield name, ArrayPointer(value, np.dtype(_TYPES.get(kind.lstrip("*k"), np.uint8)))
    elif kind == "bf16":  # Triton's launcher drops the low bits, and does not round
        yield name, np.float32(value).tobytes()[2:]
    elif kind != "constexpr":
        yield name, np.array(value).astype(_TYPES["fp32" if kind == "f32" else kind]).tobytes()


def _descriptor(name: str, descriptor: Any, about: dict[str, Any] | None) -> Iterator[Parameter]:
    def numbers(dtype: Any, *values: int) -> list[Parameter]:
        return [(name, dtype(each).tobytes()) for each in values]

    array, shape, strides = descriptor.base, descriptor.shape, descriptor.strides
    if about:
        yield name, ArrayMap(array, _layout(descriptor, about))
    else:  # with no TMA, Triton does its work with ordinary loads
        yield name, ArrayPointer(array, np.dtype(np.uint8))
        yield from numbers(np.int64, *shape, *strides)
        yield from numbers(np.uint8, descriptor.padding == "nan")
        if hasattr(descriptor, "round_f32_to_tf32"):  # from Triton 3.7 on
            yield from numbers(np.uint8, descriptor.round_f32_to_tf32)
    yield from numbers(np.int32, *shape)
    yield from numbers(np.int64, *strides)


def _layout(descriptor: Any, about: dict[str, Any]) -> TensorLayout:
    def innermost_first(numbers: Any) -> tuple[int, ...]:
        return tuple(map(int, reversed(numbers or ())))

    width, *sizes = innermost_first(descriptor.shape)
    strides = [about["elem_size"] * each for each in innermost_first(descriptor.strides)[1:]]
    steps, corners = innermost_first(getattr(descriptor, "element_strides", None)), None
    if about.get("is_im2col"):
        lower, upper = descriptor.pixel_box_lower_corner, descriptor.pixel_box_upper_corner
        corners = Corners(innermost_first(lower), innermost_first(upper))
    rounds = getattr(descriptor, "round_f32_to_tf32", False)
    return TensorLayout(
        TYPE_CODES["TFLOAT32"] if rounds else about["elem_type"],
        (width * (2 if about["fp4_padded"] else 1), *sizes),
        tuple(strides),
        innermost_first(about["block_size"]),
        SWIZZLES[about["swizzle"]],
        descriptor.padding == "nan",
        steps,
        corners=corners,
    )
