"""The probes' figures, from one card or from several side by side."""

from collections.abc import Iterator, Sequence
from itertools import cycle
from typing import Any

from matplotlib.figure import Figure

from labkit.hardware.targets import WARP
from labkit.recordings.formats import Measurements, origin
from labkit.topics.probes import memory
from labkit.topics.probes.instructions import CHAIN_LABELS, CHAINS, WARPS
from labkit.topics.probes.speed import TABLES, figure, instruction_costs, plateaus, series
from labkit.topics.probes.tensor import WIDTHS
from labkit.views import Explorer
from labkit.views.charts import new_figure
from labkit.views.picture import BadInput, Picture, table

Cards = Sequence[Measurements]
_LINES = ("-", "--", ":")
_INSTRUCTIONS = "Instructions: latency and throughput"
_TITLES = {
    "dependent": "Instructions: the time for each, in one chain",
    "independent": "Instructions: the time for each, in four overlapping chains",
    "latency": "Memory: the latency of a load, by the size of the array",
    "bandwidth": "Memory: the bandwidth, by the number of SMs that read at once",
    "clock": "The frequency of the clock",
    "stride": "Memory: the time for a warp's request, by its stride",
    "TMA latency": "TMA: the latency of one copy, by the size of the tile",
    "TMA rate": "TMA: the bandwidth, by the size of the tile",
    "mma.sync latency": "mma.sync: latency",
    "mma.sync rate": "mma.sync: throughput of one SM",
    "wgmma latency": "wgmma: latency",
    "wgmma rate": "wgmma: throughput of one SM",
    "tcgen05.mma latency": "tcgen05.mma: latency",
    "tcgen05.mma rate": "tcgen05.mma: throughput of one SM",
    "TMEM latency": "Tensor Memory: latency",
    "TMEM rate": "Tensor Memory: bandwidth",
    "L2 request": "L2: the time for a request when every SM asks, by its stride",
    "atomic": "Atomics: the time for a request, by the number of words that the threads share",
    "launch": "The time of an empty launch, by its blocks",
}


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
    each.set(title=f"One warp's time for {instruction}", ylabel="cycles for each instruction")
    all_warps.set(title="The throughput of the SM", ylabel="threads a cycle")
    for axes in (each, all_warps):
        _doublings(axes, WARPS, "warps in the SM")
    return _finish(chart, cards, [each, all_warps], list(CHAIN_LABELS.values()))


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
    _doublings(axes, ticks, "size of the array", list(map(_size, ticks)))
    axes.set(title="The latency of a load", ylabel="cycles")
    memories = ["global memory", "shared memory", "another SM's shared memory"]
    return _finish(chart, cards, [axes], memories)


def plot_strides(cards: Cards) -> Figure:
    chart, panels = new_figure(1, 2, (9.5, 4.4), sharey=True)
    counts = {"shared": "passes", "global": "sectors of 32 bytes"}
    names = [str(stride) for stride in memory.STRIDES]
    for axes, (space, count) in zip(panels, counts.items(), strict=True):
        counted = [memory.counted(space, stride) for stride in memory.STRIDES]
        axes.bar(names, counted, color="#bbb", label=f"{count},\ncounted by the CPU emulator")
        for points, style in _curves(cards, "stride", space):
            cycles = [points.get(stride, float("nan")) for stride in memory.STRIDES]
            axes.plot(names, cycles, ls="", ms=9, **style)
        axes.set(title=f"{space} memory", xlabel="stride, in 4-byte words", ylim=(0, 42))
        axes.legend(loc="upper left")
    panels[0].set_ylabel("count (bars) and cycles (marks)\nfor one request")
    return _finish(chart, cards, panels)


def plot_tensor_cores(cards: Cards) -> Figure:
    chart, axes = new_figure(1, 1, (9.5, 4.4))
    has_blackwell = any(series(card, "tcgen05.mma rate") for card in cards)
    in_registers = "A in registers, or in Tensor Memory" if has_blackwell else "A in registers"
    kinds = {"A in shared memory": ["shared"], in_registers: ["registers", "TMEM"]}
    for sources, line in zip(kinds.values(), _LINES, strict=False):
        for name in ("wgmma rate", "tcgen05.mma rate"):
            for source in sources:
                for points, style in _curves(cards, name, f"bf16, A in {source}"):
                    axes.plot(points.keys(), points.values(), ls=line, **style)
    for points, style in _curves(cards, "mma.sync rate", "bf16"):
        axes.axhline(max(points.values()), ls=_LINES[2], color=style["color"])
    _doublings(axes, WIDTHS["bf16"], "N, the number of columns that one instruction computes")
    axes.set(
        title="The throughput of one SM's tensor cores, on bf16 numbers",
        ylabel="operations a cycle",
    )
    return _finish(chart, cards, [axes], [*kinds, "mma.sync, at its best"])


def plot_tma(cards: Cards) -> Figure:
    chart, panels = new_figure(1, 2, (9.5, 3.9))
    titles = {
        "TMA latency": "The latency of one copy from L2",
        "TMA rate": "The bandwidth, with many copies in flight",
    }
    ticks = [2**power for power in range(10, 16)]
    for axes, (name, title) in zip(panels, titles.items(), strict=True):
        for points, style in _curves(cards, name, "load from L2"):
            axes.plot(points.keys(), points.values(), **style)
        _doublings(axes, ticks, "KiB in a tile", [str(each // 2**10) for each in ticks])
        axes.set(title=title, ylabel=TABLES[name][0])
    return _finish(chart, cards, panels)


def draw_instructions(cards: Cards, containing: str = "") -> Picture:
    """Each instruction's latency and throughput, with two columns for each card."""
    costs = [instruction_costs(card) for card in cards]
    opcodes = _matching([opcode for each in costs for opcode in each], containing)
    header = [f"{what}, {_name(card)}" for card in cards for what in ("latency", "throughput")]
    rows: list[list[object]] = [
        [opcode, *(_cell(value) for each in costs for value in each.get(opcode, (None, None)))]
        for opcode in opcodes
    ]
    note = "Latency is in cycles. Throughput is in threads a cycle on each SM."
    body = table(["instruction", *header], rows)
    return Picture(_INSTRUCTIONS, body, note, ". ".join(map(origin, cards)))


def draw_table(cards: Cards, figures: str, containing: str = "") -> Picture:
    """One of the tables, with a column for each card."""
    unit, along = TABLES[figures]
    found = [series(card, figures) for card in cards]
    keys = {(label, at): None for each in found for label, points in each.items() for at in points}
    labels = _matching([label for label, _ in keys], containing)
    rows: list[list[object]] = [
        [label, f"{at:,}", *(_cell(each.get(label, {}).get(at)) for each in found)]
        for label, at in keys
        if label in labels
    ]
    body = table(["", along, *map(_name, cards)], rows) if rows else ""
    note = f"The figures are in {unit}." if rows else "None of these cards measured that."
    return Picture(_TITLES[figures], body, note, ". ".join(map(origin, cards)))


def _matching(labels: list[str], containing: str) -> list[str]:
    labels = list(dict.fromkeys(labels))
    matches = [label for label in labels if containing.strip().lower() in label.lower()]
    if labels and not matches:
        raise BadInput(f"no row contains {containing!r}. The rows are: {'; '.join(labels)}")
    return matches


def _cell(value: float | None) -> str:
    return "not measured" if value is None else figure(value)


def table_explorer(cards: Cards) -> Explorer:
    by_title = {title: name for name, title in _TITLES.items()}

    def draw(figures: str = _INSTRUCTIONS, containing: str = "") -> Picture:
        if figures == _INSTRUCTIONS:
            return draw_instructions(cards, containing)
        return draw_table(cards, by_title[figures], containing)

    return Explorer(draw, figures=[_INSTRUCTIONS, *by_title], containing="")
