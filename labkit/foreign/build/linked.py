"""The compiled files behind a running program, in its executable and in its shared libraries."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from labkit.foreign.build import elf, records
from labkit.foreign.build.joining import joined
from labkit.foreign.build.units import Unit
from labkit.hardware.targets import Target
from labkit.job import Binary


class Linked:
    def __init__(self, executable: Path, own_units: Sequence[Unit] = ()) -> None:
        """`own_units` are those that labkit has just compiled, which need no record."""
        self.executable = os.path.realpath(executable)
        self._units = {self.executable: [*own_units, *records.units_in(self.executable)]}
        self._joined: dict[str, Binary | None] = {}

    def units_in(self, file: str) -> list[Unit]:
        if file not in self._units:
            self._units[file] = records.units_in(file)
        return self._units[file]

    def binary_for(self, fat_binary: bytes, files: Iterable[str], card: Target) -> Binary | None:
        """The code behind what a process registers, given the files that it has loaded."""
        for file in files:
            units = self.units_in(file)
            for unit in units:
                if unit.fat_binary == fat_binary:
                    return _for_card(unit, card)
            # With -rdc=true, it registers what the device linker made of all such files.
            parts = [each for each in units if each.binary and each.is_relocatable]
            if parts and fat_binary in elf.section(file, ".nv_fatbin"):
                if file not in self._joined:
                    binaries = [binary for each in parts if (binary := _for_card(each, card))]
                    self._joined[file] = joined(binaries) if binaries else None
                return self._joined[file]
        return None


def fits(unit: Unit, card: Target) -> bool:
    return unit.image.virtual.runs_on(card)


def _for_card(unit: Unit, card: Target) -> Binary | None:
    if not unit.binary or unit.binary.arch == str(card):
        return unit.binary
    return replace(unit.binary, arch=str(card)) if fits(unit, card) else None
