"""Compiled files as one executable: with the real CUDA runtime, or with a stand-in for it."""

import re
from collections.abc import Sequence
from pathlib import Path

from labkit.foreign.build import tools
from labkit.foreign.build.command_line import CommandLine
from labkit.foreign.build.units import Unit, target_flag, toolkit

_NVIDIAS = re.compile(r"-l(cu(da|blas|fft|rand|solver|sparse|dnn|tensor)|nccl|npp|nv)\w*")


def write_objects(units: Sequence[Unit], scratch: Path) -> list[str]:
    paths = [scratch / f"{number}.o" for number in range(len(units))]
    for path, unit in zip(paths, units, strict=True):
        path.write_bytes(unit.products["o"])
    return list(map(str, paths))


def link(
    objects: Sequence[str], line: CommandLine, arch: str, scratch: Path, stand_ins: Sequence[str]
) -> Path:
    """With no `stand_ins`, it is for a GPU."""
    executable, folders = scratch / "program", [f"{toolkit()}/lib", str(scratch)]
    if stand_ins:
        libraries = [each for each in line.libraries if not _NVIDIAS.fullmatch(each)]
        libraries += ["-cudart=none", "-Xlinker=--no-as-needed"]
        libraries += [f"-l:{Path(each).name}" for each in stand_ins]
        libraries += [] if line.is_relocatable else ["-cudadevrt=none"]
    else:
        libraries = [*map(_installed, line.libraries), _installed("-lcuda")]
    searched = [flag for each in folders for flag in (f"-L{each}", f"-Xlinker=-rpath={each}")]
    command = [tools.nvcc(), target_flag(arch), *line.common, *objects, *searched]
    if stand_ins and line.is_relocatable:  # with -cudart=none, nvcc leaves this step out
        tools.run_or_refuse([*command, "-dlink", f"-o={scratch}/device.o"], scratch, "linking")
        command.append(f"{scratch}/device.o")
    tools.run_or_refuse([*command, *libraries, f"-o={executable}"], scratch, "linking")
    return executable


def _installed(flag: str) -> str:
    """NVIDIA's packages and its driver have libraries only under their versioned names."""
    name = f"lib{flag.removeprefix('-l')}.so"
    found = [each.name for each in Path(toolkit(), "lib").glob(f"{name}.*")]
    found += [f"{name}.1"] * (flag == "-lcuda")
    return f"-l:{found[0]}" if found and flag.startswith("-l") else flag
