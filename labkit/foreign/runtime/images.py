"""Device code that a program loads as it runs: PTX, a fat binary or a cubin."""

import ctypes
import io
import os
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from labkit.compiler.assembler import assemble, checked_target
from labkit.device.host import Host
from labkit.foreign.runtime.errors import Error, Lacking, Refused
from labkit.hardware.targets import Target
from labkit.job import Binary
from labkit.results import CompileError
from labkit.support.watching import read_source

_ELF = b"\x7fELF"
_FAT_BINARY = struct.pack("I", 0xBA55ED50)
_WRAPPER = struct.pack("I", 0x466243B1)  # points to a fat binary: see fatbinary_section.h
_ZSTD_FRAME = struct.pack("I", 0xFD2FB528)
_PTX = re.compile(rb"\.version\s+\d+\.\d+\s+\.target\s+(sm_\d+[af]?)[^\0]*")
_MOST_UNPACKED = 2**30


def image_at(host: Host, address: int) -> bytes:
    """A program gives no size, so that comes from the image's own header."""
    if not address:
        raise Refused(Error.INVALID_VALUE, "the pointer to its code is null")
    magic = host.read(address, 4)
    if magic == _WRAPPER:
        return image_at(host, host.unpack("2Q", address)[1])
    if magic == _FAT_BINARY:
        size = sum(host.unpack("6xHQ", address))
    elif magic == _ELF:  # it ends with its table of segments, or with that of sections
        first, second, *shapes = host.unpack("32xQQ6x4H", address)
        size = max(first + shapes[0] * shapes[1], second + shapes[2] * shapes[3])
    else:
        size = host.run("strlen", address)
    return bytes(host.read(address, size))


def _is_text(image: bytes) -> bool:
    return not image.startswith((_ELF, _FAT_BINARY))


def assembled(image: bytes, card: Target) -> Binary:
    """From the newest PTX in it that the card can run."""
    if image.startswith(_ELF):
        image = _ptx_in_cubin(image)
    if _is_text(image) and b".target" not in image:
        raise Refused(Error.INVALID_IMAGE, "its code is not PTX, a fat binary or a cubin")
    try:
        ptx = image.rstrip(b"\0").decode(errors="replace")
        ptx = ptx if _is_text(image) else _newest_ptx(image, card)
        if not (target := Target.parse(checked_target(ptx))).runs_on(card):
            raise CompileError(f"its PTX is for {target}, which an {card} card cannot run")
        return assemble(ptx, str(card), _sources(ptx))
    except CompileError as why:
        raise Refused(Error.INVALID_PTX, str(why)) from None


def _ptx_in_cubin(cubin: bytes) -> bytes:
    """With -lineinfo, a cubin keeps its PTX for profilers to show, but without its source lines."""
    from elftools.elf.elffile import ELFFile  # it is slow to import

    if not (section := ELFFile(io.BytesIO(cubin)).get_section_by_name(".nv_debug_ptx_txt")):
        raise Lacking("a way to run a cubin that has no PTX in it. Compile it with -lineinfo")
    return bytes(section.data()).replace(b"\0", b"\n")


def _newest_ptx(fat_binary: bytes, card: Target) -> str:
    found = (each for part in _parts(fat_binary) for each in _PTX.finditer(part))
    texts = {Target.parse(each[1].decode()): each[0] for each in found}
    if not (fitting := [each for each in texts if each.runs_on(card)]):
        raise Lacking(
            f"a way to run a fat binary in which it finds no PTX for {card}. "
            "Build it with PTX, and with nvcc's default compression or none"
        )
    return texts[max(fitting, key=lambda each: (each.capability, len(each.suffix)))].decode()


def _parts(fat_binary: bytes) -> Iterator[bytes]:
    """The whole of it, and then each Zstandard frame in it, unpacked."""
    yield fat_binary
    with suppress(OSError):  # the library is not installed
        zstd = ctypes.CDLL("libzstd.so.1")
        zstd.ZSTD_getFrameContentSize.restype = ctypes.c_uint64
        for start in re.finditer(re.escape(_ZSTD_FRAME), fat_binary):
            rest = fat_binary[start.start() :]
            packed = zstd.ZSTD_findFrameCompressedSize(rest, ctypes.c_size_t(len(rest)))
            size = zstd.ZSTD_getFrameContentSize(rest, ctypes.c_size_t(len(rest)))
            if packed > 0 and size < _MOST_UNPACKED:
                part = ctypes.create_string_buffer(size)
                zstd.ZSTD_decompress(part, ctypes.c_size_t(size), rest, ctypes.c_size_t(packed))
                yield part.raw


def _sources(ptx: str) -> dict[str, str]:
    """The files that its line table names, if they are here."""
    names = re.findall(r'^\s*\.file\s+\d+\s+"([^"]*)"', ptx, re.MULTILINE)
    return {name: read_source(Path(name)) for name in names if os.path.isfile(name)}
