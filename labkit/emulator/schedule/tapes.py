"""A small launch's steps, noted once, so that later launches need only compute their values.

What the checks find depends on which threads run which instruction at which addresses, and not on
the values that they move. So if a launch has had no finding, neither has one that takes the same
path through memory that is defined. To play a tape is to call the noted instructions again, with no
scheduler and no check, while comparing each guard and address with the noted one. At the first
difference the stores are undone, and the launch has to be run in full.
"""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import length_hint
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from labkit.emulator.checks.overflows import LARGEST_SAFE
from labkit.emulator.isa.decode import Code, Execute, Moves, Passes, Step, Wait
from labkit.emulator.isa.formulas import Stretch
from labkit.emulator.isa.operands import Reader
from labkit.emulator.isa.warp import Meeting
from labkit.emulator.schedule.allowance import Allowance
from labkit.emulator.schedule.launch import Launch, Plan
from labkit.emulator.schedule.reruns import in_sandbox
from labkit.emulator.schedule.touched import touches_since
from labkit.emulator.state.access import Access
from labkit.emulator.state.address_space import parameter_bytes
from labkit.emulator.state.device import DeviceMemory
from labkit.emulator.state.events import Listener
from labkit.emulator.state.footprints import Scattered
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.ranks import Ranks
from labkit.emulator.state.region import WORD, Region, still_marked
from labkit.emulator.state.threads import Threads
from labkit.emulator.state.touches import Touches
from labkit.ptx.dataflow import Flow
from labkit.ptx.flow import opcode
from labkit.ptx.syntax import Register

_MOST_STEPS, _MOST_BYTES = 20_000, 2**26
_MOST_LONE_STEPS = 256  # the scheduler has a quicker way for a lone thread's loop
_BYTES_OF_A_STEP, _BYTES_OF_A_PIECE = 256, 32
_NOWHERE = Region("", "global", 0, np.empty(0, np.uint8))


class _Strayed(Exception):
    """The launch does something that a tape cannot follow."""


class _Only(SimpleNamespace):
    """Stands in for a part of a machine. An instruction that needs more of it strays."""

    def __getattr__(self, name: str) -> NoReturn:
        raise _Strayed


def _nothing(*_: object) -> None:
    pass


@dataclass
class _Array:
    """What a tape does in one region that outlives the launch."""

    spans: list[slice] = field(default_factory=list)  # the pages that it touches
    loaded: tuple[int, int] = (LARGEST_SAFE, 0)  # all the bytes that it reads lie between these
    pieces: list[Scattered] = field(default_factory=list)
    stores: list[Scattered] = field(default_factory=list)

    def is_defined_in(self, region: Region, memory: DeviceMemory) -> bool:
        """Whether all that the tape may read there has been written."""
        low, high = self.loaded
        for span in self.spans:
            memory.bring(region, span)
            read = slice(max(span.start, low - low % WORD), min(span.stop, high + -high % WORD))
            if region.doubts is not None and np.count_nonzero(region.doubts[read]):
                return False
            start, marker = region.base + read.start, region.marker
            if marker is not None and still_marked(region.data[read], start, marker) is not None:
                return False
        return True

    def define_stored(self, region: Region) -> None:
        doubts = region.doubts
        if doubts is not None and any(np.count_nonzero(doubts[span]) for span in self.spans):
            for each in self.stores:
                doubts[each.offsets[:, None] + np.arange(each.size)] = 0

    def lead_to(self, region: Region) -> None:
        for each in self.pieces:
            each.region = region


class Tape:
    """It holds neither arrays nor modules, since the end of their lives has to be noticed."""

    def __init__(self) -> None:
        self.actions: list[tuple[Execute, Threads]] = []
        # For each access: the base of its region, its addresses as given, and where those lead.
        self.accesses: list[tuple[int, bytes, list[tuple[Threads, Scattered]]]] = []
        self.arrays: dict[int, _Array] = {}  # by base
        self.touched: list[Touches] = []
        self.size = 0
        self.accesses_before_last_loop = 0  # that come before the last branch backwards
        self.allowance: Allowance | None = None  # if its unoptimised code is tried now and then

    @property
    def is_held_back(self) -> bool:
        """The next launch has a check to make that only a full run can."""
        return bool(self.allowance and self.allowance.is_due)

    def take_over(self, machine: Machine) -> None:
        """Keep the few parts of a finished launch that computing needs."""
        self._parameters = machine.memory.parameters
        nobody: Any = _Only()
        ranks = Ranks(machine.grid, nobody)
        self._machine: Any = _Only(
            arch=machine.arch,
            job=replace(machine.job, buffers=[], parameters=[], launched_at=tuple),
            grid=machine.grid,
            cursor=machine.cursor,
            calls=machine.calls,
            registers=machine.registers,
            shuffle=None,
            memory=_Only(parameters=self._parameters, ranks=ranks),
            listeners=_Only(wants_registers=False, load_masked_off=_nothing),
            activity=_Only(changed=_nothing),
            ordering=_Only(converged=machine.ordering.converged, now=0),
        )
        for array in self.arrays.values():
            array.lead_to(_NOWHERE)

    def play(self, plan: Plan, bases: Sequence[int], regions: Mapping[int, Region]) -> bool:
        """`bases` are those of the job's buffers, and `regions` stand for the tape's `arrays`.

        If it returns False, memory is as it was.
        """
        if not all(
            array.is_defined_in(regions[b], plan.memory) for b, array in self.arrays.items()
        ):
            return False
        machine, accesses = self._machine, iter(self.accesses)
        shifts = {base: region.base - base for base, region in regions.items()}
        overwritten: list[tuple[Scattered, np.ndarray]] = []

        def locate(threads: Threads, space: str, addresses: np.ndarray, *_: object) -> object:
            base, expected, parts = next(accesses)
            shift = shifts.get(base)
            if (addresses - shift if shift else addresses).tobytes() != expected:
                raise _Strayed
            return parts

        def perform(access: Access, atomic: Callable[[], np.ndarray] | None = None) -> np.ndarray:
            pieces: Any = access.footprint
            found: np.ndarray = pieces.read(access.form.dtype)
            if access.form.verb == "load":
                return found
            overwritten.append((pieces, found))
            if atomic:
                return atomic()
            pieces.write(access.values)
            return found

        def poll(*_: object) -> None:
            """A thread whose atomic changed nothing gives way in a loop, which alters the path."""
            if len(self.accesses) - length_hint(accesses) <= self.accesses_before_last_loop:
                raise _Strayed

        machine.memory.locate, machine.perform, machine.activity.poll = locate, perform, poll
        self._parameters.data[:] = parameter_bytes(plan.code.program, plan.job, bases)
        for base, array in self.arrays.items():
            array.lead_to(regions[base])
        try:
            with np.errstate(all="ignore"):
                for execute, threads in self.actions:
                    execute(machine, threads)
        except _Strayed:
            for pieces, found in reversed(overwritten):
                pieces.write(found)
            return False
        finally:
            for array in self.arrays.values():
                array.lead_to(_NOWHERE)
        for base, array in self.arrays.items():
            array.define_stored(regions[base])
        if self.allowance:
            self.allowance.earn()
        return True


def tape_of(first: Launch) -> Tape | None:
    """By running a launch that is over once more, in a sandbox. None if it cannot have one."""
    plan, job = first.plan, first.plan.job
    if plan.seed or job.cooperative or job.checking.schedules > 1:
        return None
    if first.step > _MOST_STEPS:
        return None
    code = _NotingCode(plan.code)
    with Launch(in_sandbox(first, replace(plan, code=code))) as launch:
        machine, report = launch.machine, launch.machine.report
        recorder = code.recorder = _Recorder(machine)
        try:
            launch.run(_MOST_STEPS)
        except _Strayed:
            return None
        finally:
            del machine.memory.locate, code.recorder
    is_doubtful = launch.suspects or launch.suspects.masked or launch.races.reports.has_met_race
    if is_doubtful or report.findings or report.ignored or not launch.is_over:
        return None
    tape = recorder.tape
    for region, pages in launch.snapshot.pages.items():
        tape.arrays[region.base].spans = pages.touched_spans()
    tape.touched = [each.moved(each.base, None) for each in touches_since(launch, 0)]
    tape.take_over(machine)
    if plan.unoptimised and Allowance(launch).has_room_for(plan.unoptimised):
        tape.allowance = Allowance(launch)
    return tape


class _Recorder(Listener):
    def __init__(self, machine: Machine) -> None:
        self.tape, self._machine, self._lone_steps = Tape(), machine, 0
        self._locate = machine.memory.locate
        machine.memory.locate = self.locate  # type: ignore[method-assign]
        machine.listeners.add(self, first=True)

    def note(self, execute: Execute, threads: Threads, size: int = 0) -> None:
        self.tape.actions.append((execute, threads))
        self.tape.size += _BYTES_OF_A_STEP + size
        self._lone_steps += threads.count == 1
        if self.tape.size > _MOST_BYTES or self._lone_steps > _MOST_LONE_STEPS:
            raise _Strayed

    def expect(self, read: Reader, threads: Threads) -> np.ndarray:
        """A later launch must have the same values here."""
        values = read(self._machine, threads)
        expected = values.tobytes()

        def compare(machine: Machine, threads: Threads) -> None:
            if read(machine, threads).tobytes() != expected:
                raise _Strayed

        self.note(compare, threads, len(expected))
        return values

    def expect_register(self, register: Register, threads: Threads) -> None:
        self.expect(lambda m, some: m.registers.bits_of(register)[some.index], threads)

    def locate(
        self, threads: Threads, space: str, addresses: np.ndarray, size: int, verb: str
    ) -> list[tuple[Threads, Scattered]]:
        parts = self._locate(threads, space, addresses, size, verb)
        if len(parts) != 1 or len(parts[0][1].region.data) > LARGEST_SAFE:
            raise _Strayed
        pieces, region = parts[0][1], parts[0][1].region
        self.tape.accesses.append((region.base, addresses.tobytes(), parts))
        self.tape.size += _BYTES_OF_A_PIECE * threads.count
        if region.space in ("global", "const"):
            array = self.tape.arrays.setdefault(region.base, _Array())
            array.pieces.append(pieces)
            if verb == "store":
                array.stores.append(pieces)
            else:
                low, high = pieces.extent
                array.loaded = min(array.loaded[0], low), max(array.loaded[1], high)
        return parts

    def before_access(self, access: Access) -> None:
        """A store of the value that is already there races less, but a later one's may differ."""
        if not isinstance(access.footprint, Scattered) or access.operation:
            raise _Strayed
        if access.form.verb == "store":
            access.footprint.write((~access.values.view(np.uint8)).view(access.values.dtype))

    def blocks_started(self, slots: np.ndarray) -> None:
        numbers = self._machine.grid.block_numbers.copy()
        everyone = self._machine.grid.threads_in(slots)
        self.note(lambda machine, _: np.copyto(machine.grid.block_numbers, numbers), everyone)

    def marked_register_met(self, threads: Threads, flow: Flow) -> None:
        if flow.selector:  # which decides whether an undefined value goes any further
            self.expect_register(flow.selector, threads)


class _NotingCode(Code):
    """Each step does what the real one does, and tells the recorder."""

    recorder: _Recorder

    def __init__(self, real: Code) -> None:
        super().__init__(real.program)
        self._real = real

    def __missing__(self, pc: int) -> Step:
        real = self._real[pc]
        step = self[pc] = Step(flow=real.flow)
        if guard := real.guard:
            step.guard = lambda machine, threads: self.recorder.expect(guard, threads)
        if real.execute:
            step.execute = self._noting(real.execute)
        if stretch := real.stretch:
            calls = [self._noting(each) for each in stretch.calls]
            step.stretch = Stretch(stretch.length, calls, stretch.registers)
        if real.jump:
            step.jump = self._noting_jump(pc, real)
        if real.wait:
            step.wait = self._noting_wait(real.wait, real.flow)
        return step

    def _noting(self, execute: Execute) -> Execute:
        def note_and_execute(machine: Machine, threads: Threads) -> None:
            self.recorder.note(execute, threads)
            execute(machine, threads)

        return note_and_execute

    def _noting_jump(self, pc: int, real: Step) -> Callable[[Machine, Threads], Moves]:
        """Its guard is all that there is to compare."""
        is_simple = opcode(self.program.instructions[pc]) in ("bra", "ret", "exit")

        def jump(machine: Machine, threads: Threads) -> Moves:
            assert real.jump
            if goes_back := 0 <= real.destination <= pc:
                tape = self.recorder.tape
                tape.accesses_before_last_loop = len(tape.accesses)
            if not is_simple or (goes_back and machine.activity.anyone_polling):
                raise _Strayed
            return real.jump(machine, threads)

        return jump

    def _noting_wait(self, real: Wait, flow: Flow) -> Wait:
        """A barrier computes nothing, and so is left out. A shuffle or a vote does."""
        name = opcode(self.program.instructions[real.pc])
        is_barrier = name in ("bar", "barrier") and not flow.writes

        def meet(machine: Machine, threads: Threads) -> None:
            real.attempt_with_twins(machine, [(real, threads)])

        def attempt(machine: Machine, parties: Sequence[tuple[Wait, Threads]]) -> Sequence[Passes]:
            threads = parties[0][1]
            if is_barrier:
                for register in flow.reads:
                    self.recorder.expect_register(register, threads)
            elif isinstance(real, Meeting):
                self.recorder.expect(real.read_mask, threads)
                self.recorder.note(meet, threads)
            else:
                raise _Strayed
            verdicts = real.attempt_with_twins(machine, parties)
            if len(parties) > 1 or not (is_barrier or verdicts[0] is None):
                raise _Strayed
            return verdicts

        wait = copy.copy(real)
        wait.attempt_with_twins = attempt  # type: ignore[method-assign]
        return wait
