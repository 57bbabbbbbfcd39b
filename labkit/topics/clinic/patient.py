"""A kernel with a mistake, how to launch it, and the edit that mends it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from IPython.display import Markdown

from labkit.core.launch import Kernel
from labkit.core.module import compile
from labkit.debugger import debug
from labkit.debugger.stepper import Stepper
from labkit.recordings.formats import Format, origin
from labkit.results import KernelError, Run
from labkit.support.paths import KERNELS
from labkit.support.watching import kept_until_edited
from labkit.topics.edits import BadEdit, Edits, edited_source
from labkit.views.findings import explain
from labkit.views.source import changes, fenced

SOURCES = KERNELS / "clinic"
RECORDING = Path(__file__).with_name("data") / "symptoms.json"
FORMAT = Format("python -m tools.record_symptoms", RECORDING, {"cases": dict})


@dataclass(frozen=True, eq=False)
class Examination:
    run: Run
    right: bool  # whether the launch ended, with NumPy's result
    out: np.ndarray | None = None  # what it wrote, if it ended
    expected: np.ndarray | None = None

    @property
    def kinds(self) -> list[str]:
        return [finding.kind for finding in self.run.findings]

    @property
    def healthy(self) -> bool:
        return self.right and not self.run.findings

    def _repr_html_(self) -> str:
        ended = all(finding.severity == "warning" for finding in self.run.findings)
        note = f"The result is {'right' if self.right else 'wrong'}." if ended else ""
        return replace(explain(self.run), note=note)._repr_html_()


@dataclass(frozen=True, repr=False)
class Patient:
    name: str
    grid: int
    block: int
    # From `numbers` and zeros of the result's shape, the kernel's arguments.
    arguments: Callable[[np.ndarray, np.ndarray], tuple[Any, ...]]
    expected: Callable[[np.ndarray], np.ndarray]
    fix: tuple[str, str]  # text of the source, and what replaces it
    arch: str = "sm_90a"
    edits: Edits = ()

    def __repr__(self) -> str:
        return self.source

    @property
    def source(self) -> str:
        return edited_source(SOURCES / f"{self.name}.cu", self.edits, count=1)

    def _repr_markdown_(self) -> str:
        """The source, or once it has been edited, the change."""
        if not self.edits:
            return fenced(self.source, "c++")
        before, after = (each.source.splitlines() for each in (replace(self, edits=()), self))
        return f"**The change:**\n\n{changes(before, after)}"

    def edited(self, old: str, new: str) -> "Patient":
        """With `new` in the first place where its source has `old`."""
        return replace(self, edits=(*self.edits, (old, new)))

    @property
    def repaired(self) -> "Patient":
        return self.edited(*self.fix)

    @property
    def kernel(self) -> Kernel:
        return self._compiled()

    @kept_until_edited
    def _compiled(self) -> Kernel:
        name = f"{self.name}.cu"
        module = compile(self.source, self.arch, include_dirs=[SOURCES], name=name)
        if not list(module):
            raise BadEdit(f"the edits leave no kernel in {name}")
        return module[next(iter(module))]

    def _arrays(self, data_seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Random numbers, zeros for the result, and what that should become."""
        numbers = np.random.default_rng(data_seed).integers(256, size=(8, 256), dtype=np.int32)
        expected = np.asarray(self.expected(numbers), np.int32)
        return numbers, np.zeros(expected.shape, np.int32), expected

    def examine(self, data_seed: int = 0, **options: Any) -> Examination:
        """Launch it on random numbers, by default on the emulator. An error is not raised."""
        (numbers, out, expected), options = (
            self._arrays(data_seed),
            {"backend": "emulator"} | options,
        )
        try:
            run = self.kernel(self.grid, self.block, self.arguments(numbers, out), **options)
        except KernelError as error:
            return Examination(error.run, False)
        return Examination(run, np.array_equal(out, expected), out, expected)

    def debug(self, **options: Any) -> Stepper:
        """The same launch, stopped before its first line."""
        arguments = self.arguments(*self._arrays(0)[:2])
        return debug(self.kernel, self.grid, self.block, arguments, **options)

    def symptom(self) -> Markdown:
        """What the unedited kernel did on a GPU, and what compute-sanitizer said of it."""
        return self._recorded("faulty", "Symptom")

    def recovery(self) -> Markdown:
        """The same for the kernel with its fix."""
        return self._recorded("repaired", "With the fix")

    def _recorded(self, version: str, heading: str) -> Markdown:
        recording = FORMAT.recorded()
        if self.name not in recording["cases"]:
            raise ValueError(f"{self.name} needs Blackwell, so it has never run on a GPU here")
        seen = recording["cases"][self.name][version]
        text = f"**{heading}:** {seen['symptom']}."
        if tool := recording["cases"][self.name]["tool"]:
            text += (
                f" compute-sanitizer's {tool} {'reports it' if seen['flagged'] else 'is silent'}."
            )
        elif "tools" in recording:
            text += " All of compute-sanitizer's tools are silent."
        return Markdown(f"{text} <small>{origin(recording)}.</small>")
