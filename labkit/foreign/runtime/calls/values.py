"""A stream's own stores to a flag, and its waits for one."""

from collections.abc import Callable, Iterator
from functools import partial

from labkit.device import transfers
from labkit.device.transfers import Fill, Place
from labkit.device.work import Hold, Misuse, Task, Work, join
from labkit.emulator import STRONG, SYSTEM, WRITES, Pause
from labkit.foreign.runtime.api import Word, export
from labkit.foreign.runtime.context import Context
from labkit.foreign.runtime.errors import Lacking, check_flags, require

_AT_LEAST, _EQUAL, _AND, _NOR = range(4)
_FLUSH = 1 << 30
_NO_FENCE = 1


class WriteValue(Fill):
    mode = WRITES | STRONG | SYSTEM


class WaitForValue(Task):
    def __init__(self, context: Context, place: Place, size: int, accepts: Callable[[int], bool]):
        super().__init__("the wait for a value", context.where)
        self._machine, self._place, self._size = context.machine, place, size
        self._accepts = accepts
        transfers.checked(context.memory, place, (size, 1, 1), "reads", has_begun=False)

    def _is_met(self) -> bool:
        memory, address = self._machine.memory, self._place.address
        if not (allocation := memory.holding(address)):
            return True  # it has been freed meanwhile, which `steps` then reports
        data, _ = transfers.read(memory, allocation, address, self._size)
        return self._accepts(int.from_bytes(data.tobytes(), "little"))

    def steps(self, work: Work) -> Iterator[Hold]:
        if not self._is_met():
            yield Hold(self._is_met, Pause.STUCK)
        if not self._is_met():
            fix = "write the value from another stream or from the host, before waiting for this"
            raise Misuse("deadlock", "never ends, since nothing is left to write it", fix=fix)
        extent = self._size, 1, 1
        allocation = transfers.checked(self._machine.memory, self._place, extent, "reads")
        (flag,) = transfers.touches(allocation, self._place, extent, STRONG | SYSTEM)
        history = self._machine.history
        join(work.clock, history.announced(work.clock, flag.base, flag.starts, flag.ends))
        work.touch(flag)


def _flag_at(context: Context, address: int, value: int) -> tuple[Place, int, int]:
    """With its size, and the value as C passed it."""
    size = 4 if "32" in context.calls[-1].name else 8
    require(address % size == 0, f"its address is not a multiple of {size}")
    return Place(address, must_be_allocated=True), size, value % 256**size


def _compare(comparison: int, wanted: int, size: int, found: int) -> bool:
    values = 256**size
    if comparison == _AT_LEAST:  # so a counter may wrap round
        return bool((found - wanted) % values < values // 2)
    if comparison == _EQUAL:
        return found == wanted
    return bool(found & wanted if comparison == _AND else found | wanted != values - 1)


@export("cuStreamWaitValue32_v2", "cuStreamWaitValue64_v2")
def wait(context: Context, stream: Word, address: Word, value: Word, flags: int) -> None:
    check_flags(flags, _FLUSH | _NOR)
    if flags & _FLUSH:
        raise Lacking("a wait that flushes remote writes")
    place, size, value = _flag_at(context, address, value)
    context.submit(
        stream, WaitForValue(context, place, size, partial(_compare, flags, value, size))
    )


@export("cuStreamWriteValue32_v2", "cuStreamWriteValue64_v2")
def write(context: Context, stream: Word, address: Word, value: Word, flags: int) -> None:
    check_flags(flags, _NO_FENCE)
    if flags:
        raise Lacking("a stream's store with no fence before it")
    place, size, value = _flag_at(context, address, value)
    data = value.to_bytes(size, "little")
    context.submit(stream, WriteValue(context.memory, place, (size, 1, 1), data, context.where))
