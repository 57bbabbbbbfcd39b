"""A host and its devices: submitting work, waiting for it, and choosing what runs next.

Work runs as soon as all that it follows is over, which is usually at once. Its clock records only
the order that the program asked for, so a missing wait is found although the result came out right.
"""

import itertools
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from labkit.device.history import History, Race
from labkit.device.host import Host, ThisProcess
from labkit.device.memory import Memory
from labkit.device.repeats import Repeats
from labkit.device.streams import Device, Event, Stream
from labkit.device.wording import Advice, finding_for
from labkit.device.work import Clock, Hold, Lane, Misuse, Task, Where, Work, join, nowhere
from labkit.emulator import SIGNAL, SYSTEM, Pause, Touches
from labkit.results.timeline import Timeline

PATIENCE = 10.0  # seconds for which a waiting launch gives the host's other threads to help it
MOMENT = 0.1  # seconds that a host function and the host give each other to act first
_POLL_SECONDS = 0.001
_MOST_RACES = 8  # that are reported for one piece of work and one region
_CUDAS_ADVICE = Advice()


class Machine:
    def __init__(
        self,
        devices: int = 1,
        host: Host | None = None,
        advice: Advice = _CUDAS_ADVICE,
        on_done: Callable[[Work], None] = lambda work: None,
    ) -> None:
        self.host, self.advice, self.on_done = host or ThisProcess(), advice, on_done
        self.memory, self.history = Memory(self.host, advice.host_pointer), History()
        self.repeats = Repeats(self.memory, self.history)
        self.on_touch: Callable[[Touches], None] = lambda touches: None
        self.timeline: Timeline | None = None  # if a front end wants one
        self.devices = [Device(n, _default_stream(n, devices)) for n in range(devices)]
        # Its threads count as one, since their own locks and joins cannot be seen.
        self.host_clock: Clock = {}
        self.pending: list[Work] = []  # in the order of submission
        self.lock = threading.RLock()  # for a front end with threads to hold around each call
        self._attendant: threading.Thread | None = None
        self._stalled_since: float | None = None

    def submit(self, stream: Stream, task: Task, after: Iterable[Work] = ()) -> Work:
        """It does not run until `advance` or a wait is called."""
        device = self.devices[stream.device]
        work = self.submit_to(stream, stream.device, task, [*device.predecessors(stream), *after])
        work.empty_wait, device.latest[stream] = stream.empty_wait, work
        return work

    def submit_to(self, lane: Lane | None, device: int, task: Task, after: list[Work]) -> Work:
        """`after` must lead back to the lane's latest work."""
        clock, number = dict(self.host_clock), 0
        if lane:
            lane.submitted = clock[lane] = number = lane.submitted + 1
        work = Work(task, device, lane, number, after, clock, self._touched)
        self.pending.append(work)
        return work

    def record(self, event: Event, stream: Stream, where: Where = nowhere) -> None:
        event.recorded = self.submit(stream, Task("an event", where))

    def wait_for_event(self, stream: Stream, event: Event, where: Where = nowhere) -> None:
        if event.recorded:
            self.submit(stream, Task("a wait", where), [event.recorded])
            stream.empty_wait = nowhere
        else:
            stream.empty_wait = where

    def work_of(self, waited_for: Device | Stream | Event) -> list[Work]:
        """What a wait for that has to wait for."""
        if isinstance(waited_for, Event):
            return [waited_for.recorded] if waited_for.recorded else []
        if isinstance(waited_for, Device):
            return list(waited_for.latest.values())
        device = self.devices[waited_for.device]
        if waited_for is device.default_stream:
            return device.predecessors(waited_for)
        return [device.latest[waited_for]] if waited_for in device.latest else []

    def begin_wait(self, awaited: Iterable[Work], task: Task) -> Work:
        """The task is the host's own. Once it is done, the host knows that the work is over."""
        return self.submit_to(None, 0, task, list(awaited))

    def wait(self, awaited: Iterable[Work], where: Where = nowhere) -> None:
        """For a front end in this process. It must not hold the lock, if it has threads."""
        with self.lock:
            wait = self.begin_wait(awaited, Task("a wait", where))
        self.run_until(wait)

    def run_until(self, work: Work) -> None:
        """The host learns nothing from this."""
        while True:
            with self.lock:
                self.attend()
                if work.is_done:
                    return
                is_idle = not self.can_advance()
            time.sleep(_POLL_SECONDS if is_idle else 0)

    def attend_in_background(self) -> None:
        """For a front end in this process, so that unfinished work goes on between its calls."""

        def attend_to_all() -> None:
            while self._attendant:
                time.sleep(_POLL_SECONDS)
                with self.lock:
                    try:
                        self.attend()
                    finally:
                        self._attendant = self._attendant if self.pending else None

        with self.lock:
            if self.pending and not self._attendant:
                self._attendant = threading.Thread(target=attend_to_all, daemon=True)
                self._attendant.start()

    def run(self, stream: Stream, task: Task) -> Work:
        """Submit it and wait for it."""
        with self.lock:
            work = self.submit(stream, task)
            work.is_alone = self.pending == [work] and not self.history
            wait = self.begin_wait([work], Task("a wait"))
            self.advance()
        self.run_until(wait)
        return work

    def can_advance(self) -> bool:
        return any(work.can_go_on() for work in self.pending)

    def is_settling(self) -> bool:
        """Whether a host function has only just begun. The host then gives it a moment to return.

        Otherwise, the work behind it would be left waiting, and the host could race with it unseen.
        """
        holds = (work.hold for work in self.pending if work.hold)
        return any(hold.began and time.monotonic() < hold.began + MOMENT for hold in holds)

    def advance(self) -> None:
        """Run all that can run now. A launch that pauses gets one turn."""
        paused: set[Work] = set()
        while work := self._first_ready(paused):
            self._go_on(work)
            self._stalled_since = None
            if not work.is_done:
                paused.add(work)

    def _first_ready(self, paused: set[Work]) -> Work | None:
        for work in self.pending:
            if work not in paused and work.can_go_on():
                return work
        return None

    def attend(self) -> None:
        """Advance, and make a waiting launch go on if no help is coming. Call it now and then."""
        self.advance()
        holds = {work: work.hold.pause for work in self.pending if work.hold}
        if not holds or None in holds.values() or self.can_advance():
            return
        work = min(holds, key=lambda each: holds[each] is Pause.STUCK)
        waits = sum(each.lane is None for each in self.pending)
        is_hopeless = waits and waits >= self.host.running_threads()
        self._stalled_since = self._stalled_since or time.monotonic()
        is_late = time.monotonic() > self._stalled_since + PATIENCE
        if is_hopeless or (is_late and (waits or holds[work] is Pause.IDLE)):
            self._go_on(work)

    def abandon(self) -> None:
        """Drop all the work that has not finished."""
        for work in self.pending:
            work.steps, work.hold, work.is_done = None, None, True
            join(self.host_clock, work.clock)
        self.pending.clear()

    def _go_on(self, work: Work) -> None:
        try:
            work.hold = next(work.steps or self._begin(work), None)
        except Misuse as misuse:
            finding, task = misuse.finding, work.task
            message, sites = f"{task.name} {finding.message}", (*task.where(""), *finding.sites)
            work.findings.append(replace(finding, message=message, sites=sites))
            work.hold = None
        except BaseException:  # such as an interrupt, which leaves the work half done
            self.abandon()
            raise
        if not work.hold:
            self._finish(work)

    def _begin(self, work: Work) -> Iterator[Hold]:
        for each in work.after:
            join(work.clock, each.clock)
        is_passed_over = self.devices[work.device].has_failed and not work.task.runs_after_fault
        work.steps = iter(()) if is_passed_over else work.task.steps(work)
        return work.steps

    def _touched(self, work: Work, touches: Iterable[Touches]) -> None:
        races: list[Race] = []
        for each in touches:
            if len(each.modes) == 1 and each.modes[0] == SIGNAL:  # a copy that may read a flag
                flag = each.base, each.starts, each.ends
                join(work.clock, self.history.announced(work.clock, *flag, strength=SYSTEM))
            races += itertools.islice(self.history.races_of(work, each), _MOST_RACES)
            self.history.add(work, each)
            self.on_touch(each)
        harmful = [race for race in races if not race.stores_same_values]
        work.findings += (finding_for(race, self.advice) for race in harmful or races)
        for other in self.pending:
            other.had_company |= other is not work and other.hold is not None

    def _finish(self, work: Work) -> None:
        self.pending.remove(work)
        work.steps, work.is_done = None, True
        if work.lane is None:
            self.learn(work.clock)
        self.add_to_timeline(work)
        self.on_done(work)
        work.after = []  # or each piece of work would keep all the earlier ones alive

    def add_to_timeline(self, work: Work) -> None:
        if self.timeline and not self.timeline.is_full:
            self.timeline.add(work.as_piece(), work.findings)

    def learn(self, clock: Clock) -> None:
        """The host now knows that this much has happened."""
        join(self.host_clock, clock)
        for key in [key for key in self.host_clock if isinstance(key, Work)]:
            if key.is_known_to(self.host_clock):
                del self.host_clock[key]
        for device in self.devices:
            latest = device.latest.items()
            device.latest = {s: w for s, w in latest if not w.is_known_to(self.host_clock)}
        if not self.pending:  # work that was submitted earlier does not know as much
            self.history.forget_known(self.host_clock)


def _default_stream(number: int, devices: int) -> Stream:
    name = "the default stream" if devices == 1 else f"the default stream of device {number}"
    return Stream(name, device=number)
