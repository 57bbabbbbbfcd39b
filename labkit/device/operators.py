"""A library's own operator, which the CPU computes, as work on a stream.

Undefined values are followed as they are through kernels. An operator that reads any is also run
with other values in their place, and the elements of its results that change are undefined in turn.
That becomes a finding once they reach the host, or if they decide an index or a shape.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

import numpy as np

from labkit.device.memory import Memory
from labkit.device.operands import Operand
from labkit.device.work import Misuse, Task, Where, Work
from labkit.emulator import NEVER_WRITTEN
from labkit.results import Finding, Site
from labkit.support.words import counted

# For each byte. The negative value comes before the huge one, which could be taken for a size.
_FILLS = (0x00, 0xF7, 0x7B)
_WRITE_FIRST = "write it first, or fill it with zeros. A new allocation is not cleared"

Doubts = np.ndarray | None  # for each element of an array
Doubted = dict[Operand, np.ndarray]


class Flow(Enum):
    """How its results depend on what it reads."""

    ANY = auto()
    ELEMENTWISE = auto()  # each depends on the elements at its own place, whatever their values
    COPY = auto()  # of one operand into another, which is no use of the values
    VALUE = auto()  # a copy to the host, which then uses the value


@dataclass(frozen=True)
class _UnwrittenRead:
    """Call it for the finding, which may never be needed."""

    sites: tuple[Site, ...]
    what: str = field(compare=False)

    def __call__(self) -> Finding:
        message = f"{self.what}, and the result depends on it"
        return Finding("uninitialized", "error", message, self.sites, _WRITE_FIRST)


class Operator(Task, ABC):
    flow = Flow.ANY
    is_awaited = False  # if so, the front end raises `error`. Otherwise, it becomes a finding

    def __init__(self, memory: Memory, name: str, where: Where, operands: list[Operand]) -> None:
        super().__init__(name, where)
        self.memory, self.operands = memory, operands
        self.error: Exception | None = None  # that `compute` raised

    @abstractmethod
    def compute(self, operands: Sequence[Operand]) -> list[Any]:
        """Returns its new arrays, in the host's memory. It may be given copies of the operands."""

    def keep(self, results: list[Any]) -> list[Operand]:
        """Put the new arrays in device memory, and return where they are, located."""
        return []

    def as_array(self, result: Any) -> np.ndarray:
        return np.asarray(result)

    def narrow(self) -> None:
        """The operands have been located. Call `select` on any that is used only in part."""

    def do(self, work: Work) -> None:
        for each in self.operands:
            each.locate(self.memory)
        try:
            written = self._run(work)
        except Exception as error:
            self.error, written = error, []
        if self.error and not self.is_awaited:
            raise Misuse("fault", f"fails: {self.error}")
        read = [each for each in self.operands if not each.writes]
        work.touch(*(touches for each in (*read, *written) for touches in each.touches()))

    def _run(self, work: Work) -> list[Operand]:
        """Returns all that it wrote."""
        self.narrow()
        doubted = {
            each: doubts
            for each in self.operands
            if each.reads and (doubts := each.doubts()) is not None
        }
        trials = self._trials(work, doubted) if doubted and self.flow is Flow.ANY else []
        written = [each for each in self.operands if each.writes]
        written += self.keep(self.compute(self.operands))
        for number, each in enumerate(written):
            doubts = self._doubts_of(each, [one[number] for one in trials], doubted)
            if each.is_on_host and doubts is not None:
                work.findings += self._on_reaching_host(doubts, doubted)
            each.set_doubts(doubts)
        return written

    def _trials(self, work: Work, doubted: Doubted) -> list[list[np.ndarray]]:
        """What it writes with each fill. None of them, if the fill decides more than values."""
        trials: list[list[np.ndarray]] = []
        for fill in _FILLS:
            operands = [_stand_in(each, doubted.get(each), fill) for each in self.operands]
            try:
                results = list(map(self.as_array, self.compute(operands)))
            except Exception:
                if not trials:  # it fails even with zeros, so its own error says more
                    return []
                work.findings.append(self._misuse(doubted, "an index, or whether it fails"))
                return []
            trials.append([each.array for each in operands if each.writes] + results)
            if [each.shape for each in trials[-1]] != [each.shape for each in trials[0]]:
                work.findings.append(self._misuse(doubted, "the shape of its result"))
                return []
        return trials

    def _doubts_of(self, written: Operand, trials: list[np.ndarray], doubted: Doubted) -> Doubts:
        if not (doubted and len(written.data)):
            return None
        if self.flow in (Flow.COPY, Flow.VALUE):
            (doubts,) = doubted.values()
            return np.broadcast_to(doubts, written.shape)
        differs = np.zeros(written.shape, bool)
        if self.flow is Flow.ELEMENTWISE:
            for doubts in doubted.values():
                differs |= doubts != 0
        for tried in trials:
            differs |= _differs(written.array, tried)
        return differs * np.uint8(self._cause(doubted)) if differs.any() else None

    def _cause(self, doubted: Doubted) -> int:
        """The key of an earlier use that is to blame, or else a new one for this operator."""
        operand = max(doubted, key=lambda each: doubted[each].max())
        if (key := int(doubted[operand].max())) > NEVER_WRITTEN:
            return key
        assert operand.allocation
        what = (
            f"{self.name} reads {operand.describe(doubted[operand] != 0)}, which was never written"
        )
        sites = (*self.where("reads it"), *operand.allocation.made)
        return self.memory.doubt(_UnwrittenRead(sites, what))

    def _misuse(self, doubted: Doubted, what: str) -> Finding:
        return self._finding(self._cause(doubted), f"In {self.name}, that decides {what}")

    def _finding(self, key: int, effect: str) -> Finding:
        finding = self.memory.doubts[key]()
        sites = (*finding.sites, *self.where("uses the result"))
        return replace(finding, message=f"{finding.message}. {effect}", sites=sites)

    def _on_reaching_host(self, doubts: np.ndarray, doubted: Doubted) -> list[Finding]:
        keys = np.unique(doubts[doubts > NEVER_WRITTEN]).tolist()
        findings = [self._finding(key, "That reaches the host") for key in keys]
        if not (count := int(np.count_nonzero(doubts == NEVER_WRITTEN))):
            return findings
        ((source, own),) = doubted.items()
        assert source.allocation
        place = source.describe(own == NEVER_WRITTEN)
        sites = (*self.where("copies it to the host"), *source.allocation.made)
        if self.flow is Flow.VALUE:
            message = f"the host uses the value at {place}, which was never written"
            return [*findings, Finding("uninitialized", "error", message, sites, _WRITE_FIRST)]
        message = f"the host gets {counted(count, 'element')} that nothing wrote, from {place} on"
        fix = "if the host uses them, check that the kernel ran and that its grid covers them all"
        return [*findings, Finding("uninitialized", "warning", message, sites, fix)]


def _stand_in(operand: Operand, doubts: Doubts, fill: int) -> Operand:
    """A copy for a trial, with the fill in its undefined elements."""
    if doubts is None and not operand.writes:
        return operand
    copy = replace(operand, data=operand.data.copy())
    if doubts is not None:
        byte = bool(fill) if operand.dtype == bool else fill
        value = np.full(operand.dtype.itemsize, byte, np.uint8).view(operand.dtype)[0]
        np.copyto(copy.array, value, where=doubts != 0)
    return copy


def _differs(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The two zeros are equal, and so are all NaNs."""
    with np.errstate(invalid="ignore"):
        other = other.astype(one.dtype, copy=False).reshape(one.shape)
        return (one != other) & ((one == one) | (other == other))
