"""What `labkit-nvcc` does with a command line.

It compiles each source as `labkit exec` does, and leaves all else to the real nvcc.
"""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from labkit.foreign.build import linking, records, tools
from labkit.foreign.build.command_line import SOURCE_SUFFIXES, CommandLine
from labkit.foreign.build.images import virtual_name
from labkit.foreign.build.program import Build
from labkit.foreign.build.units import Source, Unit, without_resources
from labkit.foreign.toolkit.folder import toolkit_folder

_COMPILES = {"-c": [], "-dc": ["-rdc=true"], "-dw": ["-rdc=false"]}  # with the flags each implies
_LINKS = {"-dlink", "-lib", "-shared", "-run"}
_ASKS_FOR_RESOURCES = re.compile(r"--?(res-usage|resource-usage|(Xptxas|ptxas-options)=.*-v.*)")
_SPECIAL_TO_MAKE = {" ": "\\ ", "#": "\\#", "$": "$$"}


def run(words: Sequence[str], arch: str | None) -> int:
    """Returns the exit status. `arch` is the card to build for, if the flags are not to choose."""
    line, folder = CommandLine.read(words), toolkit_folder()
    implied = [flag for action in line.actions for flag in _COMPILES.get(action, [])]
    names = [each for each in line.files if line.language or each.endswith(SOURCE_SUFFIXES)]
    line = replace(line, common=[*line.common, *implied])
    build = Build([Source(each) for each in names], line, arch)
    if not (line.files or line.libraries):  # such as --version
        return _nvcc(words)
    if "-v" in line.outputs or "-dryrun" in line.actions:
        status = _show_steps(build, folder)
        if status or "-dryrun" in line.actions:
            return status
    compiles = bool(_COMPILES.keys() & line.actions)
    if set(line.actions) - _LINKS - _COMPILES.keys() or (compiles and names != line.files):
        # The emulator needs PTX in a fat binary, and nvcc cannot tell what `native` is here.
        needs_image = "-fatbin" in line.actions or any("native" in each for each in line.targets)
        return _nvcc(_whole_line(build) if needs_image else words)
    if compiles and (not names or (len(names) > 1 and {"-o", "-MF"} & line.outputs.keys())):
        return _nvcc(words)  # which has its own words for what is wrong
    for name in names:
        if not os.path.isfile(name):
            raise FileNotFoundError(f"there is no file {name}")
    _show_messages(build)
    for unit in build.units:
        output = _object_name(unit, line.outputs)
        if {"-MD", "-MMD"} & line.outputs.keys():
            _write_dependencies(unit, output, line.outputs)
        if compiles:
            output.write_bytes(records.object_with_record(unit))
    return 0 if compiles else _link(build, [n for n in line.files if n not in names], folder)


def _nvcc(words: Sequence[str]) -> int:
    return subprocess.run([tools.nvcc(), *words], close_fds=False).returncode


def _whole_line(build: Build) -> list[str]:
    """What the user typed, with the one image that labkit builds in place of the targets."""
    line = build.line
    outputs = [f"{flag}={value}" if value else flag for flag, value in line.outputs.items()]
    targets = [build.image.flag]
    if {"-ptx", "-cubin"} & set(line.actions):  # these take only one kind of code
        targets = [f"-arch={build.image.target}"]
    elif "-fatbin" in line.actions:  # the program that loads it may be run on any of those cards
        virtual = dict.fromkeys(virtual_name(each.virtual) for each in build.images)
        targets += ["-lineinfo", *(f"-gencode=arch={each},code={each}" for each in virtual)]
    flags = [*line.actions, *line.language, *line.common, *outputs, *targets]
    return [*(each for each in flags if each != "-v"), *line.files, *line.libraries]


def _show_steps(build: Build, folder: Path) -> int:
    """CMake learns from this listing where the toolkit is, and how to link with the runtime."""
    command = [tools.nvcc(), "--dryrun", *_whole_line(build)]
    done = subprocess.run(command, stderr=subprocess.PIPE)
    top = re.search(rb"^#\$ TOP=(.*)", done.stderr, re.MULTILINE)
    listing = done.stderr.replace(top[1], os.fsencode(folder)) if top else done.stderr
    sys.stderr.buffer.write(listing)
    sys.stderr.flush()
    return done.returncode


def _show_messages(build: Build) -> None:
    in_full = any(map(_ASKS_FOR_RESOURCES.fullmatch, build.line.common))
    logs = [unit.log if in_full else without_resources(unit.log) for unit in build.units]
    for message in filter(None, [*logs, *build.own_warnings]):
        print(message, file=sys.stderr, flush=True)


def _object_name(unit: Unit, outputs: dict[str, str]) -> Path:
    usual = Path(outputs.get("-odir", ""), f"{Path(unit.source.name).stem}.o")
    return Path(outputs.get("-o", usual))


def _write_dependencies(unit: Unit, output: Path, outputs: dict[str, str]) -> None:
    """A rule for Make or Ninja. nvcc is not asked, since the unit may have come from the cache."""
    escapes = str.maketrans(_SPECIAL_TO_MAKE)
    wanted = (name for name, is_system in unit.headers.items() if "-MD" in outputs or not is_system)
    headers = [name.translate(escapes) for name in wanted if os.path.isfile(name)]
    target = outputs.get("-MT", outputs.get("-o", str(output)).translate(escapes))
    rules = [" \\\n    ".join([f"{target} : {unit.source.name.translate(escapes)}", *headers])]
    if "-MP" in outputs:
        rules += [f"{name}:" for name in headers]
    path = Path(outputs.get("-MF") or output.with_suffix(".d"))
    path.write_bytes(os.fsencode("\n\n".join(rules) + "\n"))


def _link(build: Build, other_files: list[str], folder: Path) -> int:
    """nvcc links the runtime by itself, and the folder has the same library under every name."""
    line = build.line
    libraries = [each for each in line.libraries if not linking.NVIDIAS_LIBRARY.fullmatch(each)]
    if any(re.search(r"(^|[=, ])--?static\b(?!-)", each) for each in line.common + libraries):
        raise ValueError("labkit's stand-in for CUDA is a shared library, so leave out -static")
    outputs = [f"{flag}={line.outputs[flag]}" for flag in ("-o", "-odir") if flag in line.outputs]
    flags = [*line.actions, build.image.flag, f"-L{folder}/lib64", *line.common, *outputs]
    with tempfile.TemporaryDirectory(prefix="labkit-") as scratch:
        objects = []
        for number, unit in enumerate(build.units, 1):
            objects.append(f"{scratch}/{number}-{Path(unit.source.name).stem}.o")
            Path(objects[-1]).write_bytes(records.object_with_record(unit))
        return _nvcc([*flags, *objects, *other_files, *libraries])
