"""Every probe, in turn."""

from collections.abc import Callable
from functools import partial
from typing import TextIO

from tqdm import tqdm

from labkit.topics.probes import instructions, memory, tensor, traffic
from labkit.topics.probes.stopwatch import Figures, Refused, Stopwatch

INSTRUCTIONS = (
    *"add.u32 mad.lo.u32 popc.b32 div.u32 fma.rn.f16x2 fma.rn.f32 fma.rn.f64 min.f32".split(),
    *"ex2.approx.ftz.f32 div.rn.f32 shfl.sync.bfly.b32 bar.sync".split(),
)
Probe = Callable[[Stopwatch], Figures]
Tables = dict[str, dict[str, dict[int, float]]]


def _each(probe: Callable[..., Figures], *arguments: object) -> Probe:
    return lambda watch: probe(watch, *arguments)


PROBES: dict[str, Probe] = {
    **{text: _each(instructions.figures, text) for text in INSTRUCTIONS},
    "a naive load": memory.naive,
    "global latency": memory.global_latency,
    "global bandwidth": memory.global_bandwidth,
    "shared memory": memory.shared_memory,
    "a neighbour's shared memory": memory.neighbours_memory,
    "strides": memory.strides,
    "TMA": memory.tma,
    **{f"mma.sync of {name}": _each(tensor.mma_sync, name) for name in tensor.MMA_DEPTHS},
    **{f"wgmma of {name}": _each(tensor.wgmma, name) for name in tensor.OPERANDS},
    **{f"tcgen05.mma of {name}": _each(tensor.tcgen05_mma, name) for name in tensor.OPERANDS},
    "tcgen05.ld": partial(tensor.tensor_memory, loads=True),
    "tcgen05.st": partial(tensor.tensor_memory, loads=False),
    "requests to L2": traffic.l2_requests,
    "atomics": traffic.atomics,
    "launches": traffic.launches,
}


def survey(watch: Stopwatch, progress: TextIO | None = None) -> tuple[Tables, dict[str, str]]:
    """The figures, and the reason for each probe that was skipped."""
    tables: Tables = {}
    skipped = {}
    for name in (bar := tqdm(PROBES, unit="probe", leave=False, file=progress)):
        bar.set_description(name)
        try:
            for table, series, point, value in PROBES[name](watch):
                tables.setdefault(table, {}).setdefault(series, {})[point] = value
        except Refused as reason:
            skipped[name] = str(reason)
    return tables, skipped
