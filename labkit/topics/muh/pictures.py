"""The policy tables, the shared-memory map, and the determinism experiment."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from labkit import gpu
from labkit.topics.muh import cards
from labkit.topics.muh.cards import Hardware
from labkit.topics.muh.cub import ARCHS, cub_policies
from labkit.topics.muh.fitting import storage_bytes
from labkit.topics.muh.launches import Output
from labkit.topics.muh.names import Algorithm
from labkit.topics.muh.policy import Policy
from labkit.topics.muh.problems import Inputs, inputs_for
from labkit.topics.muh.rules import select
from labkit.views import grids
from labkit.views.explorer import Explorer
from labkit.views.grids import Cell, Grid
from labkit.views.picture import Picture, table

TYPES = ("int8", "float16", "int32", "float32", "int64", "float64")
OPERATIONS = ("plus", "max")
MAP_THREADS = (128, 256, 320, 384, 416, 512, 640)
MAP_ITEMS = range(11, 25)
_GREEN = 2


def _inputs(algorithm: Algorithm, dtype: str, operation: str) -> Inputs:
    takes_one = algorithm in ("reduce", "scan")
    return inputs_for(algorithm, dtype) | ({"operation_t": operation} if takes_one else {})


def policy_explorer(*own_hardware: Hardware) -> Explorer:
    """muh's policies beside CUB's. Descriptors of your own join the hardware menu."""
    keys = list(itertools.product(Algorithm, TYPES, OPERATIONS, ARCHS, (True, False)))
    problems = [
        (name, arch, _inputs(name, t, op) | ({"contiguous_input": dense} if name == "scan" else {}))
        for name, t, op, arch, dense in keys
    ]
    cubs = dict(zip(keys, cub_policies(problems), strict=True))
    menu = cards.CARDS | ({"present": cards.hardware("present")} if gpu.device() else {})
    menu |= {card.name: card for card in map(cards.hardware, own_hardware)}

    def draw(
        algorithm: Algorithm, type: str = "float32", operation: str = "plus", hardware: str = ""
    ) -> Picture:
        policy = select(algorithm, menu[hardware], **_inputs(algorithm, type, operation))
        columns = {
            arch: _cub_column(*(cubs[algorithm, type, operation, arch, c] for c in (True, False)))
            for arch in ARCHS
        }
        title = f"{algorithm} of {type} with {operation}, on {hardware}"
        return _draw_policy(title, policy, columns, cubs[keys[0]].why().rule.partition(" for")[0])

    return Explorer(
        draw, algorithm=list(Algorithm), type=TYPES, operation=OPERATIONS, hardware=list(menu)
    )


def _cub_column(policy: Policy, fallback: Policy) -> dict[str, Any]:
    spare = {name: f"({each})" for name, each in fallback.fields().items() if each is not None}
    return spare | {name: each for name, each in policy.fields().items() if each is not None}


def _draw_policy(title: str, policy: Policy, cubs: Mapping[str, Inputs], source: str) -> Picture:
    ours = policy.fields()
    reasons = list(dict.fromkeys(map(policy.why, ours)))
    rows: list[list[object]] = []
    for name in dict.fromkeys(itertools.chain(ours, *cubs.values())):
        why = policy.why(name) if name in ours else None
        origin = f"{why.origin} [{reasons.index(why) + 1}]" if why else ""
        theirs = [_beside(ours.get(name), column.get(name)) for column in cubs.values()]
        rows.append([name, _short(ours.get(name, "")), origin, *theirs])
    rules: list[list[object]] = [[f"[{n}]", r.rule, r.note] for n, r in enumerate(reasons, 1)]
    note = f"{policy.hardware.name}. {policy.hardware.note}\nFor CUB, = is the same as muh."
    if policy.NAME == "scan":
        note += " Parentheses hold its look-back policy for when it cannot use lookahead."
    return Picture(
        title,
        table(["field", "muh", "origin", *(f"CUB {arch}" for arch in cubs)], rows)
        + table(["", "rule", "note"], rules),
        note,
        f"muh's tables, and {source} as NVRTC evaluated it just now. Nothing is measured.",
    )


def _short(value: Any) -> str:
    return re.sub(r"BLOCK_[A-Z]+_|exponential_", "", str(value))


def _beside(ours: Any, theirs: Any) -> str:
    return "" if theirs is None else "=" if theirs == ours else _short(theirs)


def shared_memory_explorer() -> Explorer:
    """The compiler's figure for each shape, under the line that muh's formula draws."""
    pages = list(itertools.product((Algorithm.scan, Algorithm.reduce), ("float64", "float32")))
    shapes = list(itertools.product(MAP_THREADS, MAP_ITEMS))
    policies = {page: select(page[0], **inputs_for(*page)) for page in pages}
    sizes = storage_bytes(list(policies.values()), shapes)

    def draw(algorithm: Algorithm, type: str) -> Picture:
        page = algorithm, type
        true = dict(zip(shapes, sizes[pages.index(page)].tolist(), strict=True))
        return _draw_map(f"{algorithm} of {type}", policies[page], np.dtype(type).itemsize, true)

    return Explorer(draw, algorithm=[Algorithm.scan, Algorithm.reduce], type=["float64", "float32"])


def _draw_map(name: str, policy: Policy, size: int, true: Mapping[Any, int]) -> Picture:
    limit = policy.hardware.max_shared_memory_per_block
    grid = Grid("bytes of shared memory", "threads", MAP_THREADS, "items a thread", MAP_ITEMS, 62)
    for (row, threads), (column, items) in itertools.product(
        *map(enumerate, (MAP_THREADS, MAP_ITEMS))
    ):
        formula, real = threads * items * size, true[threads, items]
        misleads, picked = (formula <= limit) != (real <= limit), (threads, items) == policy.shape
        grid.cells[row, column] = Cell(
            f"{real:,}" + " !" * misleads + " M" * picked,
            f"{threads}x{items}: {real:,} bytes by the compiler, {formula:,} by the formula",
            (row, column),
            colour=_GREEN,
            marked=misleads,
            wrong=real > limit,
        )
    grid.line = [sum(t * items * size <= limit for items in MAP_ITEMS) for t in MAP_THREADS]
    return Picture(
        f"What fits in 48 KiB: {name}",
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
