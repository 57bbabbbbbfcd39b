"""The arrays that a run touched, with the thread that touched each element."""

from collections import defaultdict

import numpy as np

from labkit.core.options import whole_number
from labkit.hardware.targets import WARP
from labkit.results import Run, Trace
from labkit.views.grids import Cell, Grid, draw
from labkit.views.picture import BadInput, Picture

MAX_CELLS = 4096
_DRAWN_WHOLE = 1024  # elements; of a longer array, only the rows in use are drawn
_TITLES = {"load": "loaded from", "store": "stored to", "atomic": "updated in"}


def _grid(rows: Trace, title: str, columns: int, many_blocks: bool) -> Grid:
    size = int(rows.size.min())
    start = int(rows.address.min()) if rows.space[0] == "shared" else 0
    elements = (rows.address - start) // size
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
    end, length = max(takers) + 1, rows.buffer_bytes.get(rows.buffer[0], 0) // size
    if end <= length <= _DRAWN_WHOLE:
        first, end = 0, length
    starts = range(first * columns, end, columns)
    grid = Grid(title, "element", starts, "plus", range(columns), 34 if many_blocks else 26)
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
    return grid


def draw_accesses(run: Run, columns: int = 32) -> Picture:
    """Each array in rows of `columns` elements. Shared memory is that of the first block."""
    if run.trace is None:
        raise ValueError("this needs a trace: launch with trace=True")
    columns = whole_number("columns", columns, least=1, most=MAX_CELLS)
    trace = run.trace
    if not len(trace):
        return Picture(f"{run.kernel} touched no memory", origin=f"Run on: {run.device}")
    shown = trace.where(
        (trace.space == "global") | (trace.space == "shared") & (trace.block == trace.block[0])
    )
    many_blocks = bool(trace.block.any())
    grids = [
        _grid(
            shown.where(buffer=name, access=access),
            f"{_TITLES[access]} {name or 'shared memory'}",
            columns,
            many_blocks,
        )
        for name, access in dict.fromkeys(zip(shown.buffer, shown.access, strict=True))
    ]
    note = (
        f"A cell shows {'block:thread' if many_blocks else 'its thread'}, in its warp's colour, "
        "with + if there are more. Hover over it to see that thread's other cells."
    )
    body = draw(*grids) if grids else ""
    return Picture(f"{run.kernel}: who touches what", body, note, f"Run on: {run.device}")
