"""The shared-memory map, the determinism experiment, and a summary of runs."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from labkit.topics.muh.cards import KIB
from labkit.topics.muh.fitting import storage_by_shape
from labkit.topics.muh.launches import Output
from labkit.topics.muh.names import Algorithm
from labkit.topics.muh.policy import Policy
from labkit.topics.muh.problems import inputs_for
from labkit.topics.muh.rules import select
from labkit.views import grids
from labkit.views.explorer import Explorer
from labkit.views.grids import Cell, Grid
from labkit.views.picture import Picture, table

MAP_THREADS = (128, 256, 320, 384, 416, 512, 640)
MAP_ITEMS = range(12, 24)
_GREEN = 2


def shared_memory_explorer() -> Explorer:
    """The compiler's figure for each shape, under the line that muh's formula draws."""
    pages = list(itertools.product((Algorithm.scan, Algorithm.reduce), ("float64", "float32")))
    shapes = list(itertools.product(MAP_THREADS, MAP_ITEMS))
    policies = {page: select(page[0], **inputs_for(*page)) for page in pages}
    sizes = storage_by_shape(list(policies.values()), shapes)

    def draw(algorithm: Algorithm, type: str) -> Picture:
        page = algorithm, type
        true = dict(zip(shapes, sizes[pages.index(page)].tolist(), strict=True))
        return _draw_map(f"{algorithm} of {type}", policies[page], np.dtype(type).itemsize, true)

    return Explorer(draw, algorithm=[Algorithm.scan, Algorithm.reduce], type=["float64", "float32"])


def _draw_map(name: str, policy: Policy, size: int, true: Mapping[Any, int]) -> Picture:
    limit = policy.hardware.max_shared_memory_per_block
    grid = Grid("bytes of shared memory", "threads", MAP_THREADS, "items a thread", MAP_ITEMS, 65)
    for (row, threads), (column, items) in itertools.product(
        *map(enumerate, (MAP_THREADS, MAP_ITEMS))
    ):
        formula, real = threads * items * size, true[threads, items]
        misleads, picked = (formula <= limit) != (real <= limit), (threads, items) == policy.shape
        grid.cells[row, column] = Cell(
            f"{real:,}" + "!" * misleads + " M" * picked,
            f"{threads}x{items}: {real:,} bytes by the compiler, {formula:,} by the formula",
            (row, column),
            colour=_GREEN,
            marked=misleads,
            wrong=real > limit,
        )
    grid.line = [sum(t * items * size <= limit for items in MAP_ITEMS) for t in MAP_THREADS]
    return Picture(
        f"What fits in the BI-V100's {limit // KIB} KiB: {name}",
        grids.draw(grid),
        f"Left of the line, threads × items × size is at most {limit:,}. ✗ does not fit, "
        "! is where that formula misleads, and M is muh's pick.",
        "sizeof of each kernel's shared storage, from NVRTC just now",
    )


def draw_sums(sums: Mapping[str, Mapping[str, Sequence[Output]]], exact: float) -> Picture:
    """`sums[level][what was varied]` are reductions of the same numbers."""
    rows: list[list[object]] = []
    for level, experiments in sums.items():
        rows.append([level])
        for outputs in experiments.values():
            values = [output.values for output in outputs]
            steps = [round((float(v) - exact) / float(np.spacing(abs(v)))) for v in values]
            verdict = "✓ same" if len(set(values)) == 1 else "✗ differ"
            rows[-1].append(f"{verdict}: {' '.join(f'{step:+}' for step in steps)}")
    return Picture(
        "Are the bits the same?",
        table(["level", *(f"another {varied}" for varied in experiments)], rows),
        "Each number is one sum's distance from the true sum, in units of its last place.",
        f"Run on: {outputs[0].run.device}",
    )


def draw_outputs(outputs: Iterable[Output]) -> Picture:
    """Where each ran, and which of its policy's fields had no effect."""
    rows: list[list[object]] = []
    for output in outputs:
        parts = {name.partition(".")[0] for name in output.unused}
        used = {
            name.partition(".")[0] for name in output.policy.fields() if name not in output.unused
        }
        names = sorted(parts - used) + [n for n in output.unused if n.partition(".")[0] in used]
        shape = "{}x{}".format(*output.policy.shape)
        unused = ", ".join(names) or "none"
        rows.append([output.policy.NAME, shape, len(output.runs), unused, output.run.device])
    header = ["algorithm", "threads x items", "launches", "unused parts of the policy", "ran on"]
    return Picture("The six kernels, with muh's policies", table(header, rows))
