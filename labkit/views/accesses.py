"""The arrays that a run touched, with the thread that touched each element."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from labkit.core.options import whole_number
from labkit.hardware.targets import WARP
from labkit.results import Run, Trace
from labkit.views.grids import Cell, Grid, draw
from labkit.views.outcomes import Outcome, run_of, trace_of
from labkit.views.picture import BadInput, Picture

MAX_CELLS = 4096
_DRAWN_WHOLE = 1024  # elements; of a longer array, only the rows in use are drawn
_PIXELS_A_CHARACTER = 7
_TITLES = {"load": "loaded from", "store": "stored to", "atomic": "updated in"}


@dataclass(frozen=True)
class _Array:
    name: str
    span: range  # of the addresses that the trace gives for it
    rows: Trace

    @property
    def element_bytes(self) -> int:
        """The trace has no types, so an element is the least that was moved at once."""
        return int(self.rows.size.min())


def _arrays(trace: Trace) -> Iterator[_Array]:
    in_global = trace.where(space="global")
    for name in dict.fromkeys(in_global.buffer):
        yield _Array(name, range(trace.buffer_bytes.get(name, 0)), in_global.where(buffer=name))
    rest = trace.where(space="shared")
    rest = rest.where(block=rest.block[0]) if len(rest) else rest
    for name, span in trace.shared_arrays.items():
        inside = (rest.address >= span.start) & (rest.address < span.stop)
        if inside.any():
            yield _Array(f"shared {name}", span, rest.where(inside))
        rest = rest.where(~inside)
    if len(rest):
        yield _Array("shared memory outside its arrays, from address 0", range(0), rest)


def _grid(array: _Array, access: str, columns: int, many_blocks: bool) -> Grid:
    rows, size = array.rows.where(access=access), array.element_bytes
    title = f"{_TITLES[access]} {array.name}"
    elements = (rows.address - array.span.start) // size
    first, last = int(elements.min()) // columns, int(elements.max()) // columns
    if (last - first + 1) * columns > MAX_CELLS:
        raise BadInput(
            f"what is {title} spans over {MAX_CELLS:,} elements: trace fewer blocks, as in "
            "trace=[0], or use smaller arrays"
        )
    takers: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for element, block, thread, width in np.c_[
        elements, rows.block, rows.thread, rows.size
    ].tolist():
        for covered in range(element, element + width // size):
            takers[covered].append((block, thread))
    end, length = max(takers) + 1, len(array.span) // size
    if end <= length <= _DRAWN_WHOLE:
        first, end = 0, length
    starts = range(first * columns, end, columns)
    grid = Grid(title, "element", starts, "plus", range(columns), 34 if many_blocks else 24)
    warps_per_block = -(-rows.threads_per_block // WARP)
    for element, everyone in takers.items():
        (block, thread), others = everyone[0], len(set(everyone)) - 1
        tip = f"element {element}: block {block}, warp {thread // WARP}, thread {thread}"
        grid.cells[element // columns - first, element % columns] = Cell(
            f"{block}:" * many_blocks + f"{thread}" + "+" * bool(others),
            tip + f", and {others} more" * bool(others),
            (block, thread),
            block * warps_per_block + thread // WARP,
        )
    longest = max(len(cell.text) for cell in grid.cells.values())
    grid.cell_width = max(grid.cell_width, _PIXELS_A_CHARACTER * longest + 4)
    return grid


def draw_accesses(run: Outcome, columns: int = 32) -> Picture:
    """Each array in rows of `columns` elements. Shared memory is that of the first block."""
    trace, run = trace_of(run), run_of(run)
    columns = whole_number("columns", columns, least=1, most=MAX_CELLS)
    origin, caveats = f"Run on: {run.device}", _caveats(run, trace)
    if not len(trace):
        return Picture(f"{run.kernel} touched no memory", note=caveats.strip(), origin=origin)
    many_blocks = bool(trace.block.any())
    in_order = sorted(
        (
            (array.rows.where(access=access).step[0], array, access)
            for array in _arrays(trace)
            for access in set(array.rows.access)
        ),
        key=lambda each: each[0],
    )
    grids = [_grid(array, access, columns, many_blocks) for _, array, access in in_order]
    note = (
        f"A cell shows {'block:thread' if many_blocks else 'its thread'}, in its warp's colour, "
        "with + if there are more. Hover over it to see that thread's other cells."
    )
    body = draw(*grids) if grids else ""
    return Picture(f"{run.kernel}: who touches what", body, note + caveats, origin)


def _caveats(run: Run, trace: Trace) -> str:
    errors = [each for each in run.findings if each.severity == "error"]
    lines = [f"This is what it did before it failed: {each.message}." for each in errors[:1]]
    lines += [f"The trace leaves out {trace.left_out}."] * bool(trace.left_out)
    return "".join(f"\n{line}" for line in lines)
