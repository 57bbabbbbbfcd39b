"""The ends of registered memory that share a page with other data, and so cannot be protected.

While a copy may still be using them, the host's loads there go unseen. Its stores are found at its
next call, by what they changed.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from labkit.device.machine import Machine
from labkit.device.memory import Allocation
from labkit.device.transfers import Copy
from labkit.device.work import Where, Work
from labkit.results import Finding

_MOST_ENDS = 16  # each is read twice at every call


@dataclass
class _End:
    work: Work
    verb: str
    allocation: Allocation
    contents: bytes = b""


class UnguardedEnds:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._ends: dict[range, _End] = {}  # by their addresses

    def add(self, work: Work, copy: Copy) -> None:
        """Only its first row is watched."""
        sides = ("reads", copy.source, copy.out_of), ("writes", copy.target, copy.into)
        for verb, place, allocation in sides:
            if not (allocation and allocation.shares_pages):
                continue
            start, end = place.address, place.address + copy.extent[0]
            guarded = allocation.own_pages or range(end, end)
            for part in range(start, min(end, guarded.start)), range(max(start, guarded.stop), end):
                if part and len(self._ends) < _MOST_ENDS:
                    self._ends[part] = _End(work, verb, allocation)

    def remember(self) -> None:
        """When work has run, since that may change them rightly."""
        for part, end in self._in_use():
            end.contents = bytes(self._machine.host.read(part.start, len(part)))

    def findings(self, here: Where) -> Iterator[Finding]:
        """When host code has run."""
        for part, end in self._in_use():
            if self._machine.host.read(part.start, len(part)) == end.contents:
                continue
            del self._ends[part]
            lane = (end.work.graph_launch or end.work).lane
            assert lane
            message = (
                f"the copy on {lane.name} {end.verb} {end.allocation.region.name}, and host code "
                "writes it, but nothing orders the two"
            )
            sites = (
                *end.work.task.where(f"{end.verb} it"),
                *here("the store was before this call"),
            )
            fix = f"wait for {lane.name} before that store, as cudaStreamSynchronize does"
            yield Finding("race", "error", message, sites, fix)

    def _in_use(self) -> list[tuple[range, _End]]:
        for part, end in list(self._ends.items()):
            if end.allocation.freed is not None or end.work.is_known_to(self._machine.host_clock):
                del self._ends[part]
        return list(self._ends.items())
