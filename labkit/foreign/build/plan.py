"""The commands that nvcc would run for a command line, as `nvcc --dryrun` lists them.

By then nvcc has read its options files and its environment variables, so labkit need not.
"""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from labkit.foreign.build import tools
from labkit.results import CompileError

_VARIABLE = re.compile(r"(\w+)=(.*)", re.DOTALL)
_OWN_WORK = "-- "  # begins what nvcc does itself, with no command


@dataclass(frozen=True)
class Step:
    command: str  # for a shell

    @cached_property
    def words(self) -> list[str]:
        return shlex.split(self.command)

    @property
    def tool(self) -> str:
        return Path(self.words[0]).name

    @property
    def output(self) -> str:
        return self.value_of("-o")

    def value_of(self, flag: str) -> str:
        """Of its last use, or "" if it has none."""
        pairs = zip(self.words, self.words[1:], strict=False)
        return dict(pairs).get(flag, "")


@dataclass(frozen=True)
class Plan:
    steps: list[Step]
    variables: dict[str, str]  # what nvcc adds to the environment of the steps
    remarks: str  # its own warnings
    scratch: Path

    @classmethod
    def of(cls, arguments: Sequence[str], scratch: Path) -> "Plan":
        if odd := re.search('[,:$`"]', str(scratch)):
            raise CompileError(
                f"nvcc cannot work in {scratch.parent}, because of the {odd[0]!r} in that name. "
                "Set TMPDIR to another folder"
            )
        listing = tools.run_or_refuse([tools.nvcc(), "--dryrun", *arguments], scratch, "planning")
        steps, variables, remarks = [], {}, []
        for line in listing.split("\n"):
            command = line.removeprefix("#$ ")
            if command == line:
                remarks.append(line)
            elif variable := _VARIABLE.fullmatch(command):
                variables[variable[1]] = variable[2]
            elif not command.startswith(_OWN_WORK):
                steps.append(Step(command))
        return cls(steps, variables, "\n".join(remarks), scratch)

    @property
    def is_relocatable(self) -> bool:
        """Device code in one file can then call that in another."""
        return any("--device-c" in step.words for step in self.steps)

    def steps_of(self, tool: str) -> list[Step]:
        return [step for step in self.steps if step.tool == tool]

    def run(self, commands: Sequence[str], activity: str) -> tuple[bool, str]:
        """Run them as nvcc would. Returns whether all succeeded, and what they printed."""
        script = " && ".join(commands)
        return tools.run_tool(["sh", "-c", script], self.scratch, activity, self.variables)
