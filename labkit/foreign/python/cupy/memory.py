"""CuPy's memory: pointers, the pool that arrays come from, and pinned memory."""

import ctypes
import weakref
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from labkit.device.caching import Block, CachingAllocator
from labkit.device.streams import Stream
from labkit.device.work import Where
from labkit.foreign.python.cupy import streams
from labkit.foreign.python.cupy.streams import Partial, call, emulation, lacks, release_with
from labkit.foreign.python.lines import here
from labkit.foreign.python.naming import assigned_name

_ATTACH_GLOBAL = 1
_REMEDY = "Keep the array until that stream has finished with it"


@cache
def _allocator() -> CachingAllocator:
    return CachingAllocator(emulation().machine, _REMEDY)


@dataclass(eq=False)
class UnownedMemory(Partial):
    ptr: int
    size: int
    owner: object
    device_id: int = -1

    def __post_init__(self) -> None:
        if self.device_id == -1:
            allocation = emulation().machine.memory.at(self.ptr)
            self.device_id = allocation.device if allocation else streams.get_device_id()


class MemoryPointer(Partial):
    def __init__(self, mem: UnownedMemory, offset: int) -> None:
        self.mem, self.ptr, self.device_id = mem, mem.ptr + offset, mem.device_id

    def __int__(self) -> int:
        return self.ptr

    def __add__(self, offset: int) -> "MemoryPointer":
        return MemoryPointer(self.mem, self.ptr - self.mem.ptr + offset)


def current_stream() -> Stream:
    return emulation().stream(streams.handle_of(None), streams.get_device_id())


def allocate(size: int, stream: Stream, where: Where, data: Any = None) -> MemoryPointer:
    """It is unwritten, unless it takes over some `data`."""
    if not size:
        return MemoryPointer(UnownedMemory(0, 0, None, stream.device), 0)
    made = where("allocates it")
    place = f" from {made[0].file}:{made[0].line}" if made else ""
    block = _allocator().allocate(stream, assigned_name() or f"the array{place}", size, made, data)
    memory = UnownedMemory(block.allocation.region.base, size, None, stream.device)
    weakref.finalize(memory, _drop, block).atexit = False
    return MemoryPointer(memory, 0)


def _drop(block: Block) -> None:
    _allocator().drop(block, here())


def alloc(size: int) -> MemoryPointer:
    return allocate(size, current_stream(), here())


def malloc_managed(size: int) -> MemoryPointer:
    address = call("cudaMallocManaged", size, _ATTACH_GLOBAL) if size else 0
    memory = UnownedMemory(address, size, None, streams.get_device_id())
    release_with(memory, "cudaFree", address)
    return MemoryPointer(memory, 0)


def alloc_pinned_memory(size: int) -> Any:
    """A buffer for NumPy. CuPy's pool keeps a dropped one, so this is never freed either."""
    address = call("cudaMallocHost", max(size, 1))
    buffer: Any = (ctypes.c_char * size).from_address(address)
    buffer.ptr = address
    return buffer


def empty_pinned(shape: Any, dtype: Any = float, order: Any = "C") -> np.ndarray:
    buffer = alloc_pinned_memory(int(np.prod(shape)) * np.dtype(dtype).itemsize)
    return np.ndarray(shape, dtype, buffer, order=order)


def empty_like_pinned(a: Any, dtype: Any = None) -> np.ndarray:
    return empty_pinned(a.shape, dtype or a.dtype, "F" if a.flags.fnc else "C")


def zeros_pinned(shape: Any, dtype: Any = float, order: Any = "C") -> np.ndarray:
    array = empty_pinned(shape, dtype, order)
    array.fill(0)
    return array


class MemoryPool(Partial):
    """Every pool is the same one, and it keeps nothing that has been dropped."""

    malloc = staticmethod(alloc)

    def __init__(self, allocator: object = None) -> None:
        if allocator:
            raise NotImplementedError(lacks("a MemoryPool with an allocator of its own"))

    def used_bytes(self) -> int:
        return sum(each.allocation.size for each in _allocator().blocks.values())

    total_bytes = used_bytes

    def free_all_blocks(self, stream: object = None) -> None:
        pass


class PinnedMemoryPool(Partial):
    malloc = staticmethod(alloc_pinned_memory)

    def free_all_blocks(self) -> None:
        pass


def set_allocator(allocator: object = None) -> None:
    if allocator not in (None, alloc, alloc_pinned_memory):
        raise NotImplementedError(lacks("any allocator but that of a MemoryPool"))
