"""The TMA's loads in a trace: who asked for which bytes, and who got them."""

from dataclasses import dataclass, field

import numpy as np

from labkit.results import Run
from labkit.views.outcomes import trace_of


@dataclass
class Copy:
    issuer: int  # a block
    line: int
    buffer: str
    source: range  # the bytes of the buffer. These kernels' boxes are whole rows, so it has no gaps
    receivers: dict[int, int] = field(default_factory=dict)  # each block's shared address


def copies(run: Run) -> list[Copy]:
    """A copy is one step that reads global memory, and then a step for each block that gets it."""
    trace = trace_of(run)
    by_tma = [name for name in set(trace.instruction) if name.startswith("cp.async.bulk")]
    trace = trace.where(np.isin(trace.instruction, by_tma))
    _, firsts, counts = np.unique(trace.step, return_index=True, return_counts=True)
    found: list[Copy] = []
    for row, count in zip(firsts, counts, strict=True):
        start = int(trace.address[row : row + count].min())
        if trace.space[row] == "global":
            source = range(start, start + count * trace.size[row])
            issuer, line = int(trace.block[row]), int(trace.line[row])
            found.append(Copy(issuer, line, trace.buffer[row], source))
        else:
            found[-1].receivers[int(trace.owner[row])] = start
    return found


def bytes_read(run: Run) -> int:
    """What the TMA was asked to read from global memory."""
    return sum(len(copy.source) for copy in copies(run))
