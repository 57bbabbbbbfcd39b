"""From its init to its inval, an mbarrier's eight bytes are for mbarrier instructions alone."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from labkit.emulator.state.access import Access
from labkit.emulator.state.barriers import MBarrier
from labkit.emulator.state.block import Block
from labkit.emulator.state.events import Listener
from labkit.emulator.state.footprints import Pieces
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.operations import UNITS, Operation
from labkit.emulator.state.threads import Threads
from labkit.emulator.state.tickets import TIME, agent_of, thread_of
from labkit.emulator.state.tolerances import Tolerance
from labkit.hardware.targets import WARP
from labkit.results import Finding, Site

_BYTES = 8


@dataclass
class _Life:
    barrier: MBarrier
    waits: np.ndarray  # for each thread of its block, the time and the position of its latest
    signals: dict[int, int] = field(default_factory=dict)  # each agent's latest ticket for it
    is_used: bool = False
    invalidated: Site | None = None
    overwritten: Site | None = None


class MBarrierLifetimes(Listener):
    spaces = ("shared",)

    def __init__(self, machine: Machine) -> None:
        self._report, self._ordering = machine.report, machine.ordering
        self._describe, self._stride = machine.describe_mbarrier, machine.grid.stride
        self._cursor = machine.cursor
        slots, size = machine.memory.shared.shape
        self._is_live = np.zeros((slots, size // _BYTES), bool)
        self._low, self._high = size, 0  # the addresses that all lie between
        self._lives: dict[int, dict[int, _Life]] = defaultdict(dict)  # by slot and address
        # By slot and address. They are told at the end, since a use before then is an error.
        self._reuses: dict[int, dict[int, Finding]] = defaultdict(dict)

    def _life_of(self, barrier: MBarrier) -> _Life:
        return self._lives[barrier.slot][barrier.address]

    def mbarrier_changed(
        self, threads: Threads, barrier: MBarrier, action: str, amount: int, pc: int
    ) -> None:
        if action != "init":
            return
        slot, address = barrier.slot, barrier.address
        if self._is_live[slot, address // _BYTES]:
            self._check_second_init(threads, self._life_of(barrier))
        self._lives[slot][address] = _Life(barrier, np.zeros((2, self._stride), np.int64))
        self._is_live[slot, address // _BYTES] = True
        self._low, self._high = min(self._low, address), max(self._high, address + _BYTES)

    def _check_second_init(self, threads: Threads, life: _Life) -> None:
        made = life.barrier.made
        is_same_instruction = self._ordering.pc_of(made) == self._cursor.pc
        if is_same_instruction and not life.is_used and thread_of(made) != threads.in_block[0]:
            return  # several warps run the one init, as they would at once in another schedule
        self._check_idle(threads, life, "initialised again")
        message = f"{self._describe(life.barrier)} is initialised again, with no inval before it"
        first = self._ordering.site(made, "the first init")
        fix = (
            "put mbarrier.inval before it, or do not initialise it again, and go on flipping the "
            "parity of its waits"
        )
        self._report.tolerate(Tolerance.NO_INVAL, "lifetime", message, threads, 0, first, fix=fix)

    def mbarrier_invalidated(self, threads: Threads, barrier: MBarrier) -> None:
        life = self._life_of(barrier)
        self._check_idle(threads, life, "invalidated")
        life.invalidated = self._report.site(threads.first, note="invalidates it")
        self._is_live[barrier.slot, barrier.address // _BYTES] = False

    def _check_idle(self, threads: Threads, life: _Life, verb: str) -> None:
        if user := self._unfinished_signal(threads, life) or self._unfinished_wait(threads, life):
            message = f"{self._describe(life.barrier)} is {verb} while it may still be in use"
            barrier = self._report.terms.block_barrier
            fix = f"wait for its last phase, and then put {barrier} before this"
            self._report.error("race", message, threads, 0, user, fix=fix)

    def _unfinished_signal(self, threads: Threads, life: _Life) -> Site | None:
        tickets = np.array([*life.signals.values()], np.int64)
        if not len(tickets := tickets[~self._ordering.follows(threads.ids, tickets)]):
            return None
        ticket = tickets.item(0)
        return self._ordering.site(ticket, f"the {UNITS[agent_of(ticket)].name} that signals it")

    def _unfinished_wait(self, threads: Threads, life: _Life) -> Site | None:
        """One thread can speak for its warp, as it does when a cuda::pipeline is destroyed."""
        (times, pcs), start = life.waits, life.barrier.slot * self._stride
        waiters = np.flatnonzero(times)
        tickets = self._ordering.known.identity[start + waiters] | times[waiters]
        done = waiters[self._ordering.follows(threads.ids, tickets)]
        if len(done) == len(waiters):
            return None
        if not len(late := waiters[~np.isin(waiters // WARP, done // WARP)]):
            return None
        return self._report.site(start + late[0], pcs.item(late[0]), "may still be waiting on it")

    def mbarrier_polled(self, threads: Threads, barrier: MBarrier, passed: np.ndarray) -> None:
        """Whatever these threads release from now on has at least the next time."""
        times, pcs = self._life_of(barrier).waits
        times[threads.in_block], pcs[threads.in_block] = self._ordering.now + 1, self._cursor.pc

    def operation_under_way(self, operation: Operation) -> None:
        assert operation.signal
        self._life_of(operation.signal.barrier).signals[operation.ticket & ~TIME] = operation.ticket

    def mbarrier_used(self, threads: Threads, barrier: MBarrier) -> None:
        life = self._life_of(barrier)
        life.is_used = True
        if life.overwritten:
            self._reuses[barrier.slot].pop(barrier.address, None)
            message = f"{self._describe(barrier)} is used after it was overwritten"
            fix = "keep the mbarriers apart from the tiles, and check the size of each tile"
            self._report.error("lifetime", message, threads, 0, life.overwritten, fix=fix)

    def mbarrier_missing(self, threads: Threads, slot: int, address: int) -> None:
        if (life := self._lives[slot].get(address)) and life.invalidated:
            message = f"{self._describe(life.barrier)} is used after its inval"
            fix = "invalidate it only after a barrier that follows its last use, or init it again"
            self._report.fail("lifetime", message, threads, 0, life.invalidated, fix=fix)

    def before_access(self, access: Access) -> None:
        pieces = access.footprint
        assert isinstance(pieces, Pieces)
        low, high = pieces.extent
        is_load = access.form.verb == "load"
        # Tensor cores are often given tiles whose unused rows lie in whatever comes next.
        if low >= self._high or high <= self._low or (is_load and access.operation):
            return
        words = pieces.offsets[:, None] // _BYTES + np.arange(-(-pieces.size // _BYTES))
        if not (hits := self._is_live.take(words)).any():
            return
        touchers = pieces.ids[hits.nonzero()[0]].tolist()
        for word, thread in dict(zip(words[hits].tolist(), touchers, strict=True)).items():
            slot, address = divmod(word * _BYTES, pieces.region.pitch)
            note = self._note_load if is_load else self._note_store
            note(thread, self._lives[slot][address])

    def _note_load(self, thread: int, life: _Life) -> None:
        message = (
            f"an ordinary load reads {self._describe(life.barrier)}, whose bits are opaque: only "
            "mbarrier instructions may read them"
        )
        init = self._ordering.site(life.barrier.made, "its init")
        fix = "ask for its phase with mbarrier.test_wait, or check the index if that was not meant"
        reader, tolerance = Threads(np.array([thread]), self._stride), Tolerance.LOAD_OF_AN_MBARRIER
        self._report.tolerate(tolerance, "lifetime", message, reader, 0, init, fix=fix)

    def _note_store(self, thread: int, life: _Life) -> None:
        barrier, life.overwritten = life.barrier, self._report.site(thread, note="overwrites it")
        self._is_live[barrier.slot, barrier.address // _BYTES] = False
        message = f"{self._describe(barrier)} is overwritten, with no inval before it"
        sites = life.overwritten, self._ordering.site(barrier.made, "its init")
        fix = "put mbarrier.inval before its memory is used for anything else"
        if Tolerance.NO_INVAL.warns:
            warning = self._report.stamped(Finding("lifetime", "warning", message, sites, fix))
            self._reuses[barrier.slot][barrier.address] = warning

    def block_ended(self, block: Block) -> None:
        for warning in self._reuses.pop(block.slot, {}).values():
            self._report.add(warning)
        self._lives[block.slot].clear()
        self._is_live[block.slot] = False
