"""Trying different waits in the lesson's programs: its explorer, and its exercises' checks."""

from contextlib import redirect_stdout
from dataclasses import replace
from io import StringIO
from typing import Any

from labkit.results import ProgramRun
from labkit.topics.streams.programs import BATCHES, UPLOAD, Example
from labkit.views import Explorer, draw_streams
from labkit.views.exercises import expect
from labkit.views.picture import Picture

_SMALL = 32
WAITS = (
    "cudaStreamWaitEvent(loader, uploaded);",
    "cudaStreamWaitEvent(worker, uploaded);",
    "cudaStreamSynchronize(loader);",
    "cudaStreamSynchronize(worker);",
)


def _quietly(example: Example) -> ProgramRun:
    with redirect_stdout(StringIO()):
        return example.run(_SMALL)


def wait_explorer() -> Explorer:
    """Each of the waits, in front of the launch in upload.cu."""
    programs = {line: _quietly(UPLOAD.with_line(line, UPLOAD.repair[1])) for line in WAITS}

    def draw(wait: str = WAITS[0]) -> Picture:
        return replace(draw_streams(programs[wait]), title=f"upload.cu, with {wait}")

    return Explorer(draw, wait=WAITS)


def _is_clean(example: Example) -> ProgramRun:
    program = _quietly(example)
    for finding in program.findings:
        expect(False, f"{finding.message}.")
    expect(program.stdout.startswith("wrong in 0"), "the program's results are wrong.")
    return program


def _as_statement(answer: Any) -> str:
    expect(isinstance(answer, str), f"give a line of C++ in quotes, and not {answer!r}.")
    return str(answer).strip().removesuffix(";") + ";"


def repairs_batches(answer: Any) -> bool:
    """The host may wait for the upload, but not for the kernel behind it."""
    program = _is_clean(BATCHES.with_line(_as_statement(answer), BATCHES.repair[1]))
    launches = [each for each in program.timeline.pieces if each.name == "process"]
    waits = [each for each in program.timeline.pieces if each.is_on_host]
    awaited = {
        serial for each in waits if each.serial < launches[-1].serial for serial in each.after
    }
    return expect(
        not any(each.serial in awaited for each in launches),
        "that has no race, but the host now waits for each kernel too, which leaves the GPU idle.",
    )


def orders_upload_by_its_stream(answer: Any) -> bool:
    """The answer takes the place of `loader` in the upload."""
    expect(isinstance(answer, str), f"give a stream's name in quotes, and not {answer!r}.")
    _is_clean(
        UPLOAD.edited([("cudaMemcpyHostToDevice, loader", f"cudaMemcpyHostToDevice, {answer}")])
    )
    return True
