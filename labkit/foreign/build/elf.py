"""The sections of an executable or a shared library, both of which are ELF files on Linux."""

import os
import struct

_MAGIC = b"\x7fELF\x02"  # with 64-bit addresses
_FILE_HEADER = struct.Struct("5s35xQ12xHH")  # the table of sections, its length, and its names
_SECTION_HEADER = struct.Struct("I20xQQ24x")  # a section's name, offset and size


def is_elf(path: str) -> bool:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with open(path, "rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


def section(path: str, name: str) -> bytes:
    """Empty if the file has no such section. Each run asks, and pyelftools is slow to import."""
    if not is_elf(path):
        return b""
    with open(path, "rb") as file:

        def read(offset: int, size: int) -> bytes:
            file.seek(offset)
            if len(data := file.read(size)) < size:
                raise ValueError(f"{path} has been cut short, so build it again")
            return data

        _, start, count, of_names = _FILE_HEADER.unpack(read(0, _FILE_HEADER.size))
        headers = list(_SECTION_HEADER.iter_unpack(read(start, count * _SECTION_HEADER.size)))
        names = read(*headers[of_names][1:]) if headers else b""
        for place, offset, size in headers:
            if names.startswith(f"{name}\0".encode(), place):
                return read(offset, size)
    return b""
