"""Findings, with each thread's source line. The first error ends the launch."""

from __future__ import annotations

from typing import TYPE_CHECKING, NoReturn

import numpy as np

from labkit.emulator.threads import Threads
from labkit.results import Finding, Site
from labkit.results.findings import Dim3, Kind

if TYPE_CHECKING:
    from labkit.emulator.machine import Machine


class Fault(Exception):
    """Unwinds the emulator once an error has been recorded."""


def _coordinates(linear: int, sizes: Dim3) -> Dim3:
    return linear % sizes[0], linear // sizes[0] % sizes[1], linear // (sizes[0] * sizes[1])


def spans(numbers: np.ndarray | list[int]) -> str:
    """[0, 1, 2, 7] as "0-2, 7", cut short after a few spans."""
    values = np.unique(numbers)
    runs = np.split(values, np.flatnonzero(np.diff(values) != 1) + 1)
    texts = [f"{run[0]}-{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs]
    return ", ".join(texts[:4]) + (", ..." if len(texts) > 4 else "")


class Report:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.findings: list[Finding] = []
        self._warned: set[tuple[Kind, int]] = set()

    def site(self, thread: int, pc: int | None = None, note: str = "") -> Site:
        machine = self.machine
        instruction = machine.program.instructions[machine.pc if pc is None else pc]
        (file, line), *callers = machine.binary.locate(instruction)
        slot, in_block = divmod(int(thread), machine.stride)
        return Site(
            file,
            line,
            _coordinates(int(machine.block_numbers[slot]), machine.job.grid),
            _coordinates(in_block, machine.job.block),
            machine.binary.source_line(file, line),
            tuple(callers),
            note,
        )

    def fail(
        self, kind: Kind, message: str, threads: Threads, row: int = 0, *also: Site
    ) -> NoReturn:
        """An error by `threads.ids[row]`, at the instruction that is being executed."""
        self.stop(Finding(kind, "error", message, (self.site(threads.ids[row]), *also)))

    def stop(self, *findings: Finding) -> NoReturn:
        self.findings += findings
        raise Fault

    def warn(self, kind: Kind, message: str, threads: Threads, row: int = 0, *also: Site) -> None:
        """Once for each instruction, however many threads and blocks do the same."""
        if (kind, self.machine.pc) not in self._warned:
            self._warned.add((kind, self.machine.pc))
            sites = (self.site(threads.ids[row]), *also)
            self.findings.append(Finding(kind, "warning", message, sites))
