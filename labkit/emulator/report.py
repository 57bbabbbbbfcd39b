"""Findings, with each thread's source line. The first error ends the launch."""

from __future__ import annotations

from typing import TYPE_CHECKING, NoReturn

import numpy as np

from labkit.emulator.threads import Threads
from labkit.ptx.syntax import Location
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


def who(threads: list[int]) -> str:
    return f"thread{'s' * (len(set(threads)) > 1)} {spans(threads)}"


class Report:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.findings: list[Finding] = []
        self._warned: set[tuple[Kind, Location]] = set()

    def site(self, thread: int, pc: int | None = None, note: str = "") -> Site:
        machine = self.machine
        slot, in_block = divmod(int(thread), machine.stride)
        block = int(machine.block_numbers[slot])
        return self.site_in(block, in_block, machine.pc if pc is None else pc, note)

    def site_in(self, block: int, thread: int, pc: int, note: str) -> Site:
        """For a thread of any block, even one that has ended."""
        binary, job = self.machine.binary, self.machine.job
        (file, line), *callers = binary.locate(self.machine.program.instructions[pc])
        return Site(
            file,
            line,
            _coordinates(block, job.grid),
            _coordinates(thread, job.block),
            binary.source_line(file, line),
            tuple(callers),
            note,
            binary.excerpt(file, line),
        )

    def fail(
        self, kind: Kind, message: str, threads: Threads, row: int = 0, *also: Site, fix: str = ""
    ) -> NoReturn:
        """An error by `threads.ids[row]`, at the instruction that is being executed."""
        self.stop(Finding(kind, "error", message, (self.site(threads.ids[row]), *also), fix))

    def stop(self, *findings: Finding) -> NoReturn:
        self.findings += findings
        raise Fault

    def warn(
        self, kind: Kind, message: str, threads: Threads, row: int = 0, *also: Site, fix: str = ""
    ) -> None:
        if (kind, self.machine.location()) not in self._warned:
            sites = (self.site(threads.ids[row]), *also)
            self.add_warning(Finding(kind, "warning", message, sites, fix))

    def add_warning(self, finding: Finding) -> None:
        """Once for each line, however many threads and blocks do the same."""
        key = finding.kind, self.machine.location()
        if key not in self._warned:
            self._warned.add(key)
            self.findings.append(finding)
