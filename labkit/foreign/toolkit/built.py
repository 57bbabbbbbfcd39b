"""A program that is already built: by labkit-nvcc, or by another compiler."""

import os
import re
import subprocess
from functools import cached_property
from pathlib import Path

from labkit.core.launch import default_arch
from labkit.foreign.build import elf, linking, tools
from labkit.foreign.build.command_line import LIBRARY
from labkit.foreign.build.linked import Linked, fits
from labkit.foreign.build.units import Unit
from labkit.hardware.targets import Target

_RUNTIMES_TEXT = b"CUDA driver version is insufficient for CUDA runtime version"


def is_program(name: str) -> bool:
    return elf.is_elf(name) and not LIBRARY.fullmatch(name)


class Built:
    def __init__(self, name: str, arch: str | None) -> None:
        if not os.access(name, os.X_OK):
            raise PermissionError(f"{name} is not executable")
        self.name, self._asked = name, Target.parse(arch) if arch else None
        self.linked = Linked(Path(name))
        self.path = name if os.sep in name else f"./{name}"
        self.nvidias_libraries = f"{tools.toolkit()}/lib"  # for a program that was linked with them
        self._files = [self.linked.executable, *self._libraries()]

    def _libraries(self) -> list[str]:
        """Those that it loads as it starts, apart from NVIDIA's."""
        done = subprocess.run(["ldd", self.linked.executable], capture_output=True)
        if done.returncode:
            raise ValueError(f"{self.name} is linked statically, or is for another kind of machine")
        paths = re.findall(r"^\t(?:.* => )?(.*) \(0x\w+\)$", os.fsdecode(done.stdout), re.MULTILINE)
        return [os.path.realpath(p) for p in paths if not linking.NVIDIAS_LIBRARY.fullmatch(p)]

    @cached_property
    def _with_kernels(self) -> list[Unit]:
        units = [unit for file in self._files for unit in self.linked.units_in(file)]
        with_code = [each for each in units if each.binary]
        return [u for u in with_code if u.binary and ".entry" in u.binary.ptx] or with_code

    @cached_property
    def arch(self) -> str:
        """Of the cards that its files were built for, the newest that can run the most of them."""
        units = self._with_kernels
        cards = [Target.parse(unit.binary.arch) for unit in units if unit.binary]
        if self._asked or not cards:
            return str(self._asked or default_arch())

        def merit(card: Target) -> tuple[int, int, str]:
            return sum(fits(unit, card) for unit in units), card.capability, card.suffix

        return str(max(cards, key=merit))

    @property
    def warnings(self) -> list[str]:
        return [
            f"labkit: {unit.source.name} was built for {unit.image.virtual}, which an {self.arch} "
            f"card cannot run. To use its kernels, build it with LABKIT_ARCH={self.arch}."
            for unit in self._with_kernels
            if not fits(unit, Target.parse(self.arch))
        ]

    @property
    def sanitizers(self) -> list[str]:
        """AddressSanitizer's library must be loaded before all others, even the stand-in."""
        return [each for each in self._files if Path(each).name.startswith("libasan.")]

    def imported_functions(self) -> list[str]:
        """Those that it takes from NVIDIA's shared libraries. The stand-in must come before them.

        Raises ValueError if it has a copy of NVIDIA's runtime inside it, which nothing can replace.
        """
        names = []
        for file in self._files:
            has_kernels = elf.section(file, ".nvFatBinSegment")
            is_executable = file == self.linked.executable
            if elf.section(file, ".labkit_starter") or not (has_kernels or is_executable):
                continue
            listing = subprocess.check_output(["nm", "--dynamic", "--undefined-only", file])
            uses_runtime = has_kernels or _RUNTIMES_TEXT in elf.section(file, ".rodata")
            if uses_runtime and not re.search(rb" (__)?cuda[A-Z]", listing):
                raise ValueError(
                    f"{file} has NVIDIA's CUDA runtime linked into it, so it needs a GPU. Build it "
                    "with labkit-nvcc, or link it with `nvcc -cudart shared`"
                )
            imported = re.findall(r"(\w+)@(\S+)", os.fsdecode(listing))
            names += [n for n, library in imported if linking.NVIDIAS_LIBRARY.fullmatch(library)]
        return sorted(set(names))
