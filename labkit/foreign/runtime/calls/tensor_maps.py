"""The driver's encoders of tensor maps."""

from typing import Any

from cuda.bindings import driver

from labkit.foreign.runtime.api import Word, WordOut, export
from labkit.foreign.runtime.context import Context
from labkit.foreign.runtime.errors import Error, Refused, refusing
from labkit.hardware import map_bits
from labkit.hardware.descriptors import CHUNK
from labkit.hardware.tensor_maps import (
    IM2COL_MODES,
    INTERLEAVES,
    MAP_ALIGNMENT,
    MAP_BYTES,
    MAX_RANK,
    TYPE_CODES,
    Corners,
    TensorLayout,
)

# In the driver's order: the width of the swizzle, its atom, and whether that flips.
_SWIZZLES = [(width, CHUNK, False) for width in (0, 32, 64, 128)]
_SWIZZLES += [(128, 32, False), (128, 32, True), (128, 64, False)]


@export("cuTensorMapEncodeTiled", fails_after_fault=False)
def encode_tiled(
    context: Context,
    result: Word,
    element: int,
    rank: int,
    address: Word,
    sizes: Word,
    strides: Word,
    box: Word,
    steps: Word,
    interleave: int,
    swizzle: int,
    promotion: int,
    fill: int,
) -> None:
    tensor = _tensor(context, element, rank, sizes, strides, steps, interleave, swizzle, fill)
    _encode(context, result, address, promotion, box=context.host.unpack(f"{rank}I", box), **tensor)


@export("cuTensorMapEncodeIm2col", fails_after_fault=False)
def encode_im2col(
    context: Context,
    result: Word,
    element: int,
    rank: int,
    address: Word,
    sizes: Word,
    strides: Word,
    lower: Word,
    upper: Word,
    channels: int,
    pixels: int,
    steps: Word,
    interleave: int,
    swizzle: int,
    promotion: int,
    fill: int,
) -> None:
    tensor = _tensor(context, element, rank, sizes, strides, steps, interleave, swizzle, fill)
    form = f"{max(rank - 2, 0)}i"
    corners = Corners(context.host.unpack(form, lower), context.host.unpack(form, upper))
    _encode(context, result, address, promotion, box=(channels, pixels), corners=corners, **tensor)


@export("cuTensorMapEncodeIm2colWide", fails_after_fault=False)
def encode_im2col_wide(
    context: Context,
    result: Word,
    element: int,
    rank: int,
    address: Word,
    sizes: Word,
    strides: Word,
    lower: int,
    upper: int,
    channels: int,
    pixels: int,
    steps: Word,
    interleave: int,
    mode: int,
    swizzle: int,
    promotion: int,
    fill: int,
) -> None:
    tensor = _tensor(context, element, rank, sizes, strides, steps, interleave, swizzle, fill)
    if mode not in range(2):
        raise Refused(Error.INVALID_VALUE, "its mode is none that exists")
    corners = Corners((lower,), (upper,), IM2COL_MODES[1 + mode])
    box = channels, 128 if mode else pixels
    _encode(context, result, address, promotion, box=box, corners=corners, **tensor)


@export("cuTensorMapReplaceAddress", fails_after_fault=False)
def replace_address(context: Context, result: WordOut, address: Word) -> None:
    _check_addresses(result.address, address)
    result.set(address)


def _tensor(
    context: Context,
    element: int,
    rank: int,
    sizes: int,
    strides: int,
    steps: int,
    interleave: int,
    swizzle: int,
    fill: int,
) -> dict[str, Any]:
    """The fields of a TensorLayout that both kinds of map have."""
    types = {each.value: each.name for each in driver.CUtensorMapDataType}
    if element not in types or not (0 < rank <= MAX_RANK and 0 <= swizzle < len(_SWIZZLES)):
        raise Refused(Error.INVALID_VALUE, "its type, rank or swizzle is none that exists")
    if interleave not in range(3) or fill not in range(2):
        raise Refused(Error.INVALID_VALUE, "its interleaving or its fill is none that exists")
    return {
        "interleave": INTERLEAVES[interleave],
        "element_type": TYPE_CODES[types[element].removeprefix("CU_TENSOR_MAP_DATA_TYPE_")],
        "sizes": context.host.unpack(f"{rank}Q", sizes),
        "strides": context.host.unpack(f"{rank - 1}Q", strides),
        "steps": context.host.unpack(f"{rank}I", steps),
        "nan_fill": bool(fill),
        **dict(zip(("swizzle", "atom", "flips"), _SWIZZLES[swizzle], strict=True)),
    }


def _check_addresses(result: int, address: int) -> None:
    if result % MAP_ALIGNMENT or address % CHUNK:
        why = f"a map must be aligned to {MAP_ALIGNMENT} bytes, and its tensor to {CHUNK}"
        raise Refused(Error.INVALID_VALUE, why)


def _encode(context: Context, result: int, address: int, promotion: int, **fields: Any) -> None:
    _check_addresses(result, address)
    if promotion not in range(4):
        raise Refused(Error.INVALID_VALUE, "its L2 promotion is none that exists")
    with refusing(Error.INVALID_VALUE):
        layout = TensorLayout.from_driver(**fields)
        bits = int.from_bytes(map_bits.encode(layout, address), "little")
    if why := layout.why_unsupported(context.card.target):
        raise Refused(Error.INVALID_VALUE, why)
    bits = map_bits.replaced(bits, "l2_promotion", promotion)
    context.host.write(result, bits.to_bytes(MAP_BYTES, "little"))
