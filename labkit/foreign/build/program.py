"""A program's source files, and what nvcc makes of them."""

import tempfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from labkit import gpu
from labkit.core.launch import default_arch
from labkit.foreign.build.command_line import CommandLine
from labkit.foreign.build.images import Image, image_for, images_in, newest
from labkit.foreign.build.plan import Plan
from labkit.foreign.build.units import Source, Unit, compiled
from labkit.hardware.targets import OLDEST, Target

# With no target at all nvcc picks one. So it is given this one too, which nobody would ask for.
_PLACEHOLDER = Image(Target(88), Target(121))
_PLACEHOLDER_FLAG = "-gencode=arch=compute_88,code=sm_121"


class Build:
    """Nothing is compiled until it is asked for."""

    def __init__(self, sources: Sequence[Source], line: CommandLine, arch: str | None) -> None:
        self._sources, self.line = sources, line
        self._asked = Target.parse(arch) if arch else None
        self.name = ", ".join(source.name for source in sources)

    @cached_property
    def arch(self) -> str:
        """The card's. Of the targets that the flags name, one that this machine has comes first."""
        if self._asked or self.line.fits_any_card or not self.images:
            return str(self._asked or default_arch())
        device = gpu.device()
        here = [each for each in self.images if device and each.runs_on(Target.parse(device.arch))]
        return str(newest(here or self.images).target)

    @cached_property
    def image(self) -> Image:
        card = Target.parse(self.arch)
        return image_for(card, self.images) or Image(card, card)

    @cached_property
    def images(self) -> list[Image]:
        """All that the flags ask for."""
        images = [each for each in images_in(self._plan) if each != _PLACEHOLDER]
        if "-arch=native" in self._plan.remarks:  # there is no GPU, so nvcc took its oldest target
            return [each for each in images if each.virtual != OLDEST]
        return images

    @cached_property
    def _plan(self) -> Plan:
        """For an empty file, just to learn what the flags mean."""
        flags = [*self.line.common, *self.line.targets, _PLACEHOLDER_FLAG]
        with tempfile.TemporaryDirectory(prefix="labkit-") as scratch:
            return Plan.of(["-c", *flags, f"{scratch}/empty.cu"], Path(scratch))

    @property
    def is_relocatable(self) -> bool:
        return self._plan.is_relocatable

    @cached_property
    def units(self) -> list[Unit]:
        flags = [*self.line.language, *self.line.common]
        has_line_tables = any("--debug_mode" in step.words for step in self._plan.steps)
        flags += [] if has_line_tables else ["-lineinfo"]
        units = [compiled(source, self.arch, self.image, flags) for source in self._sources]
        for unit in units:
            if unit.binary:
                unit.binary.compile_for_debugging = unit.for_debugging
        return units

    @property
    def warnings(self) -> list[str]:
        return [*(unit.warnings for unit in self.units if unit.warnings), *self.own_warnings]

    @property
    def own_warnings(self) -> list[str]:
        """labkit's, and not the compiler's."""
        found = [each for unit in self.units if unit.binary for each in unit.binary.warnings]
        if self.images and not image_for(Target.parse(self.arch), self.images):
            named = ", ".join(dict.fromkeys(str(each.target) for each in self.images))
            found.append(
                f"labkit: the flags ask for {named}, which an {self.arch} card cannot run. "
                f"The program was built for {self.arch} instead."
            )
        return found
