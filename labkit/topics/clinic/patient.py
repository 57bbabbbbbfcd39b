"""A kernel with a mistake, how to launch it, and the edit that mends it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from IPython.display import Markdown

from labkit.core.launch import Kernel
from labkit.core.module import compile
from labkit.results import KernelError, Run
from labkit.support.paths import KERNELS
from labkit.support.watching import kept_until_edited, read_source
from labkit.topics import measuring
from labkit.views.findings import explain
from labkit.views.source import changes, fenced

SOURCES = KERNELS / "clinic"
FORMAT_VERSION = 1
RECORDING = Path(__file__).with_name("data") / "h100_symptoms.json"


@dataclass(frozen=True, eq=False)
class Examination:
    run: Run
    right: bool  # whether the launch ended, with NumPy's result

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
    edits: tuple[tuple[str, str], ...] = ()

    def __repr__(self) -> str:
        return self.source

    @property
    def source(self) -> str:
        text = read_source(SOURCES / f"{self.name}.cu")
        for old, new in self.edits:
            if old not in text:
                raise ValueError(f"{self.name}.cu does not contain {old!r}")
            text = text.replace(old, new, 1)
        return text

    def _repr_markdown_(self) -> str:
        """The source, or once it has been edited, the change."""
        if not self.edits:
            return fenced(self.source, "c++")
        before, after = (each.source.splitlines() for each in (replace(self, edits=()), self))
        return f"**The change:**\n\n{changes(before, after)}"

    def edited(self, old: str, new: str) -> "Patient":
        return replace(self, edits=(*self.edits, (old, new)))

    @property
    def repaired(self) -> "Patient":
        return self.edited(*self.fix)

    @property
    @kept_until_edited
    def kernel(self) -> Kernel:
        module = compile(self.source, self.arch, include_dirs=[SOURCES], name=f"{self.name}.cu")
        return module[next(iter(module))]

    def examine(self, data_seed: int = 0, **options: Any) -> Examination:
        """Launch it on random numbers, by default on the emulator. An error is not raised."""
        numbers = np.random.default_rng(data_seed).integers(256, size=(8, 256), dtype=np.int32)
        expected = np.asarray(self.expected(numbers), np.int32)
        out, options = np.zeros(expected.shape, np.int32), {"backend": "emulator"} | options
        try:
            run = self.kernel(self.grid, self.block, self.arguments(numbers, out), **options)
        except KernelError as error:
            return Examination(error.run, False)
        return Examination(run, np.array_equal(out, expected))

    def symptom(self) -> Markdown:
        """What the unedited kernel did on a GPU, and what compute-sanitizer said of it."""
        recording = measuring.read_recording(RECORDING, FORMAT_VERSION)
        if self.name not in recording["cases"]:
            raise ValueError(f"{self.name} needs Blackwell, so it has never run on a GPU here")
        seen = recording["cases"][self.name]["faulty"]
        text = f"**Symptom:** {seen['symptom']}."
        if tool := recording["cases"][self.name]["tool"]:
            text += (
                f" compute-sanitizer's {tool} {'reports it' if seen['flagged'] else 'is silent'}."
            )
        return Markdown(f"{text} <small>{measuring.origin(recording)}.</small>")
