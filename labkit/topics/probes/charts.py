"""The probes' figures, from one card or from several side by side."""

from collections.abc import Iterator, Sequence
from itertools import cycle
from typing import Any

from matplotlib.figure import Figure

from labkit.hardware.targets import WARP
from labkit.topics.measuring import Measurements, origin
from labkit.topics.probes import memory
from labkit.topics.probes.instructions import CHAINS, WARPS
from labkit.topics.probes.speed import TABLES, figure, plateaus, series
from labkit.topics.probes.tensor import WIDTHS
from labkit.views import Explorer
from labkit.views.charts import new_figure
from labkit.views.picture import BadInput, Picture, table

Cards = Sequence[Measurements]
_LINES = ("-", "--", ":")


def _name(card: Measurements) -> str:
    return card["card"].removeprefix("NVIDIA ") + " (now)" * ("command" not in card)


def _plain(text: str) -> str:
    return text.replace("$", r"\$")  # or Matplotlib would read it as TeX


def _style(card_number: int) -> dict[str, str]:
    """Each card's marker shows through the others, as their figures are often the same."""
    return {"marker": "ox+s"[card_number % 4], "color": f"C{card_number}", "mfc": "none"}


def _curves(cards: Cards, name: str, label: str) -> Iterator[tuple[dict[int, float], Any]]:
    for n, card in enumerate(cards):
        if points := series(card, name).get(label):
            yield points, _style(n)


def _finish(
    chart: Figure, cards: Cards, panels: Sequence[Any], lines: Sequence[str] = ()
) -> Figure:
    """One legend has the cards, with where their figures came from, and the kinds of line."""
    for axes in panels:
        axes.minorticks_off()
        axes.set_ylim(bottom=0)
        axes.grid(alpha=0.25)
    blank = panels[0].plot
    handles = [
        blank([], [], ls="", label=_plain(origin(card)), **_style(n))[0]
        for n, card in enumerate(cards)
    ]
    chart.legend(handles=handles, loc="outside lower center", frameon=False)
    if lines:
        kinds = [blank([], [], s, color="gray", label=n)[0] for n, s in zip(lines, cycle(_LINES))]
        panels[0].legend(handles=kinds)
    return chart


def _doublings(axes: Any, ticks: Sequence[int], label: str, names: Sequence[str] = ()) -> None:
    axes.set_xscale("log")
    axes.set_xticks(ticks, names or [str(each) for each in ticks])
    axes.set_xlabel(label)


def _size(count: int) -> str:
    return f"{count // 2**20} MiB" if count >= 2**20 else f"{count // 2**10} KiB"


def plot_warps(cards: Cards, instruction: str) -> Figure:
    if not any(instruction in series(card, "dependent") for card in cards):
        known = ", ".join(series(cards[0], "dependent"))
        raise BadInput(f"{instruction!r} is not among the measured instructions: {known}")
    chart, (each, all_warps) = new_figure(1, 2, (9.5, 4.2))
    for way, line in zip(CHAINS, _LINES, strict=False):
        for points, style in _curves(cards, way, instruction):
            each.plot(points.keys(), points.values(), ls=line, **style)
            rates = [WARP * warps / cycles for warps, cycles in points.items()]
            all_warps.plot(points.keys(), rates, ls=line, **style)
    each.set(title=f"{instruction}: what one warp sees", ylabel="cycles an instruction")
    all_warps.set(title="what the SM gets done", ylabel="threads a cycle")
    for axes in (each, all_warps):
        _doublings(axes, WARPS, "warps in the SM")
    return _finish(chart, cards, [each, all_warps], ["one chain", "four independent chains"])


def plot_latency(cards: Cards) -> Figure:
    chart, axes = new_figure(1, 1, (9.5, 4.6))
    for points, style in _curves(cards, "latency", "global, by pointer"):
        axes.plot(points.keys(), points.values(), **style)
    for label, line in zip(("shared", "a neighbour's shared"), _LINES[1:], strict=False):
        for points, style in _curves(cards, "latency", label):
            axes.axhline(min(points.values()), ls=line, color=style["color"], lw=1)
    first = series(cards[0], "latency").get("global, by pointer", {})
    for level, size in plateaus(cards[0]).items() if first else ():
        axes.annotate(level, (size, first[size]), xytext=(-8, 8), textcoords="offset points")
    axes.margins(y=0.1)
    ticks = [2**power for power in range(14, 29, 2)]
    _doublings(axes, ticks, "footprint", list(map(_size, ticks)))
    axes.set(title="The latency of a load", ylabel="cycles")
    return _finish(chart, cards, [axes], ["global", "shared", "a neighbour's shared"])


def plot_strides(cards: Cards) -> Figure:
    chart, panels = new_figure(1, 2, (9.5, 4.4), sharey=True)
    counts = {"shared": "passes over the banks", "global": "sectors of 32 bytes"}
    names = [str(stride) for stride in memory.STRIDES]
    for axes, (space, count) in zip(panels, counts.items(), strict=True):
        counted = [memory.counted(space, stride) for stride in memory.STRIDES]
        axes.bar(names, counted, color="#bbb", label=f"{count},\ncounted by the CPU emulator")
        for points, style in _curves(cards, "stride", space):
            cycles = [points.get(stride, float("nan")) for stride in memory.STRIDES]
            axes.plot(names, cycles, ls="", ms=9, **style)
        axes.set(title=f"{space} memory", xlabel="words between neighbouring threads", ylim=(0, 42))
        axes.legend(loc="upper left")
    panels[0].set_ylabel("count (bars) and cycles (marks), for a warp")
    return _finish(chart, cards, panels)


def plot_tensor_cores(cards: Cards) -> Figure:
    chart, axes = new_figure(1, 1, (9.5, 4.4))
    kinds = {"A in shared memory": ["shared"], "A in registers, or TMEM": ["registers", "TMEM"]}
    for sources, line in zip(kinds.values(), _LINES, strict=False):
        for name in ("wgmma rate", "tcgen05.mma rate"):
            for source in sources:
                for points, style in _curves(cards, name, f"bf16, A in {source}"):
                    axes.plot(points.keys(), points.values(), ls=line, **style)
    for points, style in _curves(cards, "mma.sync rate", "bf16"):
        axes.axhline(max(points.values()), ls=_LINES[2], color=style["color"])
    _doublings(axes, WIDTHS["bf16"], "N, the columns of one instruction")
    axes.set(title="One SM's tensor cores, on bf16", ylabel="operations a cycle")
    return _finish(chart, cards, [axes], [*kinds, "mma.sync, at its best"])


def plot_tma(cards: Cards) -> Figure:
    chart, panels = new_figure(1, 2, (9.5, 3.9))
    titles = {"TMA latency": "One TMA load from L2", "TMA rate": "With many in flight"}
    ticks = [2**power for power in range(10, 16)]
    for axes, (name, title) in zip(panels, titles.items(), strict=True):
        for points, style in _curves(cards, name, "load from L2"):
            axes.plot(points.keys(), points.values(), **style)
        _doublings(axes, ticks, "KiB in a tile", [str(each // 2**10) for each in ticks])
        axes.set(title=title, ylabel=TABLES[name][0])
    return _finish(chart, cards, panels)


def draw_table(cards: Cards, figures: str, containing: str = "") -> Picture:
    """One of the tables, with a column for each card."""
    (unit, along), wanted = TABLES[figures], containing.strip().lower()
    found = [series(card, figures) for card in cards]
    keys = {(label, at): None for each in found for label, points in each.items() for at in points}
    rows: list[list[object]] = [
        [label, f"{at:,}", *(_cell(each.get(label, {}).get(at)) for each in found)]
        for label, at in keys
        if wanted in label.lower()
    ]
    if keys and not rows:
        names = "; ".join(dict.fromkeys(label for label, _ in keys))
        raise BadInput(f"no row contains {containing!r}. There are: {names}")
    body = table(["", along, *map(_name, cards)], rows) if rows else ""
    note = "" if rows else "None of these cards measured that."
    return Picture(f"{figures}, in {unit}", body, note, ". ".join(map(origin, cards)))


def _cell(value: float | None) -> str:
    return "not measured" if value is None else figure(value)


def table_explorer(cards: Cards) -> Explorer:
    def draw(figures: str = "independent", containing: str = "") -> Picture:
        return draw_table(cards, figures, containing)

    return Explorer(draw, figures=list(TABLES), containing="")
