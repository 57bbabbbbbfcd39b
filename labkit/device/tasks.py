"""The smaller tasks: allocating and freeing in a stream's order, and host functions."""

import time
from collections.abc import Callable, Iterator

from labkit.device.machine import MOMENT, Machine
from labkit.device.memory import Allocation
from labkit.device.transfers import Place, touches
from labkit.device.work import Hold, Task, Where, Work
from labkit.emulator import WRITES


def _touch_whole(work: Work, allocation: Allocation) -> None:
    """So any use that is not ordered with the work is a race."""
    work.touch(*touches(allocation, Place(allocation.region.base), (allocation.size, 1, 1), WRITES))


class Allocate(Task):
    """The memory already has its address, but it may be used only after this."""

    effect = "allocates"

    def __init__(self, machine: Machine, allocation: Allocation, where: Where) -> None:
        super().__init__("the allocation", where)
        self._machine, self.allocation = machine, allocation

    def do(self, work: Work) -> None:
        if self.allocation.freed is not None:  # by an earlier launch of the same graph
            self._machine.memory.renew(self.allocation)
        _touch_whole(work, self.allocation)


class Free(Task):
    effect, runs_after_fault = "frees", True

    def __init__(self, machine: Machine, find: Callable[[], Allocation], where: Where) -> None:
        """`find` is called when the task runs, and raises Misuse if there is nothing to free."""
        super().__init__("the free", where)
        self._machine, self._find = machine, find

    def do(self, work: Work) -> None:
        _touch_whole(work, allocation := self._find())
        self._machine.history.forget_region(allocation.region.base)
        self._machine.memory.free(allocation, self.where("frees it"))


class HostFunction(Task):
    """It runs on another of the host's threads, and its stream waits until it returns."""

    def __init__(
        self, machine: Machine, start: Callable[[], Callable[[], bool]], where: Where
    ) -> None:
        """`start` starts it, as `Host.call_on_thread` does."""
        super().__init__("the host function", where)
        self._machine, self._start = machine, start

    def steps(self, work: Work) -> Iterator[Hold]:
        # Once it runs, it may tell any thread that the work in front is over, in a way that cannot
        # be seen. So the host first gets a moment in which to show that it does not wait for that.
        machine, latest_start = self._machine, time.monotonic() + MOMENT

        def is_awaited() -> bool:
            return any(work in each.after for each in machine.pending)

        if not is_awaited():
            yield Hold(lambda: is_awaited() or time.monotonic() > latest_start)
        # Work that could run beside it goes first, so that the guard protects what that uses.
        yield Hold(lambda: True, began=time.monotonic())
        machine.learn(work.clock | {work.lane: work.number - 1})
        yield Hold(self._start(), began=time.monotonic())
