"""Which races become findings, and when an error among them ends the launch."""

from collections.abc import Mapping, Sequence

import numpy as np

from labkit.emulator.checks.race import Race
from labkit.emulator.checks.race_tolerances import RaceTolerances
from labkit.emulator.checks.race_wording import RaceWording
from labkit.emulator.checks.shadow import MOST_BYTES, Cells
from labkit.emulator.checks.unused_loads import UnusedLoads
from labkit.emulator.state.access import Access, Form
from labkit.emulator.state.barriers import ArrivingWarp
from labkit.emulator.state.block import Block
from labkit.emulator.state.events import Listener
from labkit.emulator.state.footprints import Pieces
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.region import Region
from labkit.emulator.state.shortcuts import Shortcut
from labkit.emulator.state.threads import Threads
from labkit.emulator.state.tickets import THREAD_SHIFT
from labkit.emulator.state.tolerances import Tolerance
from labkit.hardware.targets import WARP


class RaceReports(Listener):
    """The first pair to be seen is often in one warp, when the race is across the block.

    The advice differs, so such an error waits for the next barrier, in case a wider one follows.
    """

    spaces = ("global",)

    def __init__(self, machine: Machine, forms: Mapping[int, Form]) -> None:
        self._ordering, self._report = machine.ordering, machine.report
        self._grid, self._blocks = machine.grid, machine.blocks
        self._unused_loads = UnusedLoads(machine)
        self._tolerances = RaceTolerances(machine, forms, self._unused_loads)
        self._wording = RaceWording(machine)
        self._widths: dict[object, int] = {}  # of the pair that stands for each pair of lines
        self._holds_narrow_one = False
        self.has_met_race = False  # even one that is tolerated

    def announce(self, races: list[Race]) -> None:
        """The errors come first, from the widest on, and then the warnings."""
        self.has_met_race = True
        parts = [part for race in races for part in self._tolerances.sort_out(race)]
        errors = [race for tolerance, race in parts if tolerance is None]
        for race in sorted(errors, key=lambda each: -self._width(each).max()):
            self._announce_error(race)
        for tolerance, race in parts:
            if tolerance and tolerance.warns and not self._report.held:
                self._report.add(self._wording.finding(race, 0, tolerance))

    def _width(self, race: Race) -> np.ndarray:
        """For each pair: 0 in one warp, and otherwise the scope that holds both."""
        mine = self._ordering.known.identity[race.ids]
        in_one_warp = (race.earlier ^ mine) >> THREAD_SHIFT < WARP
        return np.where(in_one_warp, 0, self._ordering.scope_between(race.earlier, mine))

    def _announce_error(self, race: Race) -> None:
        report, widths = self._report, self._width(race)
        width, finding = int(widths.max()), self._wording.finding(race, int(widths.argmax()))
        if report.goes_on or report.ignores(finding):
            report.add(finding)
            lines = frozenset((site.file, site.line) for site in finding.sites)
            if self._widths.setdefault(lines, width) < width:
                self._widths[lines] = width
                report.restate(finding)
            return
        if not report.held or (width and self._holds_narrow_one):
            self._holds_narrow_one = not width
            report.hold(finding)
        may_widen = not width and self._grid.stride > WARP
        block = self._blocks[race.ids[0] // self._grid.stride]
        if not (may_widen or block.barriers or block.early_arrival):
            report.stop()

    def blocks_started(self, slots: np.ndarray) -> None:
        self._unused_loads.blocks_started(slots)

    def before_access(self, access: Access) -> None:
        is_result = access.form.verb == "store"
        if is_result and (races := self._unused_loads.released_by_store(access.threads)):
            self.announce(races)

    def shortcut_offered(self, shortcut: Shortcut) -> None:
        if shortcut.form.verb == "store":
            loads = self._unused_loads.racing_loads
            shortcut.conditions.append(lambda index: not loads)

    def barrier_opened(self, threads: Threads, arrivals: Sequence[ArrivingWarp]) -> None:
        if self._report.held:
            self._report.stop()

    def block_ended(self, block: Block) -> None:
        if self._report.held and not self._report.ended_early:
            self._report.stop()

    def check_noncoherent(
        self, threads: Threads, pieces: Pieces, written: np.ndarray, cells: Cells
    ) -> None:
        """Order does not help: that cache may keep what it read before the store."""
        tickets = written[cells.singly().firsts].reshape(len(cells.ids), -1).max(axis=1)
        if (count := int(np.count_nonzero(tickets))) and not self._report.held:
            row = int(np.flatnonzero(tickets)[0])
            place = self._wording.place(pieces.region, int(pieces.offsets[row]))
            message = f"ld.global.nc may not see what this launch stored at {place}"
            store = self._ordering.site(int(tickets[row]), "stored it")
            fix = "use a plain load, with no __ldg and no `const __restrict__` on that pointer"
            reader = Threads(cells.ids[row : row + 1], threads.stride)
            self._report.tolerate(
                Tolerance.NONCOHERENT_LOAD, "race", message, reader, 0, store, fix=fix, count=count
            )

    def give_up(self, region: Region, threads: Threads) -> None:
        message = (
            f"the launch has touched over {MOST_BYTES >> 20} MiB of {region.name}, so from here on "
            "that array is not checked for races"
        )
        self._report.warn("limit", message, threads, fix="check it at a smaller size")
