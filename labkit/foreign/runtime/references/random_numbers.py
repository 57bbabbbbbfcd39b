"""cuRAND's fills from the host. The numbers have the right distributions, but are not NVIDIA's."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.typing import DTypeLike

from labkit.foreign.runtime.api import Word, WordOut, export
from labkit.foreign.runtime.context import Context
from labkit.foreign.runtime.errors import Lacking, require
from labkit.foreign.runtime.references.work import LibraryCall, require_support, vector, written

Float = Annotated[float, "f"]
Double = Annotated[float, "d"]
_PSEUDORANDOM = (100, 101, 121, 141, 142, 161)  # values of curandRngType
_IN_PAIRS = (100, 101, 121)  # XORWOW and MRG32k3a, which refuse an odd count of normal numbers
_QUASIRANDOM = range(200, 205)


@dataclass(eq=False)
class Generator:
    kind: int
    is_on_host: bool
    seed: int = 0
    offset: int = 0  # of the next number. A new seed leaves it as it is
    stream: int = 0


@export("curandCreateGenerator", "curandCreateGeneratorHost")
def create(context: Context, result: WordOut, kind: int) -> None:
    if kind in _QUASIRANDOM:
        raise Lacking("cuRAND's quasirandom generators")
    require_support(kind in _PSEUDORANDOM, f"there is no generator of type {kind}")
    context.observer.note("cuRAND's numbers come from NumPy here, so they are not a GPU's")
    result.set(context.handles.of(Generator(kind, context.calls[-1].name.endswith("Host"))))


@export("curandDestroyGenerator", fails_after_fault=False)
def destroy(context: Context, handle: Word) -> None:
    context.handles.forget(context.handles.get(handle, Generator))


@export("curandSetStream")
def set_stream(context: Context, handle: Word, stream: Word) -> None:
    context.handles.get(handle, Generator).stream = stream


@export("curandSetPseudoRandomGeneratorSeed")
def set_seed(context: Context, handle: Word, seed: Word) -> None:
    context.handles.get(handle, Generator).seed = seed


@export("curandSetGeneratorOffset")
def set_offset(context: Context, handle: Word, offset: Word) -> None:
    context.handles.get(handle, Generator).offset = offset


@export("curandSetGeneratorOrdering", "curandGenerateSeeds")
def prepare(context: Context, handle: Word) -> None:
    """These only choose among NVIDIA's sequences, or set one up early."""
    context.handles.get(handle, Generator)


def _fill(
    context: Context,
    handle: int,
    address: int,
    count: int,
    dtype: DTypeLike,
    transform: Callable[[np.ndarray], np.ndarray],
) -> None:
    """`transform` is given 64 random bits for each element, and always an even number of those."""
    generator = context.handles.get(handle, Generator)
    seed, start = generator.seed, generator.offset
    generator.offset += count

    def compute(array: np.ndarray) -> None:
        source = np.random.PCG64(seed)
        source.advance(start)
        array[...] = transform(np.asarray(source.random_raw(count + count % 2)))[:count]

    if generator.is_on_host:
        compute(values := np.empty(count, dtype))
        context.host.write(address, values.tobytes())
    else:
        target = written(vector(address, dtype, count))
        context.submit(generator.stream, LibraryCall(context, compute, [target]))


def _uniform(bits: np.ndarray, precision: int = 53) -> np.ndarray:
    """Over 0 and up to 1, as cuRAND's are."""
    return ((bits >> (64 - precision)) + 1) / 2.0**precision


@export("curandGenerate")
def whole_numbers(context: Context, handle: Word, address: Word, count: Word) -> None:
    _fill(context, handle, address, count, np.uint32, lambda bits: bits >> 32)


@export("curandGenerateUniform")
def uniform(context: Context, handle: Word, address: Word, count: Word) -> None:
    _fill(context, handle, address, count, np.float32, lambda bits: _uniform(bits, 24))


@export("curandGenerateUniformDouble")
def uniform_doubles(context: Context, handle: Word, address: Word, count: Word) -> None:
    _fill(context, handle, address, count, np.float64, _uniform)


@export("curandGenerateNormal")
def normal(
    context: Context, handle: Word, address: Word, count: Word, mean: Float, deviation: Float
) -> None:
    def box_muller(bits: np.ndarray) -> np.ndarray:
        radius = np.sqrt(-2 * np.log(_uniform(bits[::2])))
        angle = 2 * np.pi * _uniform(bits[1::2])
        return mean + deviation * (radius * [np.sin(angle), np.cos(angle)]).T.ravel()

    why = f"it makes normal numbers in pairs, but is asked for {count}"
    require(count % 2 == 0 or context.handles.get(handle, Generator).kind not in _IN_PAIRS, why)
    dtype = np.float64 if context.calls[-1].name.endswith("Double") else np.float32
    _fill(context, handle, address, count, dtype, box_muller)


@export("curandGenerateNormalDouble")
def normal_doubles(
    context: Context, handle: Word, address: Word, count: Word, mean: Double, deviation: Double
) -> None:
    normal(context, handle, address, count, mean, deviation)
