"""An nvcc command line, as a Makefile would have it, sorted into files, targets and flags."""

import os
import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from labkit.foreign.build.flags import SHORT_NAMES, WITH_A_VALUE

SOURCE_SUFFIXES = (".cu", ".cpp", ".cc", ".cxx", ".c")
LIBRARY = re.compile(r".*\.(o|obj|a|so(\.\d+)*)")
_TARGET_FLAGS = "-arch -code -gencode".split()
_ANY_CARD = re.compile(r".*=(all|all-major|native)")
# These say where nvcc's products go, and what it prints. labkit sees to that itself.
_OUTPUT_FLAGS = "-o -odir -MF -MT -MD -MMD -MP -v".split()
# labkit keeps the intermediate files in a folder of its own, and chooses the runtime to link.
# Link-time optimisation would leave no PTX to run. Threads only help to build several images.
_DROPPED_FLAG = re.compile(r"-(keep|keep-dir|save-temps|cudart|d?lto|t\d*)")
_LINK_FLAGS = "-L -Xlinker".split()
# Each of these asks for something other than a program.
_ACTIONS = """-c -dc -dw -dlink -lib -shared -run -E -M -MM -cuda -ptx -cubin -fatbin -ltoir
    -optix-ir -dryrun -clean""".split()
_DEEPEST_OPTIONS_FILE = 15  # nvcc's own limit


@dataclass
class CommandLine:
    files: list[str] = field(default_factory=list)
    targets: list[str] = field(default_factory=list)  # -gencode and the like, for nvcc to read
    language: list[str] = field(default_factory=list)  # the linker must not see these flags
    common: list[str] = field(default_factory=list)
    libraries: list[str] = field(default_factory=list)  # and other flags for the linker alone
    actions: list[str] = field(default_factory=list)  # by their short names, such as -c
    outputs: dict[str, str] = field(default_factory=dict)  # by the flag's short name

    @classmethod
    def read(cls, words: Iterable[str], depth: int = 0) -> "CommandLine":
        line = cls()
        line._take_all(words, depth)
        return line

    @classmethod
    def parse(cls, words: Iterable[str]) -> "CommandLine":
        """For a program that labkit is to build and then run."""
        line = cls.read(words)
        for flag in line.actions:
            raise ValueError(f"{flag} does not apply: labkit builds the program, and then runs it")
        for word in (*line.files, *line.targets, *line.common, *line.libraries):
            if re.search("[$`]", word):
                raise ValueError(
                    f"nvcc gives its arguments to a shell, so {word} cannot have $ or `"
                )
        return line

    def _take_all(self, words: Iterable[str], depth: int) -> None:
        remaining = iter(words)
        for word in remaining:
            typed, joined, value = word.partition("=")
            flag = SHORT_NAMES.get(typed, typed)
            if flag in WITH_A_VALUE:
                given = value if joined else next(remaining, None)
                if given is None:
                    raise ValueError(f"{typed} needs a value")
                word, value = f"{typed}={given}", given
            if flag == "-optf":
                for name in value.split(","):
                    self._take_options_file(name, depth + 1)
            elif value or (word and flag not in WITH_A_VALUE):  # Make leaves empty ones behind
                self._take(flag, value, word)

    def _take_options_file(self, name: str, depth: int) -> None:
        """nvcc is left to read one that has only ordinary flags, with its own rules for quotes."""
        if depth > _DEEPEST_OPTIONS_FILE:
            raise ValueError(f"the options file {name} includes itself")
        if not os.path.isfile(name):
            raise FileNotFoundError(f"there is no options file {name}")
        words = shlex.split(os.fsdecode(Path(name).read_bytes()))
        inside = self.read(words, depth)
        flags = (SHORT_NAMES.get(flag := word.partition("=")[0], flag) for word in words)
        drops_any = any(map(_DROPPED_FLAG.fullmatch, flags))
        if inside == CommandLine(common=inside.common) and not drops_any:
            self.common.append(f"--options-file={name}")
        else:
            self._take_all(words, depth)

    def _take(self, flag: str, value: str, word: str) -> None:
        if flag in _ACTIONS:
            self.actions.append(flag)
        elif flag in _OUTPUT_FLAGS:
            self.outputs[flag] = value
        elif _DROPPED_FLAG.fullmatch(flag):
            return
        elif flag in _TARGET_FLAGS:
            self.targets.append(word.replace("lto_", "sm_"))
        elif flag == "-x":
            self.language.append(word)
        elif flag == "-l" or (flag.startswith("-l") and flag not in SHORT_NAMES.values()):
            names = value if flag == "-l" else word.removeprefix("-l")
            self.libraries += [f"-l{name}" for name in names.split(",")]
        elif flag in _LINK_FLAGS or word.startswith("-L"):
            self.libraries.append(word)
        elif word.startswith("-"):
            self.common.append(word)
        elif LIBRARY.fullmatch(word):
            self.libraries.append(word)
        else:
            self.files.append(word)

    @property
    def fits_any_card(self) -> bool:
        return any(map(_ANY_CARD.fullmatch, self.targets))


def checked_file(name: str | Path) -> str:
    if Path(name).suffix not in SOURCE_SUFFIXES:
        raise ValueError(f"{name} is not a source file: those end in {', '.join(SOURCE_SUFFIXES)}")
    if not Path(name).is_file():
        raise FileNotFoundError(f"there is no file {name}")
    return str(name)
