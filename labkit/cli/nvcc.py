"""`labkit-nvcc`: the command that takes nvcc's place in a project's own build."""

import os
import sys
from collections.abc import Sequence

from labkit.cli.signals import Interrupted, interrupt, on_ending_signals
from labkit.foreign.toolkit import compiler
from labkit.foreign.toolkit.folder import toolkit_folder
from labkit.hardware.targets import Target
from labkit.results import CompileError


def main(words: Sequence[str]) -> int:
    with on_ending_signals(interrupt):
        try:
            if list(words) == ["--print-toolkit"]:
                print(toolkit_folder())
                return 0
            return compiler.run(words, _arch())
        except CompileError as error:
            print(error, file=sys.stderr)
        except (ValueError, OSError) as error:
            print(f"labkit-nvcc: {error}", file=sys.stderr)
        except Interrupted as interruption:
            return 128 + interruption.number  # what a shell reports
    return 1


def _arch() -> str | None:
    try:
        return str(Target.parse(arch)) if (arch := os.environ.get("LABKIT_ARCH")) else None
    except ValueError as error:
        raise ValueError(f"LABKIT_ARCH: {error}") from None
