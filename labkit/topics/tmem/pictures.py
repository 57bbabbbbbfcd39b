"""Registers beside TMEM, with look-up both ways."""

import re

import numpy as np

from labkit.hardware import tmem
from labkit.hardware.targets import WARP
from labkit.results import Run
from labkit.topics.tmem.maps import REPEATS, SHAPES, LaneMap, probe, tmem_accesses
from labkit.views import Explorer
from labkit.views.grids import Cell, Grid, draw
from labkit.views.picture import BadInput, Picture

_AXES = ("thread", "register", "lane", "column")
_LISTED = 8


def _parse_look_up(text: str) -> dict[str, int]:
    """`thread 5 register 2`, or `lane 9, column 3`. Any start of a word will do: `t5 r2`."""
    term = r"([a-z]+)[\s=:]*(\d{1,4})[\s,·]*"
    wanted: dict[str, int] = {}
    for word, number in re.findall(term, text[:200].lower()):
        wanted |= {axis: int(number) for axis in _AXES if axis.startswith(word)} or {word: -1}
    if len(text) > 200 or re.sub(term, "", text.lower()).strip() or not wanted.keys() <= {*_AXES}:
        raise BadInput(f"look up 'thread 5 register 2' or 'lane 9 column 3', not {text[:40]!r}")
    return wanted


def draw_map(lane_map: LaneMap, look_up: str = "") -> Picture:
    """`look_up` marks the cells that match, as in "thread 5" or "lane 9 column 3"."""
    wanted, (_, registers, halves) = _parse_look_up(look_up), lane_map.lanes.shape
    first_lane = tmem.first_lane(lane_map.warp)
    suffixes = [""] if halves == 1 else [" lo", " hi"]
    in_registers = Grid(
        "Registers: lane, column",
        "thread",
        range(WARP),
        f"register of each thread in warp {lane_map.warp}",
        [f"r{r}{suffix}" for r in range(registers) for suffix in suffixes],
    )
    in_tmem = Grid(
        "TMEM: thread·register",
        "lane",
        range(first_lane, first_lane + tmem.QUARTER),
        "column",
        range(lane_map.columns.max() + 1),
        cell_width=44 if halves == 1 else 54,
    )
    matches = []
    for place in np.ndindex(lane_map.lanes.shape):
        thread, register, half = place
        lane, column = int(lane_map.lanes[place]), int(lane_map.columns[place])
        values = dict(zip(_AXES, (thread, register, lane, column), strict=True))
        marked = bool(wanted) and all(values[axis] == value for axis, value in wanted.items())
        tip = f"thread {thread}, register {register}{suffixes[half]} ↔ lane {lane}, column {column}"
        matches += [tip] * marked
        in_registers.cells[thread, register * halves + half] = Cell(
            f"{lane}, {column}", tip, place, register, marked
        )
        in_tmem.cells[lane - first_lane, column] = Cell(
            f"t{thread}·r{register}{suffixes[half]}", tip, place, register, marked
        )
    note = "Colours are registers. Hover over a cell on either side to find its partner."
    if wanted:
        more = [f"and {len(matches) - _LISTED} more"] * (len(matches) > _LISTED)
        note = "\n".join(matches[:_LISTED] + more) or f"This instruction has no {look_up.strip()}."
    return Picture(
        lane_map.instruction, draw(in_registers, in_tmem), note, f"Run on: {lane_map.device}"
    )


def draw_values(run: Run, dtype: type = np.uint32) -> Picture:
    """What TMEM held at the end of the run, in the cells that threads stored to."""
    stores = tmem_accesses(run, "store")
    if not len(stores):
        raise ValueError("the run stored nothing to TMEM")
    values: np.ndarray = stores.tmem(int(stores.block[0])).view(dtype)
    lanes = range(stores.lane.min(), stores.lane.max() + 1)
    columns = range(stores.column.min(), stores.column.max() + 1)
    grid = Grid("TMEM: value", "lane", lanes, "column", columns)
    for thread, element, size, lane, column in zip(
        stores.thread, stores.element, stores.size, stores.lane, stores.column, strict=True
    ):
        register, value = element * size // 4, values[lane, column]
        tip = (
            f"lane {lane}, column {column} holds {value}, from thread {thread}, register {register}"
        )
        cell = Cell(f"{value:g}", tip, thread, register if value or dtype is np.uint32 else None)
        grid.cells[lane - lanes.start, column - columns.start] = cell
    note = "Colours are registers. Hover over a cell to see all that the same thread stored."
    return Picture(f"TMEM after {run.kernel}", draw(grid), note, f"Run on: {run.device}")


def explore(
    shape: str = "16x256b", repeat: int = 1, packed: bool = False, warp: int = 0, look_up: str = ""
) -> Picture:
    return draw_map(probe(shape, repeat, packed, warp).stores, look_up)


def explorer() -> Explorer:
    return Explorer(
        explore,
        shape=SHAPES,
        repeat=REPEATS,
        packed=False,
        warp=range(4),
        look_up="thread 5",
    )
