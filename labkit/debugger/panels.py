"""The parts of a stepper's picture: its source, its warps, and one view of its state."""

import re
from collections import defaultdict
from html import escape
from itertools import starmap
from typing import Any

import numpy as np

from labkit.debugger.stepper import NEEDS_G, Stepper
from labkit.emulator import TMEM, Place
from labkit.support.spans import spans, who
from labkit.views.grids import Cell, Grid, draw
from labkit.views.picture import BadInput, table

_LINES_AROUND, _LONGEST_VALUE = 6, 40
_ROWS, _COLUMNS = 16, 16  # of an array that are shown at a time


def listing(stepper: Stepper, places: list[Place]) -> str:
    """The lines around the chosen warp, each with the warps that stand at it."""
    own = stepper.site
    if not (site := own or next((each.site for each in places), None)):
        return ""
    at = defaultdict(list)
    for each in places:
        at[each.site.file, each.site.line].append(each.warp)
    lines = stepper.source(site.file).splitlines()
    first = max(1, min(site.line - _LINES_AROUND, len(lines) - 2 * _LINES_AROUND))
    shown = list(enumerate(lines, 1))[first - 1 : first + 2 * _LINES_AROUND]
    gutters = [
        f"w{spans(at[key], most=2)} ▶" if (key := (site.file, n)) in at else "" for n, _ in shown
    ]
    width, rows = max([8, *map(len, gutters)]), []
    for gutter, (number, text) in zip(gutters, shown, strict=True):
        row = escape(f"{gutter:>{width}} {number:4}  {text}")
        rows.append(f"<mark>{row}</mark>" if own and number == own.line else row)
    text = "\n".join(rows)
    return f'<div class="site"><pre>{text}</pre></div>'


def warps(stepper: Stepper, places: list[Place]) -> str:
    """Warps that do the same share a row."""
    alike, own = defaultdict(list), stepper.site
    for each in places:
        alike[each.site.file, each.site.line, each.waiting].append(each)
    rows: list[list[object]] = [
        [
            spans([each.warp for each in group]),
            spans([thread for each in group for thread in each.threads], most=4),
            line if own and file == own.file else f"{file}:{line}",
            waiting or "can run",
        ]
        for (file, line, waiting), group in alike.items()
    ]
    if gone := set(range(stepper.warp_count)) - {each.warp for each in places}:
        rows.append(
            [spans(list(gone)), "", "", "have exited" if stepper.is_resident else "not here"]
        )
    return table(["warps", "threads", "line", "they"], rows)


def shown(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"[{', '.join(map(shown, value[:_COLUMNS]))}]"
    if isinstance(value, np.void):
        fields = value.dtype.names
        if fields is not None:
            return f"{{{', '.join(f'{name}: {shown(value[name])}' for name in fields)}}}"
    if isinstance(value, np.bool_):
        return str(value).lower()
    if isinstance(value, np.integer):
        return f"{value:#x}" if value >= 2**32 else str(value)
    return value.tobytes()[::-1].hex() if type(value) is np.void else f"{float(value):.6g}"


def _by_thread(stepper: Stepper, rows: dict[str, list[tuple[str, bool]]]) -> str:
    """Each cell is a text, and whether it has changed."""
    active = set(stepper.active)
    header = "".join(
        f'<th class="{"" if thread in active else "idle"}">{thread}</th>'
        for thread in stepper.warp_threads
    )

    def cell(text: str, has_changed: bool, threads: int = 1) -> str:
        short = text[: _LONGEST_VALUE * threads] + "…" * (len(text) > _LONGEST_VALUE * threads)
        inner = f"<mark>{escape(short)}</mark>" if has_changed else escape(short)
        remark = ' <span class="idle">in the whole warp</span>' * (threads > 1)
        return f'<td colspan="{threads}" title="{escape(text)}">{inner}{remark}</td>'

    def row(cells: list[tuple[str, bool]]) -> str:
        is_uniform = len(set(cells)) == 1
        return cell(*cells[0], len(cells)) if is_uniform else "".join(starmap(cell, cells))

    body = "".join(f"<tr><th>{escape(name)}</th>{row(cells)}</tr>" for name, cells in rows.items())
    return f'<div class="threads"><table><tr><th>thread</th>{header}</tr>{body}</table></div>'


def _retyped(value: Any, dtype: np.dtype | None) -> Any:
    fits = dtype is not None and not value.dtype.fields and value.itemsize == dtype.itemsize
    return value.view(dtype) if fits else value


def variables(stepper: Stepper, dtype: np.dtype | None) -> str:
    if not stepper.has_names:
        return registers(stepper, dtype) + f"<div>For the source's names, {escape(NEEDS_G)}.</div>"
    now, before = stepper.variables_of(stepper.warp_threads), stepper.before.variables
    types = {name: kind for each in now for name, kind in each.types.items()}

    def cell(thread: int, values: Any, name: str) -> tuple[str, bool]:
        if name not in values:
            return values.absent.get(name, ""), False
        old = before.get(thread, values).get(name)
        has_changed = old is None or old.tobytes() != values[name].tobytes()
        return shown(_retyped(values[name], dtype)), has_changed

    rows = {
        f"{kind} {name}": [
            cell(*each, name) for each in zip(stepper.warp_threads, now, strict=True)
        ]
        for name, kind in types.items()
    }
    return _by_thread(stepper, rows)


def registers(stepper: Stepper, dtype: np.dtype | None) -> str:
    if not (written := stepper.registers(dtype)):
        return "<div>The warp's latest line wrote no register.</div>"
    ran = stepper.ran_latest_line
    rows = {
        name: [(shown(values[thread]), thread in ran) for thread in stepper.warp_threads]
        for name, values in written.items()
    }
    return "<div>The registers that the warp's latest line wrote:</div>" + _by_thread(stepper, rows)


def memory(stepper: Stepper, name: str, dtype: np.dtype | None, element: str) -> str:
    """A window on it, around the element that was typed, or else the first that has changed."""
    values = stepper.memory(name, dtype)
    changed = stepper.changed(name, values.dtype)
    index = _index(element, values.shape) if element.strip() else None
    centre = index or (*np.argwhere(changed)[:1].ravel().tolist(), 0, 0)
    cells: dict[tuple[int, int], tuple[int, ...]]
    if name == TMEM:
        top, left = centre[0] // _ROWS * _ROWS, centre[1] // _COLUMNS * _COLUMNS
        rows, columns = range(top, top + _ROWS), range(left, left + _COLUMNS)
        grid = Grid(f"TMEM, as {values.dtype}", "lane", rows, "column", columns, 49)
        cells = {(r - top, c - left): (r, c) for r in rows for c in columns if c < values.shape[1]}
    else:
        first = centre[0] // (_ROWS * _COLUMNS) * _ROWS * _COLUMNS
        elements = range(first, min(first + _ROWS * _COLUMNS, len(values)))
        title = f"{name}, as {len(values):,} of {values.dtype}"
        grid = Grid(title, "element", elements[::_COLUMNS], "plus", range(_COLUMNS), 49)
        cells = {divmod(each - first, _COLUMNS): (each,) for each in elements}
    is_blank = stepper.is_blank(name, values.dtype)
    for position, at in cells.items():
        text = "" if is_blank[at] else shown(values[at])
        tip = f"{', '.join(map(str, at))}: {text or 'never written'}"
        short = text if len(text) <= 7 else f"{float(values[at]):.1e}".replace("e+", "e")
        colour = 4 if changed[at] else None if is_blank[at] else 0
        grid.cells[position] = Cell(short, tip, at, colour, marked=at == index)
    legend = "Yellow is what the last move changed, and grey has never been written."
    return f"{_writer(stepper, name, index, values.dtype)}{draw(grid)}<div>{legend}</div>"


def _index(text: str, shape: tuple[int, ...]) -> tuple[int, ...]:
    numbers = tuple(map(int, re.findall(r"[0-9]{1,12}", text)))
    if len(numbers) != len(shape) or re.search(r"-|\.", text):
        wanted = "a lane and a column, as in 5, 12" if len(shape) == 2 else "one whole number"
        raise BadInput(f"an element is {wanted}")
    if any(n >= size for n, size in zip(numbers, shape, strict=True)):
        nearest = ", ".join(str(min(n, size - 1)) for n, size in zip(numbers, shape, strict=True))
        raise BadInput(f"there is no element {text.strip()}. The nearest is {nearest}")
    return numbers


def _writer(stepper: Stepper, name: str, index: tuple[int, ...] | None, dtype: np.dtype) -> str:
    if index is None:
        return ""
    cell = (index[0], index[1] * dtype.itemsize // 4) if name == TMEM else index[0]
    if not (write := stepper.who_wrote(name, cell, dtype)):
        return "<div><b>Nothing in this launch has written that element yet.</b></div>"
    site = write.site
    text = f"Last written by thread {site.thread} of block {site.block}, at line {site.line}:"
    return f"<div><b>{escape(text)}</b> <code>{escape(site.source)}</code></div>"


def mbarriers(stepper: Stepper) -> str:
    if not (states := stepper.mbarriers()):
        return "<div>The block has no mbarrier.</div>"
    rows: list[list[object]] = [
        [
            each.name,
            f"{each.phase} (parity {each.phase % 2})",
            each.arrivals_owed,
            f"{each.bytes_owed:,}",
            who(each.waiters) if each.waiters else "",
            "" if each in (stepper.before.mbarriers or states) else "changed",
        ]
        for each in states
    ]
    return table(["mbarrier", "phase", "arrivals owed", "bytes owed", "who waits", ""], rows)


def in_flight(stepper: Stepper) -> str:
    if not (sites := stepper.in_flight()):
        return "<div>No operation is in flight.</div>"
    rows: list[list[object]] = [[s.note, f"thread {s.thread}", s.line, s.source] for s in sites]
    note = "The emulator shows an operation's values at once, but no thread may use them yet."
    return table(["operation", "issued by", "line", "source"], rows) + f"<div>{note}</div>"
