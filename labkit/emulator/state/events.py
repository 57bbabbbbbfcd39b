"""What happens in a launch, for whoever listens: the checks, the counters and the log."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from labkit.emulator.state.access import Access
from labkit.emulator.state.barriers import ArrivingWarp, MBarrier
from labkit.emulator.state.block import Block
from labkit.emulator.state.footprints import Tile, TmemTile
from labkit.emulator.state.operations import Operation
from labkit.emulator.state.program import Routine
from labkit.emulator.state.shortcuts import Shortcut
from labkit.emulator.state.threads import Threads
from labkit.emulator.state.tickets import Agent
from labkit.ptx.dataflow import Flow
from labkit.ptx.syntax import Register
from labkit.results import Finding

SPACES = ("global", "const", "param", "local", "shared", "tmem")


class Listener:
    """Override the events that matter. The others cost nothing."""

    spaces: Collection[str] = SPACES  # of the accesses that `before_access` is told of

    def blocks_started(self, slots: np.ndarray) -> None: ...

    def block_ended(self, block: Block) -> None: ...

    def routine_entered(self, threads: Threads, routine: Routine) -> None:
        """The kernel itself, or a function that it calls."""

    def stack_grown(self, threads: Threads, starts: np.ndarray, ends: np.ndarray) -> None:
        """By alloca, which has given each thread the local memory between these."""

    def before_access(self, access: Access) -> None:
        """Memory is still as it was."""

    def after_access(self, access: Access) -> None: ...

    def shortcut_offered(self, shortcut: Shortcut) -> None:
        """A listener to the last two events that does not override this one refuses all in its
        `spaces`.
        """

    def address_refused(self, thread: Threads, verb: str) -> None:
        """A finding about it is to follow."""

    def barrier_reached(self, threads: Threads, number: int | None, role: str, pc: int) -> None:
        """They "arrive" or "wait". At the cluster's, which has no number, a round can "end" and
        they can "pass"."""

    def warps_arrived(self, threads: Threads, arrivals: Sequence[ArrivingWarp]) -> None:
        """All that one of a block's barriers has gathered for its next opening."""

    def barrier_opened(self, threads: Threads, arrivals: Sequence[ArrivingWarp]) -> None:
        """One of a block's sixteen. With no `arrivals`, whole blocks came to one instruction."""

    def register_written(self, threads: Threads, name: str, values: np.ndarray) -> None: ...

    def marked_register_met(self, threads: Threads, flow: Flow) -> None:
        """They are about to execute an instruction that has one of `Registers.marked`."""

    def load_masked_off(self, threads: Threads, copied: np.ndarray | None = None) -> None:
        """It has no `other`. For a cp.async, `copied` has the bytes that it is about to store."""

    def divided_by_zero(self, threads: Threads) -> None:
        """The instruction has written its result."""

    def result_read(self, threads: Threads, register: Register) -> None:
        """The register is one that an asynchronous operation can write."""

    def late_register_written(self, threads: Threads, register: Register) -> None:
        """It is one that an asynchronous operation can use, and it still has its old value."""

    def wgmma_given_registers(
        self, threads: Threads, accumulator: Sequence[Register], a: Sequence[Register]
    ) -> None:
        """The wgmma that these threads have just issued is about to write its accumulator."""

    def warpgroup_instruction_run(self, warps: Threads) -> None:
        """A wgmma, or its fence, commit or wait. Each warp may run the last three by itself."""

    def register_count_set(self, warp: Threads, count: int) -> None:
        """The warp has finished a setmaxnreg."""

    def swizzle_shifted(self, addresses: np.ndarray, warning: Finding) -> None:
        """A unit's tile at these shared addresses does not start where its pattern does."""

    def proxy_fenced(self, threads: Threads) -> None:
        """By a fence.proxy.async that covers shared memory."""

    def global_proxy_fenced(self, threads: Threads) -> None: ...

    def tensor_maps_released(self, threads: Threads) -> None: ...

    def tensor_maps_acquired(self, threads: Threads, addresses: np.ndarray) -> None: ...

    def tensor_map_used(self, thread: Threads, tile: Tile, tickets: np.ndarray) -> None:
        """By a copy, which has read the map once any one of these tickets is over."""

    def inits_fenced(self, threads: Threads) -> None:
        """By fence.mbarrier_init."""

    def unit_fenced(self, threads: Threads, name: str) -> None:
        """By wgmma.fence, or one of tcgen05's two fences."""

    def dependency_awaited(self, threads: Threads) -> None:
        """By griddepcontrol.wait."""

    def dependents_launched(self, threads: Threads) -> None: ...

    def tmem_freed(self, warp: Threads, tile: TmemTile) -> None: ...

    def operation_issued(self, operation: Operation) -> None: ...

    def operation_under_way(self, operation: Operation) -> None:
        """It has all its footprints and its signal, and can complete at any time."""

    def operation_completed(self, operation: Operation) -> None:
        """Its mbarrier is about to hear of it."""

    def operations_finished(self, unit: Agent, threads: Threads) -> None:
        """The threads have waited for some of that unit's groups."""

    def mbarrier_used(self, threads: Threads, barrier: MBarrier) -> None: ...

    def mbarrier_missing(self, threads: Threads, slot: int, address: int) -> None:
        """They use one where there is none. A finding about it is to follow."""

    def mbarrier_invalidated(self, threads: Threads, barrier: MBarrier) -> None: ...

    def mbarrier_changed(
        self, threads: Threads, barrier: MBarrier, action: str, amount: int, pc: int
    ) -> None: ...

    def mbarrier_awaited(self, threads: Threads, barrier: MBarrier) -> None:
        """None of these threads can go on until its phase ends."""

    def mbarrier_polled(self, threads: Threads, barrier: MBarrier, passed: np.ndarray) -> None: ...


_EVENTS = [name for name in vars(Listener) if not name.startswith("_") and name != "spaces"]


class Listeners(Listener):
    """Passes each event on to those that want it, in the order in which they were added."""

    def __init__(self) -> None:
        self.hearers: dict[str, list[Callable[..., None]]] = defaultdict(list)
        self.before_access_in: dict[str, list[Callable[..., None]]] = defaultdict(list)  # by space
        self.wants_registers = False  # there are so many writes that even to announce one counts

    def add(self, listener: Listener, first: bool = False) -> None:
        kind: type = type(listener)
        events, refuses_shortcuts = _interests(kind)
        for name in events:
            hearers = self.hearers[name]
            hearers.insert(0 if first else len(hearers), getattr(listener, name))
        for space in listener.spaces if "before_access" in events else ():
            hearers = self.before_access_in[space]
            hearers.insert(0 if first else len(hearers), listener.before_access)
        if refuses_shortcuts:
            self.hearers["shortcut_offered"].append(partial(_refuse_in, listener.spaces))
        self.wants_registers |= "register_written" in events

    def clear(self) -> None:
        self.hearers.clear()
        self.before_access_in.clear()


def _refuse_in(spaces: Collection[str], shortcut: Shortcut) -> None:
    if shortcut.region.space in spaces:
        shortcut.refuse()


@cache
def _interests(kind: type) -> tuple[list[str], bool]:
    """The events that a class of listeners overrides, and whether it refuses all shortcuts."""
    events = [name for name in _EVENTS if getattr(kind, name) is not getattr(Listener, name)]
    hears_accesses = "before_access" in events or "after_access" in events
    return events, hears_accesses and "shortcut_offered" not in events


def _announcer(name: str) -> Callable[..., None]:
    def announce(listeners: Listeners, *details: Any) -> None:
        for hear in listeners.hearers[name]:
            hear(*details)

    return announce


for _name in _EVENTS:
    setattr(Listeners, _name, _announcer(_name))
