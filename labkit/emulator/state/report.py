"""Findings, with each thread's source line. An error ends the launch, unless it keeps going."""

from typing import NoReturn

from labkit.emulator.state.grid import Cursor, Grid
from labkit.emulator.state.program import Program
from labkit.emulator.state.threads import Threads
from labkit.job import Binary
from labkit.ptx.syntax import Location
from labkit.results import Finding, Site
from labkit.results.findings import Dim3, Kind


class Fault(Exception):
    """Unwinds the emulator once an error has been recorded."""


def _coordinates(linear: int, sizes: Dim3) -> Dim3:
    return linear % sizes[0], linear // sizes[0] % sizes[1], linear // (sizes[0] * sizes[1])


class Report:
    def __init__(
        self, binary: Binary, program: Program, grid: Grid, cursor: Cursor, keep_going: bool
    ) -> None:
        self._binary, self._program, self._grid, self._cursor = binary, program, grid, cursor
        self.findings: list[Finding] = []
        self.ended_early, self._keeps_going = False, keep_going
        self._warned: set[tuple[Kind, Location]] = set()
        self._survived: set[tuple[Kind, frozenset[Location]]] = set()

    @property
    def errors(self) -> list[Finding]:
        return [each for each in self.findings if each.severity == "error"]

    def location(self, pc: int | None = None) -> Location:
        """An instruction's source line: by default, that of the one being executed."""
        instruction = self._program.instructions[self._cursor.pc if pc is None else pc]
        return self._binary.locate(instruction)[0]

    def site(self, thread: int, pc: int | None = None, note: str = "") -> Site:
        slot, in_block = divmod(int(thread), self._grid.stride)
        block = int(self._grid.block_numbers[slot])
        return self.site_in(block, in_block, self._cursor.pc if pc is None else pc, note)

    def site_in(self, block: int, thread: int, pc: int, note: str = "") -> Site:
        """For a thread of any block, even one that has ended."""
        (file, line), *callers = self._binary.locate(self._program.instructions[pc])
        return Site(
            file,
            line,
            _coordinates(block, self._grid.shape),
            _coordinates(thread, self._grid.block_shape),
            self._binary.source_line(file, line),
            tuple(callers),
            note,
            self._binary.excerpt(file, line),
        )

    def fail(
        self, kind: Kind, message: str, threads: Threads, row: int = 0, *also: Site, fix: str = ""
    ) -> NoReturn:
        """An error by `threads.ids[row]`, at the instruction that is being executed."""
        self.stop(Finding(kind, "error", message, (self.site(threads.ids[row]), *also), fix))

    def stop(self, *findings: Finding) -> NoReturn:
        self.findings += findings
        self.ended_early = True
        raise Fault

    def error(
        self, kind: Kind, message: str, threads: Threads, row: int = 0, *also: Site, fix: str = ""
    ) -> None:
        """As `fail`, for a mistake after which the launch could go on."""
        self.add_error(Finding(kind, "error", message, (self.site(threads.ids[row]), *also), fix))

    def add_error(self, finding: Finding) -> None:
        """A launch that keeps going reports each set of lines once."""
        if not self._keeps_going:
            self.stop(finding)
        key = finding.kind, frozenset((site.file, site.line) for site in finding.sites)
        if key not in self._survived:
            self._survived.add(key)
            self.findings.append(finding)

    def warn(
        self, kind: Kind, message: str, threads: Threads, row: int = 0, *also: Site, fix: str = ""
    ) -> None:
        if (kind, self.location()) not in self._warned:
            sites = (self.site(threads.ids[row]), *also)
            self.add_warning(Finding(kind, "warning", message, sites, fix))

    def add_warning(self, finding: Finding) -> None:
        """Once for each line, however many threads and blocks do the same."""
        key = finding.kind, self.location()
        if key not in self._warned:
            self._warned.add(key)
            self.findings.append(finding)
