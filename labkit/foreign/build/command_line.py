"""An nvcc command line, as a Makefile would have it, sorted into files, targets and flags."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from labkit.hardware.targets import Target

SOURCE_SUFFIXES = (".cu", ".cpp", ".cc", ".cxx", ".c")
_LIBRARY = re.compile(r".*\.(o|a|so(\.\d+)*)")
_TARGET_FLAGS = "-arch --gpu-architecture -code --gpu-code -gencode --generate-code".split()
_REPLACED_FLAGS = "-o --output-file -cudart --cudart".split()
_LINK_FLAGS = "-l --library -L --library-path -Xlinker --linker-options".split()
_LANGUAGE_FLAGS = "-x --x".split()
_OTHERS_WITH_A_VALUE = """-I --include-path -isystem --system-include -include --pre-include -D
    --define-macro -U --undefine-macro -Xcompiler --compiler-options -Xptxas --ptxas-options
    -std --std -ccbin --compiler-bindir -maxrregcount --maxrregcount -rdc --relocatable-device-code
    -default-stream --default-stream -t --threads -diag-suppress --diag-suppress -Werror --Werror
    -O --optimize -fmad --fmad -ftz --ftz -prec-div --prec-div -prec-sqrt --prec-sqrt
    -Xcudafe""".split()
_WITH_A_VALUE = _TARGET_FLAGS + _REPLACED_FLAGS + _LINK_FLAGS + _LANGUAGE_FLAGS
_WITH_A_VALUE += _OTHERS_WITH_A_VALUE
_MAKE_NO_PROGRAM = """-c --compile -dc --device-c -E --preprocess -ptx --ptx -cubin --cubin -fatbin
    --fatbin -lib --lib -shared --shared -run --run -M -MM -dryrun --dryrun""".split()


@dataclass
class CommandLine:
    files: list[str] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)
    language: list[str] = field(default_factory=list)  # the linker must not see these flags
    common: list[str] = field(default_factory=list)
    libraries: list[str] = field(default_factory=list)  # and other flags for the linker alone

    @classmethod
    def parse(cls, words: Iterable[str]) -> "CommandLine":
        line, remaining = cls(), iter(words)
        for word in remaining:
            flag, joined, value = word.partition("=")
            if flag in _WITH_A_VALUE and not joined and not (value := next(remaining, "")):
                raise ValueError(f"{flag} needs a value")
            line._take(flag, f"{flag}={value}" if flag in _WITH_A_VALUE else word)
        return line

    def _take(self, flag: str, word: str) -> None:
        if flag in _MAKE_NO_PROGRAM:
            raise ValueError(f"{flag} does not apply: labkit builds the program, and then runs it")
        if flag in _TARGET_FLAGS:
            names = re.findall(r"(?:sm|compute)_(\w+)", word)
            self.targets += [Target.parse(f"sm_{name}") for name in names]
        elif flag in _LANGUAGE_FLAGS:
            self.language.append(word)
        elif flag in _LINK_FLAGS or re.match(r"-[lL](?!ineinfo)", word):
            self.libraries.append(re.sub(r"^(-l|--library)=", "-l", word))
        elif word.startswith("-"):
            self.common += [] if flag in _REPLACED_FLAGS else [word]
        elif _LIBRARY.fullmatch(word):
            self.libraries.append(word)
        else:
            self.files.append(word)

    @property
    def library_files(self) -> list[str]:
        return [each for each in self.libraries if not each.startswith("-")]

    @property
    def is_relocatable(self) -> bool:
        """Device code in one file can then call that in another."""
        return bool({"-rdc=true", "--relocatable-device-code=true"} & set(self.common))


def checked_file(name: str | Path) -> str:
    if Path(name).suffix not in SOURCE_SUFFIXES:
        raise ValueError(f"{name} is not a source file: those end in {', '.join(SOURCE_SUFFIXES)}")
    if not Path(name).is_file():
        raise FileNotFoundError(f"there is no file {name}")
    return str(name)
