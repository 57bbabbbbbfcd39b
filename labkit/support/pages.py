"""This process's memory, by address."""

import ctypes
import mmap
import weakref
from types import SimpleNamespace

import numpy as np

FIXED, FAILED = 0x10, 2**64 - 1  # a flag of mmap's, and its result for a failure
NO_ACCESS, READ_WRITE = 0, mmap.PROT_READ | mmap.PROT_WRITE

libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_uint64
libc.mmap.argtypes = [ctypes.c_uint64] * 6
libc.munmap.argtypes = [ctypes.c_uint64] * 2
libc.mincore.argtypes = [ctypes.c_uint64, ctypes.c_uint64, ctypes.c_char_p]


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


def is_untouched(page: int) -> bool:
    """Linux gives a page no memory until something reads or writes it."""
    answer = ctypes.create_string_buffer(1)
    libc.mincore(page, 1, answer)
    return not answer.raw[0] & 1
