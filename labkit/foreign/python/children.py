"""The Python processes that an emulated one starts are emulated too, and tell it their errors.

They inherit an environment variable with the choices, and a PYTHONPATH that has `startup/` on it.
They answer through files in a folder of the first process's.
"""

import json
import os
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from labkit.foreign.python.choices import Choices
from labkit.results import Finding
from labkit.support.child import EMULATION_VARIABLE

_STARTUP = str(Path(__file__).with_name("startup"))


class Log:
    def __init__(self, folder: str) -> None:
        self.folder, self._errors_taken = folder, 0
        self._errors, self._launched = Path(folder, "errors"), Path(folder, "launched")

    def add_error(self, error: Finding) -> None:
        place = f" at {error.sites[0].file}:{error.sites[0].line}" if error.sites else ""
        entry = {"summary": f"{error.kind}{place}", "text": str(error)}
        # The folder is gone if this process has outlived the first.
        with suppress(FileNotFoundError), self._errors.open("ab", buffering=0) as file:
            file.write(json.dumps(entry).encode() + b"\n")

    def take_errors(self) -> list[dict[str, str]]:
        """The `summary` and the `text` of those that have been added since the last call."""
        lines = self._errors.read_text().split("\n")[:-1] if self._errors.exists() else []
        new, self._errors_taken = lines[self._errors_taken :], len(lines)
        return [json.loads(line) for line in new]

    def note_launch(self) -> None:
        with suppress(FileNotFoundError):
            self._launched.touch()

    def has_launch(self) -> bool:
        return self._launched.exists()


def variables_for(choices: Choices, log: Log) -> dict[str, str]:
    path = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    others = [each for each in path if each and each != _STARTUP]
    return {
        EMULATION_VARIABLE: json.dumps({"choices": asdict(choices), "log": log.folder}),
        "PYTHONPATH": os.pathsep.join([_STARTUP, *others]),
    }


def inherited() -> tuple[Choices, Log]:
    given = json.loads(os.environ[EMULATION_VARIABLE])
    return Choices(**given["choices"]), Log(given["log"])
