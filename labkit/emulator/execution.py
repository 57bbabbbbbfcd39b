"""A launch from its start to its result. It can pause, so that other work runs beside it."""

from collections.abc import Callable, Collection, Container
from contextlib import ExitStack
from enum import IntEnum
from typing import Self

from labkit.emulator.debug.replay import Replay
from labkit.emulator.records.dependent_launch import DependentLaunch
from labkit.emulator.records.polls import OnPoll, Polls
from labkit.emulator.schedule.allowance import FEWEST_THREADS
from labkit.emulator.schedule.deadline import deadline_for
from labkit.emulator.schedule.launch import Launch, Plan
from labkit.emulator.schedule.scheduler import IDLE_BEFORE_NOTING
from labkit.emulator.schedule.schedules import explore
from labkit.emulator.schedule.tapes import Tape, tape_of
from labkit.emulator.schedule.touched import touches_of, touches_since
from labkit.emulator.schedule.trials import FILLS, give_up, investigate
from labkit.emulator.state.region import Region
from labkit.emulator.state.snapshot import Pages
from labkit.emulator.state.touches import Touches
from labkit.results import Device, Run

_ROUNDS_OF_A_TURN = 256  # of those in which a thread looks at a flag
_BYTES_SEARCHED_FOR_ONE_TOUCHED = 16
_LONG_WORK, _WORK_OF_A_BYTE = 2**26, 64  # in steps times threads


class Pause(IntEnum):
    """Why a launch that looks at flags in global memory lets other work run."""

    BUSY = 0  # it could go on, but it may be working until it is told to stop
    IDLE = 1  # it is waiting, though it may give up in the end
    STUCK = 2  # it will wait for ever, unless a flag changes


class Execution:
    """Use it in a `with`. Call `advance` until that returns None, and then `finish`."""

    def __init__(
        self,
        plan: Plan,
        traced_blocks: Container[int] | None,
        seconds: float,
        on_poll: OnPoll | None = None,
        on_early: Callable[[Touches], None] | None = None,
    ) -> None:
        """With no `on_poll`, nothing else is running, so the launch never pauses.

        `on_early` hears of each access that comes before a `griddepcontrol.wait`.
        """
        self.plan = plan
        plan.memory.launches += 1
        with ExitStack() as stack:
            self._deadline = stack.enter_context(deadline_for(plan.job, seconds))
            self._launch = launch = stack.enter_context(Launch(plan, traced_blocks))
            self._exits = stack.pop_all()
        self._polls: Polls | None = None
        if on_poll and launch.machine.program.may_use_flags:
            self._polls = Polls(launch.machine, on_poll)
            launch.machine.listeners.add(self._polls, first=True)
            launch.scheduler.pauses_when_stuck = True
        self._dependency: DependentLaunch | None = None
        if on_early or (on_poll and launch.machine.program.has_any("griddepcontrol")):
            tell = (lambda access: on_early(touches_of(launch, access))) if on_early else None
            self._dependency = DependentLaunch(launch.machine, tell)
            launch.machine.listeners.add(self._dependency)
        self._is_repeatable = True
        self._has_paused = False
        self.is_fully_checked = False  # some checks are made only for a sample of the launches
        self._touches_taken_at = 0
        self._deadline.begin_run(launch.scheduler.pace)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._polls = None  # which may lead back here, and so keep its memory alive
        self._exits.close()

    def advance(self) -> Pause | None:
        """Run until it pauses or is over. If it was stuck and had no news, that is a deadlock."""
        launch, polls = self._launch, self._polls
        end_of_turn = polls.rounds + _ROUNDS_OF_A_TURN if polls else 0
        launch.snapshot.bring_again()
        while not launch.is_over:
            launch.run_round(deadline=self._deadline)
            pause = self._reason_to_pause(polls, end_of_turn) if polls else None
            if pause is not None and not launch.is_over:
                self._has_paused = True
                return pause
        return None

    def _reason_to_pause(self, polls: Polls, end_of_turn: int) -> Pause | None:
        launch = self._launch
        if launch.scheduler.is_stuck:
            return Pause.STUCK if polls.is_waiting else None
        if launch.machine.activity.lull.idle_rounds == IDLE_BEFORE_NOTING and polls.is_waiting:
            return Pause.IDLE
        return Pause.BUSY if polls.rounds >= end_of_turn else None

    def has_news(self) -> bool:
        """Whether a flag that it was waiting for has changed during its pause."""
        return bool(self._polls and self._polls.has_news())

    def note_company(self) -> None:
        """Other work or the host has acted during its pause, so it cannot be run again alone."""
        self._is_repeatable = False
        if self.has_news():
            self._launch.scheduler.is_stuck = False
            self._launch.machine.activity.changed()

    def take_touches(self) -> list[Touches]:
        """The bytes that it has touched since this was last called."""
        since, self._touches_taken_at = self._touches_taken_at, self._launch.machine.ordering.now
        return list(touches_since(self._launch, since))

    @property
    def late_instructions(self) -> Collection[int]:
        """Those that made an access after `griddepcontrol.launch_dependents`."""
        return self._dependency.late_instructions if self._dependency else ()

    @property
    def waits_before_trigger(self) -> bool:
        return bool(self._dependency and self._dependency.waits_before_trigger)

    def finish(self, device: Device) -> Run:
        """Make the checks that run it again, and give its result."""
        launch, deadline = self._launch, self._deadline
        if not self._is_repeatable:
            give_up(launch, "A launch that ran beside other work is not run again to see")
        elif (launch.suspects or launch.suspects.masked) and launch.snapshot.has_aliases():
            give_up(launch, "A launch that has two addresses for an array is not run again to see")
        else:
            explore(launch, deadline)
            deadline.plan_trials(len(FILLS))
            self.is_fully_checked = investigate(launch, deadline)
        run = launch.result(device)
        run.replay = Replay(launch) if self._is_repeatable else None
        self._drop_empty_doubts()
        return run

    @property
    def is_long_for_its_bytes(self) -> bool:
        """Whether to copy all that it has touched takes next to no time, beside running it."""
        launch = self._launch
        work = launch.step * max(launch.machine.grid.size, FEWEST_THREADS)
        touched = sum(each.touched_bytes for each in launch.snapshot.pages.values())
        return work >= max(_LONG_WORK, _WORK_OF_A_BYTE * touched)

    def all_touches(self) -> list[Touches]:
        return list(touches_since(self._launch, 0))

    def pages_that_decided_it(self) -> list[Pages] | None:
        """For a launch that is over. None if the same job might not do the same on those bytes."""
        snapshot, program = self._launch.snapshot, self._launch.machine.program
        if self._has_paused or program.has_hidden_state:
            return None
        if snapshot.has_aliases() or any(region.is_heap for region in snapshot.pages):
            return None
        return [each for each in snapshot.lasting_pages() if each.touched_bytes]

    def tape(self) -> Tape | None:
        """For a launch that is over, and that only its pages decided."""
        return tape_of(self._launch)

    def written_spans(self, region: Region) -> list[slice]:
        """They hold all that it has written there, and other bytes of the same pages."""
        return self._launch.snapshot.pages_of(region).kept_spans()

    def _drop_empty_doubts(self) -> None:
        """Only where the search costs little beside the launch."""
        for region, pages in self._launch.snapshot.pages.items():
            if len(region.data) <= _BYTES_SEARCHED_FOR_ONE_TOUCHED * pages.touched_bytes:
                region.drop_empty_doubts()
