"""cudaMemcpy and cudaMemset in all their forms. Each function here describes one as a task."""

from collections.abc import Callable
from typing import Annotated

from labkit.device.transfers import Place
from labkit.device.work import Task
from labkit.foreign.runtime import transfers
from labkit.foreign.runtime.api import Extent, Word, export_with_task
from labkit.foreign.runtime.calls.loading import variable
from labkit.foreign.runtime.context import Context
from labkit.foreign.runtime.errors import Error, Lacking, Refused, require
from labkit.foreign.runtime.transfers import (
    DEFAULT,
    DEVICE_TO_DEVICE,
    DEVICE_TO_HOST,
    HOST_TO_DEVICE,
    HOST_TO_HOST,
)

Pitched = Annotated[tuple[int, int, int, int], "4Q"]  # address, pitch, width and height
_HOST, _DEVICE, _ARRAY, _UNIFIED = range(1, 5)  # the driver's types of memory


def linear(context: Context, to: Word, start: Word, size: Word, direction: int) -> Task:
    return transfers.copy(context, Place(to), Place(start), (size, 1, 1), direction)


def _linear_in(direction: int) -> Callable[..., Task]:
    def describe(context: Context, to: Word, start: Word, size: Word) -> Task:
        return linear(context, to, start, size, direction)

    return describe


def _between_devices(
    context: Context, to: Word, to_device: int, start: Word, device: int, size: Word
) -> Task:
    context.state_of(to_device)
    context.state_of(device)
    return linear(context, to, start, size, DEVICE_TO_DEVICE)


def _between_contexts(
    context: Context, to: Word, to_context: Word, start: Word, from_context: Word, size: Word
) -> Task:
    return linear(context, to, start, size, DEVICE_TO_DEVICE)


def _rows(
    context: Context,
    to: Word,
    to_pitch: Word,
    start: Word,
    pitch: Word,
    width: Word,
    height: Word,
    direction: int,
) -> Task:
    require(height != 1 or width <= min(pitch, to_pitch), "its row is longer than a pitch")
    places = Place(to, to_pitch), Place(start, pitch)
    return transfers.copy(context, *places, (width, height, 1), direction)


def _place(start: int, x: int, y: int, z: int, pitch: int, height: int) -> Place:
    return Place(start + x + pitch * (y + height * z), pitch, pitch * height)


def _side_of_volume(fields: list[int], extent: Extent) -> Place:
    array, x, y, z, start, pitch, _, height = fields
    if array:
        raise Lacking("CUDA arrays")
    width, rows, slices = extent
    why = f"it has {rows} rows of {width} bytes, but a slice has {height} rows of {pitch}"
    fits = (rows == 1 or width <= pitch) and (slices == 1 or rows <= height)
    require(fits or 0 in extent, why, Error.INVALID_PITCH)
    fits = (not pitch or x + width <= pitch) and (not height or y + rows <= height)
    require(fits or 0 in extent, f"{why}, and it starts at byte {x} of row {y}")
    return _place(start, x, y, z, pitch, height)


def volume(context: Context, parameters: Word) -> Task:
    """From a cudaMemcpy3DParms."""
    require(parameters, "its parameters are a null pointer")
    *sides, width, height, depth, direction = context.host.unpack("19Qi", parameters)
    extent = width, height, depth
    places = _side_of_volume(sides[8:], extent), _side_of_volume(sides[:8], extent)
    return transfers.copy(context, *places, extent, direction)


def _volume_between_devices(context: Context, parameters: Word) -> Task:
    """From a cudaMemcpy3DPeerParms."""
    require(parameters, "its parameters are a null pointer")
    *sides, width, height, depth = context.host.unpack("8Qi8Qi3Q", parameters)
    context.state_of(sides[8])
    context.state_of(sides[17])
    extent = width, height, depth
    places = _side_of_volume(sides[9:17], extent), _side_of_volume(sides[:8], extent)
    return transfers.copy(context, *places, extent, DEVICE_TO_DEVICE)


def _address(kind: int, on_host: int, on_device: int) -> int:
    if kind == _ARRAY:
        raise Lacking("CUDA arrays")
    require(kind in (_HOST, _DEVICE, _UNIFIED), f"there is no type of memory {kind}")
    return on_host if kind == _HOST else on_device


def _drivers_rows(context: Context, parameters: Word) -> Task:
    """From a CUDA_MEMCPY2D."""

    def place(x: int, y: int, kind: int, on_host: int, on_device: int, pitch: int) -> Place:
        return _place(_address(kind, on_host, on_device), x, y, 0, pitch, 0)

    *sides, width, height = context.host.unpack("2Qi2Q8xQ" * 2 + "2Q", parameters)
    places = place(*sides[6:]), place(*sides[:6])
    return transfers.copy(context, *places, (width, height, 1), DEFAULT)


def drivers_volume(context: Context, parameters: Word) -> Task:
    """From a CUDA_MEMCPY3D or a CUDA_MEMCPY3D_PEER."""

    def place(
        x: int, y: int, z: int, kind: int, on_host: int, on_device: int, *shape: int
    ) -> Place:
        return _place(_address(kind, on_host, on_device), x, y, z, *shape)

    *sides, width, height, depth = context.host.unpack("3Q8xi2Q16x2Q" * 2 + "3Q", parameters)
    places = place(*sides[8:]), place(*sides[:8])
    return transfers.copy(context, *places, (width, height, depth), DEFAULT)


def _within(context: Context, symbol: int, offset: int, direction: int, wrong: int) -> int:
    if direction in (HOST_TO_HOST, wrong):
        raise Refused(Error.INVALID_DIRECTION, "its cudaMemcpyKind puts the variable on the host")
    return variable(context, symbol).region.base + offset


def to_symbol(
    context: Context, symbol: Word, start: Word, size: Word, offset: Word, direction: int
) -> Task:
    to = _within(context, symbol, offset, direction, DEVICE_TO_HOST)
    return linear(context, to, start, size, direction)


def from_symbol(
    context: Context, to: Word, symbol: Word, size: Word, offset: Word, direction: int
) -> Task:
    start = _within(context, symbol, offset, direction, HOST_TO_DEVICE)
    return linear(context, to, start, size, direction)


def _fill_volume(context: Context, to: Pitched, byte: int, extent: Extent) -> Task:
    address, pitch, _, height = to
    return transfers.fill(context, Place(address, pitch, pitch * height), extent, byte, 1)


def _fill_rows_of(size: int) -> Callable[..., Task]:
    def describe(
        context: Context, to: Word, pitch: Word, value: int, width: Word, height: Word
    ) -> Task:
        return transfers.fill(context, Place(to, pitch), (width * size, height, 1), value, size)

    return describe


def _fill_of(size: int) -> Callable[..., Task]:
    def describe(context: Context, to: Word, value: int, count: Word) -> Task:
        return transfers.fill(context, Place(to), (count * size, 1, 1), value, size)

    return describe


# The calls that take no stream, those that do, and what they all describe.
_FORMS: list[tuple[str, str, Callable[..., Task]]] = [
    ("cudaMemcpy", "cudaMemcpyAsync", linear),
    ("cuMemcpy", "cuMemcpyAsync", _linear_in(DEFAULT)),
    ("cuMemcpyHtoD_v2", "cuMemcpyHtoDAsync_v2", _linear_in(HOST_TO_DEVICE)),
    ("cuMemcpyDtoH_v2", "cuMemcpyDtoHAsync_v2", _linear_in(DEVICE_TO_HOST)),
    ("cuMemcpyDtoD_v2", "cuMemcpyDtoDAsync_v2", _linear_in(DEVICE_TO_DEVICE)),
    ("cudaMemcpyPeer", "cudaMemcpyPeerAsync", _between_devices),
    ("cuMemcpyPeer", "cuMemcpyPeerAsync", _between_contexts),
    ("cudaMemcpy2D", "cudaMemcpy2DAsync", _rows),
    ("cuMemcpy2D_v2 cuMemcpy2DUnaligned_v2", "cuMemcpy2DAsync_v2", _drivers_rows),
    ("cudaMemcpy3D", "cudaMemcpy3DAsync", volume),
    ("cudaMemcpy3DPeer", "cudaMemcpy3DPeerAsync", _volume_between_devices),
    ("cuMemcpy3D_v2 cuMemcpy3DPeer", "cuMemcpy3DAsync_v2 cuMemcpy3DPeerAsync", drivers_volume),
    ("cudaMemcpyToSymbol", "cudaMemcpyToSymbolAsync", to_symbol),
    ("cudaMemcpyFromSymbol", "cudaMemcpyFromSymbolAsync", from_symbol),
    ("cudaMemset cuMemsetD8_v2", "cudaMemsetAsync cuMemsetD8Async", _fill_of(1)),
    ("cuMemsetD16_v2", "cuMemsetD16Async", _fill_of(2)),
    ("cuMemsetD32_v2", "cuMemsetD32Async", _fill_of(4)),
    ("cudaMemset2D cuMemsetD2D8_v2", "cudaMemset2DAsync cuMemsetD2D8Async", _fill_rows_of(1)),
    ("cuMemsetD2D16_v2", "cuMemsetD2D16Async", _fill_rows_of(2)),
    ("cuMemsetD2D32_v2", "cuMemsetD2D32Async", _fill_rows_of(4)),
    ("cudaMemset3D", "cudaMemset3DAsync", _fill_volume),
]
for _plain, _in_stream, _describe in _FORMS:
    export_with_task(_plain.split(), transfers.submit, _describe)
    export_with_task(_in_stream.split(), transfers.submit_async, _describe)
