"""Who moved each element, from the trace; a test's verdict; and bandwidth."""

import re
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from labkit.hardware.banks import SECTOR_BYTES
from labkit.hardware.targets import WARP
from labkit.results import Device, Trace
from labkit.topics.measuring import Measurements, origin
from labkit.topics.rma.cases import Case
from labkit.topics.rma.heap import Heap
from labkit.topics.rma.tester import Verdict, run_test
from labkit.views import grids
from labkit.views.charts import new_figure
from labkit.views.explorer import Explorer
from labkit.views.grids import Cell, Detail, Grid
from labkit.views.picture import BadInput, Picture

SHAPE = (8, 16)
STRIDES = {
    "16, 1 (dense)": (16, 1),
    "24, 1 (padded rows)": (24, 1),
    "18, 1 (rows aligned to 8 bytes)": (18, 1),
    "17, 1 (odd rows)": (17, 1),
    "1, 8 (column-major)": (1, 8),
    "49, 3 (every third)": (49, 3),
}
_SECTOR = SECTOR_BYTES // 4  # elements, like a line of the picture
_LINE = 4 * _SECTOR


@dataclass(frozen=True)
class Moves:
    """One row for each element that a put moved. Places are elements from the tensor's first."""

    thread: np.ndarray
    source: np.ndarray
    to: np.ndarray
    request: np.ndarray  # a warp's load and the store that follows it, numbered in order
    device: Device

    @property
    def requests(self) -> int:
        return len(set(self.request.tolist()))

    def sectors(self, request: int | None = None) -> tuple[int, int]:
        """Read and written, counted once for each request that touches them."""
        keep = slice(None) if request is None else self.request == request
        read, written = (
            len(set(zip(self.request[keep], places[keep] // _SECTOR, strict=True)))
            for places in (self.source, self.to)
        )
        return read, written


def trace_put(
    source_strides: tuple[int, int] = (16, 1),
    to_strides: tuple[int, int] = (16, 1),
    start: tuple[int, int] = (0, 0),
    boundary: tuple[int, int] = SHAPE,
    scope: str = "warp",
) -> Moves:
    """Put a box of an 8 by 16 float32 tensor on the emulator. A block has two warps."""
    case = Case("put", scope, source_strides, to_strides, SHAPE, start, boundary, threads=2 * WARP)
    with Heap(size=4 * case.length, backend="emulator") as heap:
        verdict = run_test(heap, case, trace=True)
    assert verdict.passed and verdict.run.trace is not None, verdict
    stores = verdict.run.trace.where(access="store", space="global")
    row, address, value = _floats(stores)
    (_, _, to_first), (_, _, source_first) = case.layouts
    request = np.unique(stores.step[row] * WARP + stores.thread[row] // WARP, return_inverse=True)
    source = value.astype(int) - 1 - source_first  # each value is its own place, plus one
    to = address // 4 - to_first
    return Moves(stores.thread[row], source, to, request[1], verdict.run.device)


def _floats(trace: Trace) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row, address and value of each float. A 64-bit register holds two."""
    row, half = np.nonzero(trace.size[:, None] > [0, 4])
    return row, trace.address[row] + 4 * half, trace.value.view(np.float32)[2 * row + half]


def put_explorer() -> Explorer:
    def draw(source: str, destination: str, box: str, scope: str = "warp") -> Picture:
        corners = re.fullmatch(r"(\d{1,2}):(\d{1,2}),(\d{1,2}):(\d{1,2})", box.replace(" ", ""))
        if not corners:
            raise BadInput(f"{box!r} is not a box. Give rows and then columns, as in 2:6, 1:15")
        top, bottom, left, right = map(int, corners.groups())
        try:
            strides = STRIDES[source], STRIDES[destination]
            moves = trace_put(*strides, (top, left), (bottom, right), scope)
        except ValueError as refusal:
            raise BadInput(str(refusal)) from None
        title = f"A put of [{box}] at {scope} scope, from strides {strides[0]} to {strides[1]}"
        return _draw_moves(title, moves, strides)

    menu = list(STRIDES)
    scopes = ["thread", "warp", "block"]
    return Explorer(draw, source=menu, destination=menu, box="0:8, 0:16", scope=scopes)


def _draw_moves(title: str, moves: Moves, strides: tuple[tuple[int, int], ...]) -> Picture:
    sides = {"source, on PE 0": moves.source, "destination, on PE 1": moves.to}
    shown = [_memory(*side, each, moves) for side, each in zip(sides.items(), strides, strict=True)]
    details: dict[Hashable, Detail] = {}
    for request in range(moves.requests):
        mine = moves.request == request
        threads, (read, written) = np.unique(moves.thread[mine]), moves.sectors(request)
        text = (
            f"Request {request}: {len(threads)} of a warp's threads move "
            f"{4 * mine.sum() // len(threads)} bytes each. "
            f"Sectors read: {read}. Sectors written: {written}."
        )
        boxes = [
            (side, sector * _SECTOR // _LINE, sector * _SECTOR % _LINE, _SECTOR)
            for side, places in enumerate(sides.values())
            for sector in np.unique(places[mine] // _SECTOR).tolist()
        ]
        details[request] = Detail([text], boxes)
    read, written = moves.sectors()
    note = (
        f"{4 * len(moves.to)} bytes took {moves.requests} request{'s' * (moves.requests != 1)}, "
        f"which read {read} and wrote "
        f"{written} sectors of 32 bytes. Each cell shows the thread that moved it. Hover over one "
        "to see its request's sectors."
    )
    body = grids.draw(*shown, details=details)
    return Picture(title, body, note, f"Traced on: {moves.device}, with separate heaps")


def _memory(name: str, places: np.ndarray, strides: tuple[int, int], moves: Moves) -> Grid:
    """Memory in lines of 128 bytes. The tensor's other elements are grey, and its gaps blank."""
    index = {int(np.dot(each, strides)): each for each in np.ndindex(SHAPE)}
    lines = range(0, max(index) + 1, _LINE)
    columns = [n if n % _SECTOR == 0 else "" for n in range(_LINE)]
    grid = Grid(name, "element", lines, "a sector starts at each number", columns, cell_width=16)
    for place, (row, column) in index.items():
        grid.cells[divmod(place, _LINE)] = Cell("", f"[{row}, {column}]", (row, column), None)
    for place, thread, request in np.transpose([places, moves.thread, moves.request]).tolist():
        tip = f"{list(index[place])}, by thread {thread} in request {request}"
        grid.cells[divmod(place, _LINE)] = Cell(str(thread), tip, request, colour=thread)
    return grid


def plot_verdict(verdict: Verdict) -> Figure:
    """The destination's first four tiles, element by element."""
    states = (verdict.missing + 2 * verdict.wrong)[:4]
    colours = {"right": "#d7eec0", "never arrived": "#8a1c4a", "wrong value": "#e69500"}
    figure, panels = new_figure(1, len(states), (3 * len(states) + 2, 4))
    for tile, (axes, state) in enumerate(zip(np.ravel(panels), states, strict=True)):
        palette = ListedColormap(list(colours.values()))
        axes.imshow(np.atleast_2d(state), cmap=palette, vmin=0, vmax=2, aspect="auto")
        title = f"tile {tile}: {np.count_nonzero(state)} of {state.size} bad"
        axes.set(title=title, xlabel="column", ylabel="row")
    key = [Patch(color=colour, label=name) for name, colour in colours.items()]
    figure.legend(handles=key, loc="outside lower center", ncols=3)
    figure.suptitle(f"{verdict.name} on {verdict.where}", fontsize=10)
    return figure


def plot_bandwidth(measurements: Measurements) -> Figure:
    figure, axes = new_figure(1, 1, (10, 4.4))
    layouts = measurements["layouts"]
    columns = [each["scopes"] | {"torch": each["torch"]} for each in layouts.values()]
    for number, (who, hatch) in enumerate(zip(columns[0], ("..", "//", "", "xx"), strict=True)):
        if columns[0][who]:
            heights = [column[who]["bytes_per_second"] / 1e9 for column in columns]
            places = np.arange(len(columns)) + 0.2 * (number - 1.5)
            label = "torch's strided copy" if who == "torch" else f"{who} scope"
            bars = axes.bar(places, heights, 0.19, label=label, hatch=hatch, edgecolor="white")
            axes.bar_label(bars, fmt="%.0f", fontsize=8)
    names = ["{}\n{} to {}".format(name, *map(tuple, x["strides"])) for name, x in layouts.items()]
    axes.set_xticks(range(len(names)), names)
    axes.set(ylabel="GB/s of payload")
    figure.legend(loc="outside lower center", ncols=4)
    figure.suptitle(f"{origin(measurements)}\n{measurements['where']}", fontsize=10)
    return figure
