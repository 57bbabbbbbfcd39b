"""Both sides' memory in a put or a get, with the thread that moved each element."""

import re

import numpy as np

from labkit.hardware.banks import SECTOR_BYTES
from labkit.hardware.targets import WARP
from labkit.support.words import counted, plural
from labkit.topics.rma.cases import Case
from labkit.topics.rma.moves import BLOCK, SECTOR, SHAPE, Moves, Pair, trace
from labkit.topics.rma.transfers import SCOPES
from labkit.views import grids
from labkit.views.explorer import Explorer
from labkit.views.grids import Cell, Detail, Grid
from labkit.views.picture import BadInput, Picture

_LINE = 4 * SECTOR  # elements in each line of the picture
_MOST_LINES = 64
_TEAMS = {"thread": 1, "warp": WARP, "block": BLOCK}


def put_explorer() -> Explorer:
    """A put or a get of any box of an 8 by 16 tensor, between any strides."""
    trace(Case("get", shape=(1, 1)))  # compiled now, since a widget must not wait for that
    return Explorer(
        draw_transfer,
        operation=["put", "get"],
        scope=SCOPES,
        source_strides="16, 1",
        destination_strides="16, 1",
        box="0:8, 0:16",
    )


def draw_transfer(
    operation: str, source_strides: str, destination_strides: str, box: str, scope: str = "warp"
) -> Picture:
    source, to, (start, end) = _strides(source_strides), _strides(destination_strides), _box(box)
    try:
        case = Case(operation, scope, source, to, SHAPE, start, end, threads=BLOCK)
        moves = trace(case)
    except ValueError as refusal:
        raise BadInput(str(refusal)) from None
    giver, taker = case.giver_and_taker
    body = grids.draw(
        _memory(f"source, on PE {giver}", moves.source, source, moves),
        _memory(f"destination, on PE {taker}", moves.to, to, moves),
        details={request: _request(moves, request) for request in range(moves.requests)},
    )
    read, written = moves.sectors()
    note = (
        f"{4 * len(moves.to)} bytes took {counted(moves.requests, 'request')}, which read "
        f"{counted(read, 'sector')} and wrote {written}. A sector is {SECTOR_BYTES} bytes.\n"
        f"{_who_worked(moves, scope)}\n"
        f"Each cell shows the thread of PE 0 that moved it. The {'stores' if taker else 'loads'} "
        "reach PE 1. Hover over a cell to see its request's sectors."
    )
    title = (
        f"A {operation} of [{start[0]}:{end[0]}, {start[1]}:{end[1]}] at {scope} scope, "
        f"from strides {source} to {to}"
    )
    return Picture(title, body, note, f"Traced on: {moves.device}, with separate heaps")


def _strides(text: str) -> Pair:
    numbers = re.fullmatch(r"0*([1-9]\d{0,8})[, ]+0*([1-9]\d{0,8})", text.strip(" ()[]{}"))
    if not numbers:
        raise BadInput(
            f"{text!r} are not strides. Give the positive step from row to row and then from "
            "column to column, in elements, as in 17, 1"
        )
    strides = int(numbers[1]), int(numbers[2])
    elements = _elements(strides)
    if max(elements) >= _MOST_LINES * _LINE:
        raise BadInput(
            f"with strides {strides} the tensor spans {max(elements) + 1:,} elements, "
            f"and at most {_MOST_LINES * _LINE:,} are drawn"
        )
    for index in np.ndindex(SHAPE):
        if (other := elements[int(np.dot(index, strides))]) != index:
            raise BadInput(f"with strides {strides}, {[*index]} and {[*other]} share an address")
    return strides


def _box(text: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The start and the boundary, from slices as NumPy writes them."""
    parts = text.replace(" ", "").strip("[]").split(",")
    if len(parts) != 2 or not all(re.fullmatch(r"\d{0,9}:\d{0,9}|\d{1,9}", p) for p in parts):
        raise BadInput(f"{text!r} is not a box. Give rows and then columns, as in 2:6, 1:15")
    start, boundary = [], []
    for part, size in zip(parts, SHAPE, strict=True):
        first, colon, last = part.partition(":")
        start.append(int(first or 0))
        boundary.append(int(last or size) if colon else int(first) + 1)
    return tuple(start), tuple(boundary)


def _elements(strides: Pair) -> dict[int, tuple[int, ...]]:
    """The tensor's indices, by their place in memory."""
    return {int(np.dot(index, strides)): index for index in np.ndindex(SHAPE)}


def _who_worked(moves: Moves, scope: str) -> str:
    team, busy = _TEAMS[scope], set(moves.thread.tolist())
    if not busy:
        return "The box is empty, so every thread is idle."
    if len(busy) == team:
        return "One thread does it all." if team == 1 else f"All {team} threads have work."
    text = (
        f"Only {len(busy)} of the {scope}'s {team} threads {plural(len(busy), 'has', 'have')} work."
    )
    for warp in sorted(set(range(team // WARP)) - {thread // WARP for thread in busy}):
        text += f" Warp {warp} is idle: the pieces are dealt from thread 0, and run out before it."
    return text


def _request(moves: Moves, request: int) -> Detail:
    mine = moves.request == request
    threads, (read, written) = len(np.unique(moves.thread[mine])), moves.sectors(request)
    text = (
        f"Request {request}: {counted(threads, 'thread')} of warp {moves.thread[mine][0] // WARP}, "
        f"with {4 * mine.sum() // threads} bytes each. "
        f"Sectors read: {read}. Sectors written: {written}."
    )
    boxes = [
        (side, sector * SECTOR // _LINE, sector * SECTOR % _LINE, SECTOR)
        for side, places in enumerate((moves.source, moves.to))
        for sector in np.unique(places[mine] // SECTOR).tolist()
    ]
    return Detail([text], boxes)


def _memory(name: str, places: np.ndarray, strides: Pair, moves: Moves) -> Grid:
    """Memory in lines of 128 bytes. The tensor's other elements are grey, and its gaps blank."""
    index = _elements(strides)
    lines = range(0, max(index) + 1, _LINE)
    columns = [n if n % SECTOR == 0 else "" for n in range(_LINE)]
    grid = Grid(name, "element", lines, "a sector starts at each number", columns, cell_width=22)
    for place, (row, column) in index.items():
        grid.cells[divmod(place, _LINE)] = Cell("", f"[{row}, {column}]", (row, column), None)
    for place, thread, request in np.transpose([places, moves.thread, moves.request]).tolist():
        tip = f"{list(index[place])}, by thread {thread} in request {request}"
        grid.cells[divmod(place, _LINE)] = Cell(str(thread), tip, request, colour=thread)
    return grid
