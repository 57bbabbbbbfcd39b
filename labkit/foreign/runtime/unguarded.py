"""Host buffers that an unfinished copy uses, but whose pages cannot be protected.

Those are a graph's pageable buffers, and the ends of registered memory that share a page with other
data. The host's loads there go unseen. Its stores are found at its next call, by what they changed.
"""

import mmap
from collections.abc import Iterator
from dataclasses import dataclass

from labkit.device.machine import Machine
from labkit.device.memory import Allocation
from labkit.device.transfers import Copy
from labkit.device.work import Where, Work
from labkit.results import Finding

_MOST_BUFFERS = 16  # each is read twice at every call


@dataclass
class _Buffer:
    work: Work
    copy: Copy
    verb: str
    allocation: Allocation | None
    contents: bytes = b""


class UnguardedBuffers:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._buffers: dict[range, _Buffer] = {}  # by their addresses

    def add(self, work: Work, copy: Copy) -> None:
        """Only the two ends of its first row are watched."""
        sides = ("reads", copy.source, copy.out_of), ("writes", copy.target, copy.into)
        for verb, place, allocation in sides:
            start, end = place.address, place.address + copy.extent[0]
            if allocation and allocation.placement == "registered":
                guarded = allocation.own_pages or range(end, end)
            elif not allocation and work.graph_launch and not copy.has_lost_buffer():
                guarded = range(start + mmap.PAGESIZE, end - mmap.PAGESIZE)
            else:
                continue
            for part in range(start, min(end, guarded.start)), range(max(start, guarded.stop), end):
                if part and len(self._buffers) < _MOST_BUFFERS:
                    self._buffers[part] = _Buffer(work, copy, verb, allocation)

    def remember(self) -> None:
        """When work has run, since that may change them rightly."""
        for part, buffer in self._in_use():
            if not buffer.copy.has_lost_buffer():
                buffer.contents = bytes(self._machine.host.read(part.start, len(part)))

    def findings(self, here: Where) -> Iterator[Finding]:
        """When host code has run."""
        for part, buffer in self._in_use():
            if buffer.copy.has_lost_buffer():
                happened = "has been freed, or its function has returned"
            elif self._machine.host.read(part.start, len(part)) != buffer.contents:
                happened = "has been changed by host code"
            else:
                continue
            del self._buffers[part]
            lane = (buffer.work.graph_launch or buffer.work).lane
            assert lane
            message = (
                f"the host memory that the copy on {lane.name} {buffer.verb} {happened}, "
                "although the host has not waited for that copy"
            )
            sites = (*buffer.copy.where(f"{buffer.verb} it"), *here("that was before this call"))
            fix = f"wait for {lane.name} first, as cudaStreamSynchronize does"
            yield Finding("race", "error", message, sites, fix)

    def _in_use(self) -> list[tuple[range, _Buffer]]:
        for part, buffer in list(self._buffers.items()):
            is_freed = buffer.allocation and buffer.allocation.freed is not None
            if is_freed or buffer.work.is_known_to(self._machine.host_clock):
                del self._buffers[part]
        return list(self._buffers.items())
