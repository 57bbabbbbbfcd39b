"""Memory, by address."""

import ctypes
import mmap
import struct
import weakref
from types import SimpleNamespace

import numpy as np

FIXED, FAILED = 0x10, 2**64 - 1  # a flag of mmap's, and its result for a failure
NO_ACCESS, READ_WRITE = 0, mmap.PROT_READ | mmap.PROT_WRITE
_MOST_READ = 2**30  # bytes, since a wild size is not to be allocated

libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_uint64
libc.mmap.argtypes = [ctypes.c_uint64] * 6
libc.munmap.argtypes = [ctypes.c_uint64] * 2
libc.mincore.argtypes = [ctypes.c_uint64, ctypes.c_uint64, ctypes.c_char_p]
_ONE_VECTOR, _NO_FLAGS = ctypes.c_uint64(1), ctypes.c_uint64(0)


def array_at(address: int, size: int, owner: object = None) -> np.ndarray:
    """Those bytes themselves. The array keeps `owner` alive."""
    layout = {"version": 3, "data": (address, False), "shape": (size,), "typestr": "|u1"}
    return np.asarray(SimpleNamespace(__array_interface__=layout, owner=owner))


def map_file(descriptor: int, size: int) -> np.ndarray:
    """Python's own mmap would keep a descriptor open for each, and a process has only 1,024."""
    if (address := libc.mmap(0, size, READ_WRITE, mmap.MAP_SHARED, descriptor, 0)) == FAILED:
        raise MemoryError
    data = array_at(address, size)
    weakref.finalize(data, libc.munmap, address, size)
    return data


def read_from_process(process_id: int, address: int, size: int) -> bytearray | None:
    """None unless all of it could be read."""
    if not 0 < size <= _MOST_READ:
        return None
    data = bytearray(size)
    here = struct.pack("2Q", ctypes.addressof(ctypes.c_char.from_buffer(data)), size)
    there = struct.pack("2Q", address, size)
    count = libc.process_vm_readv(process_id, here, _ONE_VECTOR, there, _ONE_VECTOR, _NO_FLAGS)
    return data if count == size else None


def is_untouched(page: int) -> bool:
    """Linux gives a page no memory until something reads or writes it."""
    answer = ctypes.create_string_buffer(1)
    libc.mincore(page, 1, answer)
    return not answer.raw[0] & 1
