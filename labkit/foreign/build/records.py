"""What the emulator needs of a compiled file, kept in a section of its object code.

The linker joins the sections that have the same name. So a record follows its object code into any
archive, shared library or program, whichever tools make those.
"""

import base64
import contextlib
import json
import os
import tempfile
import zlib
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from labkit.foreign.build import elf, tools
from labkit.foreign.build.images import Image
from labkit.foreign.build.units import Source, Unit
from labkit.hardware.targets import Target
from labkit.job import Binary

FORMAT_VERSION = 1
_SECTION = ".labkit"


def object_with_record(unit: Unit) -> bytes:
    record = {
        "format_version": FORMAT_VERSION,
        "working_directory": os.getcwd(),
        "source": unit.source.name,
        "texts": unit.texts,
        "image": asdict(unit.image),
        "flags": unit.flags,
        "is_relocatable": unit.is_relocatable,
        "folder": unit.folder,
        "fat_binary": unit.fat_binary,
        "binary": unit.binary and unit.binary.to_entry() | {"sources": {}},  # they are the texts
    }
    text = json.dumps(record, default=lambda data: base64.b64encode(data).decode())
    with tempfile.TemporaryDirectory(prefix="labkit-") as scratch:
        code, added = Path(scratch, "unit.o"), Path(scratch, "record")
        code.write_bytes(unit.object_code)
        added.write_bytes(zlib.compress(text.encode(), 1))
        command = ["objcopy", f"--add-section={_SECTION}={added}", str(code)]
        tools.run_or_refuse(command, Path(scratch), "writing an object file")
        return code.read_bytes()


def units_in(path: str) -> list[Unit]:
    """Those that labkit-nvcc compiled for this program or shared library."""
    units, rest = [], elf.section(path, _SECTION)
    while rest:
        stream = zlib.decompressobj()
        record, rest = json.loads(stream.decompress(rest)), stream.unused_data
        if record["format_version"] > FORMAT_VERSION:
            raise ValueError(f"a later labkit built {path}, so upgrade this one or build it again")
        units.append(_unit(record))
    return units


def _unit(record: dict[str, Any]) -> Unit:
    virtual, real = record["image"]["virtual"], record["image"]["real"]
    unit = Unit(
        source=Source(record["source"]),
        texts=record["texts"],
        headers={},
        image=Image(Target(**virtual), real and Target(**real)),
        flags=record["flags"],
        is_relocatable=record["is_relocatable"],
        log="",
        folder=record["folder"],
        object_code=b"",
        fat_binary=base64.b64decode(record["fat_binary"]),
        binary=None,
    )
    if not (fields := record["binary"]):
        return unit
    binary = Binary(**fields | {"cubin": base64.b64decode(fields["cubin"]), "sources": unit.texts})
    unit = replace(unit, binary=binary)
    binary.compile_for_debugging = partial(_for_debugging, unit, record["working_directory"])
    return unit


def _for_debugging(unit: Unit, working_directory: str) -> Binary | None:
    """The flags can have relative paths."""
    if not os.path.isdir(working_directory):
        return None
    with contextlib.chdir(working_directory):
        return unit.for_debugging()
