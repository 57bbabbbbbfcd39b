"""A whole program's timeline: a row for each stream and for the host, with arrows for the waits."""

from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from pathlib import PurePath

from labkit.core.options import whole_number
from labkit.results import Finding, ProgramRun
from labkit.results.timeline import HOST, MOST_PIECES, Piece, Timeline
from labkit.views.grids import label, svg
from labkit.views.picture import OUTPUT_WIDTH, PALETTE, BadInput, Picture
from labkit.views.timeline.drawing import arrow

_COLUMNS, _LEFT, _TOP, _PITCH, _WIDTH, _ROW, _HEIGHT = 9, 140, 64, 79, 62, 40, 20
_LONGEST_LABEL, _LONGEST_ROW_NAME, _LONGEST_TIP = 9, 22, 125
_HOW_TO_READ = (
    "Left to right is order, not time. Each row does its work in order, and an arrow goes from a "
    "piece of work to one in another row that waits for it. Hover over a mark for its line."
)


@dataclass(frozen=True)
class _Mark:
    piece: Piece
    column: int
    causes: list["_Mark"]  # in other rows


def draw_streams(program: ProgramRun | Timeline, start: int | None = None) -> Picture:
    """From the column `start` on. By default, where its first race is."""
    timeline = program.timeline if isinstance(program, ProgramRun) else program
    if not isinstance(timeline, Timeline):
        raise TypeError(f"draw_streams takes a whole program's run, not a {type(program).__name__}")
    if not timeline.pieces:
        raise ValueError("there is nothing to draw, because no work was given to the emulator")
    marks = _placed(timeline.pieces)
    races = [each for each in timeline.races if set(each.pieces) <= marks.keys()]
    length = 1 + max(mark.column for mark in marks.values())
    if start is not None and whole_number("start", start) >= length:
        raise BadInput(f"there is no column {start}. The last is {length - 1}")
    racing = [marks[serial].column for serial in races[0].pieces] if races else [0]
    columns = _around(racing, length) if start is None else [*range(length)[start:][:_COLUMNS]]
    title = "Who waits for whom"
    if isinstance(program, ProgramRun):
        title = f"{program.name}: who waits for whom"
    if len(columns) < length:
        title += f", {len(columns)} of {length:,} columns"
    drawing = _drawing(marks, columns, {serial for race in races for serial in race.pieces})
    note = f"{_HOW_TO_READ}\n{_verdict(timeline, races)}"
    return Picture(title, drawing, note, "Run on: the CPU emulator.")


def _verdict(timeline: Timeline, races: list[Finding]) -> str:
    if races:
        how = "A mark with a ✗ races with another, since no path of rows and arrows joins them."
        return f"{how} The first race is that {races[0].message}."
    if timeline.is_full:
        return f"Only the first {MOST_PIECES} pieces of work were kept, and no two of those race."
    return "No two pieces of work race."


def _placed(pieces: list[Piece]) -> dict[int, _Mark]:
    """Each goes one column to the right of all that it follows."""
    marks: dict[int, _Mark] = {}
    latest: dict[str, _Mark] = {}  # by row
    for piece in sorted(pieces, key=lambda each: each.serial):
        own = latest.get(piece.row)
        causes = [marks[serial] for serial in piece.after if serial in marks]
        # Work also follows the host's latest wait, unless something in front of it already does.
        host = latest.get(HOST)
        in_front = [*causes, own] if own else causes
        if host and all(each.piece.serial < host.piece.serial for each in in_front):
            causes.append(host)
        column = 1 + max((each.column for each in (*causes, *in_front)), default=-1)
        if piece.is_on_host and marks:  # it comes after the host has submitted all the others
            column = max(column, next(reversed(marks.values())).column)
        others = [each for each in causes if each.piece.row != piece.row]
        marks[piece.serial] = latest[piece.row] = _Mark(piece, column, others)
    return marks


def _around(wanted: list[int], length: int) -> list[int]:
    """If those columns are far apart, what lies between them is left out."""
    nearest = sorted(range(length), key=lambda column: min(abs(column - each) for each in wanted))
    return sorted(nearest[:_COLUMNS])


def _drawing(marks: dict[int, _Mark], columns: list[int], racing: set[int]) -> str:
    shown = [mark for mark in marks.values() if mark.column in columns]
    rows = dict.fromkeys(
        [HOST, *(each.piece.row for mark in shown for each in (mark, *mark.causes))]
    )
    y = {row: _TOP + number * _ROW for number, row in enumerate(rows)}
    x = {column: _LEFT + number * _PITCH for number, column in enumerate(columns)}
    bottom = max(y.values()) + _ROW // 2
    parts = list(_frame(x, y, bottom))
    for mark in shown:
        for cause in mark.causes:
            edge = _LEFT + _PITCH * sum(each < cause.column for each in columns) - 12
            start = x[cause.column] + _WIDTH if cause.column in x else edge
            parts.append(arrow(start, y[cause.piece.row], x[mark.column], y[mark.piece.row]))
    for mark in shown:
        piece = mark.piece
        parts.append(_mark(piece, x[mark.column], y[piece.row], piece.serial in racing))
    return svg(OUTPUT_WIDTH, bottom, "".join(parts))


def _frame(x: dict[int, int], y: dict[str, int], bottom: int) -> Iterator[str]:
    yield label(_LEFT - 12, _TOP - 22, "order →", "end")
    for row, height in y.items():
        yield label(_LEFT - 12, height + 4, _shortened(row, _LONGEST_ROW_NAME), "end")
        yield f'<path class="lane" d="M{_LEFT - 6} {height}h{len(x) * _PITCH}"/>'
    for column, left in x.items():
        yield label(left + _WIDTH / 2, _TOP - 22, column, "middle")
        if column > min(x) and column - 1 not in x:
            yield f'<path class="gap" d="M{left - 8} {_TOP - 32}V{bottom}"/>'


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def _mark(piece: Piece, x: int, y: int, is_racing: bool) -> str:
    heading, site = f"{piece.name}, on {piece.row}", piece.site
    line = f"{PurePath(site.file).name}:{site.line}  {site.source}" if site else ""
    text = piece.name.removeprefix("the ").removeprefix("an ").removeprefix("a ")
    text = f"✗ {text.removesuffix(' code')}" if is_racing else text
    style, colour = "alarm" if is_racing else "", PALETTE[1 if piece.touches_memory else 0]
    tip = escape(f"{heading}\n{line}")
    return (
        f'<g class="cell" tabindex="-1"><rect x="{x}" y="{y - _HEIGHT / 2}" width="{_WIDTH}" '
        f'height="{_HEIGHT}" rx="3" class="{style}" fill="{colour}"><title>{tip}</title></rect>'
        f"{label(x + _WIDTH / 2, y + 4, _shortened(text, _LONGEST_LABEL), 'middle')}"
        f"{label(0, 12, heading[:_LONGEST_TIP], style='detail')}"
        f"{label(0, 27, line[:_LONGEST_TIP], style='detail')}</g>"
    )
