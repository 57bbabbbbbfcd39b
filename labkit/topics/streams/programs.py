"""The two programs of `12_streams_and_waits`, each of which lacks a wait."""

from collections.abc import Iterable
from contextlib import redirect_stderr
from dataclasses import dataclass, replace
from io import StringIO
from pathlib import Path

from IPython.display import Markdown

from labkit.foreign.scripted import run_program
from labkit.results import ProgramRun
from labkit.support.paths import KERNELS
from labkit.topics.edits import Edits, edited_source
from labkit.views.source import show_source


@dataclass(frozen=True)
class Example:
    path: Path
    function: str  # that has the mistake
    size_name: str  # what the program's first argument counts
    repair: tuple[str, str]
    edits: Edits = ()

    @property
    def source(self) -> str:
        return edited_source(self.path, self.edits, count=1)

    def show(self) -> Markdown:
        return show_source(self.path, f"void {self.function}")

    def with_line(self, line: str, before: str) -> "Example":
        """With one more statement, in front of the first place where the text `before` stands."""
        return self.edited([(before, f"{line}\n  {before}")])

    def edited(self, edits: Iterable[tuple[str, str]]) -> "Example":
        return replace(self, edits=(*self.edits, *edits))

    def repaired(self) -> "Example":
        return self.with_line(*self.repair)

    def run(self, size: int, tries: int = 1, backend: str = "emulator") -> ProgramRun:
        """The findings are left for the lesson to show, so they are not printed too."""
        with redirect_stderr(StringIO()):
            return run_program(
                self.source, [size, tries], arch="sm_90a", backend=backend, name=self.path.name
            )


UPLOAD = Example(
    KERNELS / "streams/upload.cu",
    "upload_and_triple",
    "elements",
    repair=("cudaStreamWaitEvent(worker, uploaded);", "triple<<<"),
)
BATCHES = Example(
    KERNELS / "streams/batches.cu",
    "process_batches",
    "steps",
    repair=("cudaEventSynchronize(uploaded);", "for (int i = 0; i < SIZE; i++) staged[i]"),
)
