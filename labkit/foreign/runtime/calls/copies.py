"""cudaMemcpy and cudaMemset in all their forms, and the variables that they can name."""

from typing import Annotated

from labkit import emulator
from labkit.device.memory import Allocation
from labkit.device.transfers import Place
from labkit.device.work import Task
from labkit.foreign.runtime import transfers
from labkit.foreign.runtime.api import Extent, Word, WordOut, export
from labkit.foreign.runtime.context import Context
from labkit.foreign.runtime.errors import Error, Lacking, Refused
from labkit.foreign.runtime.transfers import DEFAULT, DEVICE_TO_HOST, HOST_TO_DEVICE
from labkit.support.mangling import variable_name

Pitched = Annotated[tuple[int, int, int, int], "4Q"]  # address, pitch, width and height


def linear(context: Context, to: int, start: int, size: int, direction: int) -> Task:
    return transfers.copy(context, Place(to), Place(start), (size, 1, 1), direction)


@export("cudaMemcpy")
def copy(context: Context, to: Word, start: Word, size: Word, direction: int) -> None:
    transfers.submit(context, linear(context, to, start, size, direction))


@export("cudaMemcpyAsync")
def copy_in_stream(
    context: Context, to: Word, start: Word, size: Word, direction: int, stream: Word
) -> None:
    transfers.submit_async(context, stream, linear(context, to, start, size, direction))


@export("cuMemcpy", "cuMemcpyHtoD_v2", "cuMemcpyDtoH_v2", "cuMemcpyDtoD_v2")
def copy_for_driver(context: Context, to: Word, start: Word, size: Word) -> None:
    copy(context, to, start, size, DEFAULT)


@export("cudaMemcpy2DAsync")
def copy_rows_in_stream(
    context: Context,
    to: Word,
    to_pitch: Word,
    start: Word,
    pitch: Word,
    width: Word,
    height: Word,
    direction: int,
    stream: Word,
) -> None:
    places = Place(to, to_pitch), Place(start, pitch)
    task = transfers.copy(context, *places, (width, height, 1), direction)
    transfers.submit_async(context, stream, task)


@export("cudaMemcpy2D")
def copy_rows(
    context: Context,
    to: Word,
    to_pitch: Word,
    start: Word,
    pitch: Word,
    width: Word,
    height: Word,
    direction: int,
) -> None:
    places = Place(to, to_pitch), Place(start, pitch)
    transfers.submit(context, transfers.copy(context, *places, (width, height, 1), direction))


def volume(context: Context, parameters: int) -> Task:
    """From a cudaMemcpy3DParms."""

    def place(array: int, x: int, y: int, z: int, start: int, pitch: int, *size: int) -> Place:
        if array:
            raise Lacking("CUDA arrays")
        return Place(start + x + pitch * (y + size[1] * z), pitch, pitch * size[1])

    *sides, width, height, depth, direction = context.host.unpack("19Qi", parameters)
    places = place(*sides[8:]), place(*sides[:8])
    return transfers.copy(context, *places, (width, height, depth), direction)


@export("cudaMemcpy3D")
def copy_volume(context: Context, parameters: Word) -> None:
    transfers.submit(context, volume(context, parameters))


@export("cudaMemcpy3DAsync")
def copy_volume_in_stream(context: Context, parameters: Word, stream: Word) -> None:
    transfers.submit_async(context, stream, volume(context, parameters))


def _filling(context: Context, to: tuple[int, int, int, int], byte: int, extent: Extent) -> Task:
    address, pitch, _, height = to
    return transfers.fill(
        context, Place(address, pitch, pitch * height), extent, bytes([byte % 256])
    )


@export("cudaMemset3DAsync")
def fill_volume_in_stream(
    context: Context, to: Pitched, byte: int, extent: Extent, stream: Word
) -> None:
    context.submit(stream, _filling(context, to, byte, extent))


@export("cudaMemset3D")
def fill_volume(context: Context, to: Pitched, byte: int, extent: Extent) -> None:
    transfers.submit(context, _filling(context, to, byte, extent))


@export("cudaMemset2DAsync")
def fill_rows_in_stream(
    context: Context, to: Word, pitch: Word, byte: int, width: Word, height: Word, stream: Word
) -> None:
    fill_volume_in_stream(context, (to, pitch, width, height), byte, (width, height, 1), stream)


@export("cudaMemset2D")
def fill_rows(
    context: Context, to: Word, pitch: Word, byte: int, width: Word, height: Word
) -> None:
    fill_volume(context, (to, pitch, width, height), byte, (width, height, 1))


@export("cudaMemsetAsync", "cuMemsetD8Async")
def fill_in_stream(context: Context, to: Word, byte: int, size: Word, stream: Word) -> None:
    fill_rows_in_stream(context, to, size, byte, size, 1, stream)


@export("cudaMemset", "cuMemsetD8_v2")
def fill(context: Context, to: Word, byte: int, size: Word) -> None:
    fill_rows(context, to, size, byte, size, 1)


@export("cuMemsetD32Async")
def fill_words_in_stream(context: Context, to: Word, word: int, count: Word, stream: Word) -> None:
    element = word.to_bytes(4, "little", signed=True)
    context.submit(stream, transfers.fill(context, Place(to), (4 * count, 1, 1), element))


def variable(context: Context, symbol: int, is_managed: bool = False) -> Allocation:
    if symbol not in context.variables:
        if (known := context.memory.at(symbol)) and known.is_variable:
            return known  # a __managed__ one, whose address is the same on both sides
        why = "that is not a __device__ or __constant__ variable. Pass it with no & and no quotes"
        raise Refused(Error.INVALID_SYMBOL, why)
    module, name = context.variables[symbol]
    region = emulator.variable(
        context.device.module(module.binary_with(name)), name, context.memory
    )
    region.name = variable_name(name)
    return context.memory.add_variable(region, context.device.number, is_managed)


@export("cudaGetSymbolAddress")
def variable_address(context: Context, result: WordOut, symbol: Word) -> None:
    result.set(variable(context, symbol).region.base)


@export("cudaGetSymbolSize")
def variable_size(context: Context, result: WordOut, symbol: Word) -> None:
    result.set(variable(context, symbol).size)


def _within(context: Context, symbol: int, offset: int, direction: int, wrong: int) -> int:
    if direction in (transfers.HOST_TO_HOST, wrong):
        raise Refused(Error.INVALID_DIRECTION, "its cudaMemcpyKind puts the variable on the host")
    return variable(context, symbol).region.base + offset


@export("cudaMemcpyToSymbolAsync")
def write_variable_in_stream(
    context: Context, symbol: Word, start: Word, size: Word, offset: Word, kind: int, stream: Word
) -> None:
    to = _within(context, symbol, offset, kind, DEVICE_TO_HOST)
    copy_in_stream(context, to, start, size, kind, stream)


@export("cudaMemcpyToSymbol")
def write_variable(
    context: Context, symbol: Word, start: Word, size: Word, offset: Word, kind: int
) -> None:
    copy(context, _within(context, symbol, offset, kind, DEVICE_TO_HOST), start, size, kind)


@export("cudaMemcpyFromSymbolAsync")
def read_variable_in_stream(
    context: Context, to: Word, symbol: Word, size: Word, offset: Word, kind: int, stream: Word
) -> None:
    start = _within(context, symbol, offset, kind, HOST_TO_DEVICE)
    copy_in_stream(context, to, start, size, kind, stream)


@export("cudaMemcpyFromSymbol")
def read_variable(
    context: Context, to: Word, symbol: Word, size: Word, offset: Word, kind: int
) -> None:
    copy(context, to, _within(context, symbol, offset, kind, HOST_TO_DEVICE), size, kind)
