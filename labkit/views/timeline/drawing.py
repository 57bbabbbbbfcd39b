"""Some columns of marks as SVG."""

from collections.abc import Collection, Sequence
from html import escape
from pathlib import PurePath

from labkit.support.spans import runs
from labkit.views.grids import label, svg
from labkit.views.picture import PALETTE
from labkit.views.timeline.marks import Lane, Mark, Story

COLUMNS = 14
_LEFT, _TOP, _PITCH, _WIDTH, _ROW, _HEIGHT = 118, 58, 50, 38, 23, 15
_COLOURS = {"access": 7, "issue": 1, "work": 3, "signal": 2, "wait": 0, "barrier": 4, "end": 5}
_MOST_ARROWS = 5  # into one mark. More share a rail
_LONGEST_TIP = 125


def _lane_name(lane: Lane, with_block: bool) -> str:
    name = lane[1] if isinstance(lane[1], str) else f"warp {lane[1]}"
    return f"{lane[0]}: {name}" if with_block else name


class Drawing:
    """`columns` ascend, and may skip. An arrow from outside them starts faintly at the edge."""

    def __init__(self, story: Story, columns: Sequence[int], now: Collection[Mark] = ()) -> None:
        self._story, self._columns, self._now = story, list(columns), now
        self._many = len(story.marks.blocks) > 1
        lanes = sorted(story.marks.last, key=lambda n: (n[0], isinstance(n[1], str), n[1]))
        blocks = list(dict.fromkeys(block for block, _ in lanes))
        self._y = {
            lane: _TOP + row * _ROW + 10 * blocks.index(lane[0]) for row, lane in enumerate(lanes)
        }
        self._x = {column: _LEFT + n * _PITCH for n, column in enumerate(columns)}
        self._right = _LEFT + len(columns) * _PITCH
        self._bottom = max(self._y.values(), default=_TOP) + _ROW

    def svg(self) -> str:
        shown = [each for each in self._story.marks.all if each.column in self._x]
        paths = dict.fromkeys(path for each in shown for path in self._links(each))
        parts = [*self._frame(), *paths, *self._waits(), *map(self._mark, shown)]
        return svg(_LEFT + COLUMNS * _PITCH + 40, self._bottom, "".join(parts))

    def _frame(self) -> list[str]:
        parts = [label(_LEFT - 8, _TOP - 14, "block: row" if self._many else "order →", "end")]
        for lane, y in self._y.items():
            parts.append(label(_LEFT - 16, y + 4, _lane_name(lane, self._many), "end"))
            parts.append(f'<path class="lane" d="M{_LEFT - 4} {y}H{self._right}"/>')
        for before, column in zip([None, *self._columns], self._columns, strict=False):
            x = self._x[column]
            parts.append(label(x + _WIDTH / 2, _TOP - 14, column, "middle"))
            if before is not None and column > before + 1:
                parts.append(f'<path class="gap" d="M{x - 6} {_TOP - 24}V{self._bottom}"/>')
        return parts

    def _links(self, mark: Mark) -> list[str]:
        x, y = self._x[mark.column], self._y[mark.lane]
        links = [self._rail(x + _WIDTH / 2, mark.together, "barrier")] if mark.together else []
        if len(mark.causes) > _MOST_ARROWS:
            return [*links, self._rail(x - 8, [*mark.causes, mark]), arrow(x - 8, y, x, y)]
        for cause in mark.causes:
            edge = _LEFT + _PITCH * sum(each < cause.column for each in self._columns) - 12
            start = self._x[cause.column] + _WIDTH if cause.column in self._x else edge
            link = arrow(start, self._y[cause.lane], x, y)
            is_far = cause.column not in self._x or (self._many and x - start > 2 * _PITCH)
            links.append(f'<g class="far">{link}</g>' if is_far else link)
        return links

    def _rail(self, x: float, marks: list[Mark], style: str = "arrow") -> str:
        heights = [self._y[each.lane] for each in marks]
        return f'<path class="{style}" d="M{x} {min(heights)}V{max(heights)}"/>'

    def _waits(self) -> list[str]:
        """An arrow from each group of stuck warps to each run of rows that it waits for."""
        parts = []
        for waiters, needed in self._story.waits:
            if (left := self._x.get(waiters[0].column)) is None:
                continue
            for run in self._neighbours(waiters):
                parts.append(self._rail(left + _WIDTH / 2, run, "debt"))
                for others in self._neighbours(needed):
                    starts = [each for each in run if each not in others] or run
                    start, end = (self._y[each[len(each) // 2].lane] for each in (starts, others))
                    parts.append(_red_arrow(left + _WIDTH, start, end))
        return parts

    def _neighbours(self, marks: list[Mark]) -> list[list[Mark]]:
        """The marks, in runs of rows that follow each other."""
        rows = list(self._y)
        by_row = {rows.index(each.lane): each for each in marks}
        return [[by_row[row] for row in run] for run in runs(list(by_row)) if run]

    def _mark(self, mark: Mark) -> str:
        x, y = self._x[mark.column], self._y[mark.lane]
        heading = f"{_lane_name(mark.lane, self._many)} {mark.says}"
        lines = [f"{PurePath(file).name}:{n}  {text}" for (file, n), text in mark.lines.items()]
        more = f"  (and {len(lines) - 1} more)" * (len(lines) > 1)
        style = "alarm" if mark.is_alarm else "marked" if mark in self._now else ""
        return (
            f'<g class="cell" tabindex="-1"><rect x="{x}" y="{y - _HEIGHT / 2}" width="{_WIDTH}" '
            f'height="{_HEIGHT}" rx="3" class="{style}" fill="{PALETTE[_COLOURS[mark.kind]]}">'
            f"<title>{escape(chr(10).join([heading, *lines[:8]]))}</title></rect>"
            f"{label(x + _WIDTH / 2, y + 4, mark.label, 'middle')}"
            f'<g class="detail">{"".join(self._links(mark))}</g>'
            f"{label(0, 12, heading[:_LONGEST_TIP], style='detail')}"
            f"{label(0, 27, lines[0][:_LONGEST_TIP] + more, style='detail')}</g>"
        )


def arrow(x0: float, y0: float, x1: float, y1: float) -> str:
    pull = min(max((x1 - x0) / 2, 9), 30)
    curve = f"M{x0} {y0}C{x0 + pull} {y0} {x1 - 3 - pull} {y1} {x1 - 3} {y1}"
    return f'<path class="arrow" d="{curve}"/>{_head(x1, y1, 1)}'


def _red_arrow(x: float, start: float, end: float) -> str:
    reach, shift = (55, 4) if start < end else (22, -4)  # the two directions bulge apart
    start, end = start - shift, end + shift
    curve = f"M{x} {start}C{x + reach} {start} {x + reach} {end} {x + 5} {end}"
    return f'<path class="debt" d="{curve}"/>{_head(x, end, -1, "debt")}'


def _head(x: float, y: float, direction: int, style: str = "arrow") -> str:
    back = -5 * direction
    return f'<path class="{style} head" d="M{x} {y}l{back} -3v6z"/>'
