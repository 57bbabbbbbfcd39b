"""Profiles in a cell: the units against their ceilings, a roofline, the source and the advice."""

from collections.abc import Sequence
from html import escape
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from labkit.profiling.counts import Counts
from labkit.profiling.model import ISSUE, STARTS
from labkit.profiling.results import ProfileData, amount, duration
from labkit.views.charts import new_figure
from labkit.views.picture import STYLE, Picture, table

_UNITS_SHOWN, _LINES_SHOWN = 6, 24
_HATCHES, _MARKERS = ("", "//"), "os"
_OWN_STYLE = """<style>
.labkit-profile .body { max-height: none !important }
.labkit-profile table { margin-left: 0 !important; table-layout: auto !important; font-size: 12px }
.labkit-profile .lines td { padding: 1px 6px !important; white-space: nowrap !important }
.labkit-profile .lines th { padding: 1px 6px !important; vertical-align: bottom !important }
.labkit-profile .code { font: 11px monospace; white-space: pre; max-width: 46ch; overflow: hidden;
  text-overflow: ellipsis }
.labkit-profile .bar { display: inline-block; height: 9px; margin-right: 4px; background: #e69500 }
.labkit-profile ol { margin: 4px 0 !important }
</style>"""


def html_of(profile: ProfileData) -> str:
    body = _advice(profile) + _chart_html([profile], [profile.kernel]) + _source(profile)
    return _framed(Picture(profile.headline(), body, "\n".join(profile.facts()), profile.origin()))


def html_of_pair(title: str, rows: list[list[str]], pair: Sequence[ProfileData]) -> str:
    header, *cells = rows
    body = table(header, [[*row] for row in cells]) + _chart_html(pair, header[1:])
    for name, profile in zip(header[1:], pair, strict=True):
        body += f"<details><summary>The lines and the advice for {escape(name)}</summary>"
        body += f"{_advice(profile)}{_source(profile)}</details>"
    cards = ". ".join(dict.fromkeys(each.card.origin for each in pair))
    return _framed(Picture(title, body, origin=f"Counted on the CPU emulator. {cards}"))


def _framed(picture: Picture) -> str:
    return f'{STYLE}{_OWN_STYLE}<div class="labkit-profile">{picture.unstyled_html()}</div>'


def _advice(profile: ProfileData) -> str:
    items = "".join(f"<li>{escape(str(each))}</li>" for each in profile.advice)
    return (
        f'<div class="heading">What is most worth changing</div><ol>{items}</ol>' if items else ""
    )


def _source(profile: ProfileData) -> str:
    """The lines that cost most, in their order."""
    unit = profile.bound if profile.bound not in (None, STARTS) else ISSUE
    costs = {
        place: line.seconds.get(unit, 0) if profile.bound else line.counts.instructions
        for place, line in profile.lines.items()
    }
    advised = {(each.file, each.line) for each in profile.advice}
    ranked = sorted(
        costs,
        key=lambda place: (
            place in advised,
            costs[place],
            profile.lines[place].counts.instructions,
        ),
    )
    has_one_file = len({file for file, _ in costs}) == 1
    columns = {name: cell for name, cell in _cells(profile.counts).items() if cell}
    header = ["line", "source", f"share of {unit}", *columns]
    rows = ["".join(f"<th>{escape(each)}</th>" for each in header)]
    for file, number in sorted(ranked[-_LINES_SHOWN:]):
        line, share = profile.lines[file, number], costs[file, number] / (sum(costs.values()) or 1)
        place = str(number) if has_one_file else f"{file.rpartition('/')[2]}:{number}"
        pipes = ", ".join(
            f"{amount(count)} {pipe}" for pipe, count in line.counts.pipes.most_common()
        )
        cells = _cells(line.counts)
        rows.append(
            f"<td>{escape(place)}</td>"
            f'<td><div class="code" title="{escape(line.text)}">{escape(line.text)}</div></td>'
            f'<td><span class="bar" style="width: {50 * share:.0f}px"></span>{share:.0%}</td>'
            + "".join(f'<td title="{escape(pipes)}">{cells[name]}</td>' for name in columns)
        )
    left_out = len(costs) - _LINES_SHOWN
    more = f"<div>{left_out} cheaper lines are left out.</div>" if left_out > 0 else ""
    return f'<table class="lines">{"".join(f"<tr>{row}</tr>" for row in rows)}</table>{more}'


def _cells(counts: Counts) -> dict[str, str]:
    """A cell is empty where there is nothing to count."""
    cells = dict.fromkeys(("instructions", "active threads", "sectors a request (ideal)"), "")
    if counts.instructions:
        cells["instructions"] = amount(counts.instructions)
        cells["active threads"] = f"{counts.active_share:.0%}"
    if requests := counts.global_requests:
        cells["sectors a request (ideal)"] = (
            f"{counts.sectors / requests:.3g} ({counts.ideal_sectors / requests:.3g})"
        )
    shared, atomics = counts.shared_requests, counts.atomics
    return cells | {
        "conflicts a request": f"{counts.bank_conflicts / shared:.3g}" if shared else "",
        "atomics that collide": f"{counts.atomic_collisions / atomics:.0%}" if atomics else "",
        "TMA": amount(counts.tma_bytes, "B") if counts.tma_bytes else "",
        "tensor operations": amount(counts.tensor_operations) if counts.tensor_operations else "",
    }


def _chart_html(profiles: Sequence[ProfileData], names: Sequence[str]) -> str:
    figure: Any = chart(profiles, names)
    return figure._repr_mimebundle_()["text/html"].removeprefix(STYLE)


def chart(profiles: Sequence[ProfileData], names: Sequence[str]) -> Figure:
    figure, (bars, roofline) = new_figure(1, 2, (8.9, 3.1 if len(profiles) == 1 else 3.7))
    _draw_units(bars, profiles, [name.replace("$", r"\$") for name in names])
    _draw_roofline(roofline, profiles)
    if len(profiles) > 1:
        figure.legend(*bars.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


def _draw_units(axes: Any, profiles: Sequence[ProfileData], names: Sequence[str]) -> None:
    longest = {
        unit: max(each.units.get(unit, 0) for each in profiles)
        for p in profiles
        for unit in p.units
    }
    units = sorted(longest, key=longest.__getitem__, reverse=True)[:_UNITS_SHOWN]
    height = 0.8 / len(profiles)
    for number, (profile, name) in enumerate(zip(profiles, names, strict=True)):
        seconds = np.array([profile.units.get(unit, 0) for unit in units])
        places = np.arange(len(units)) + height * (number - (len(profiles) - 1) / 2)
        drawn = axes.barh(
            places, 1e6 * seconds, height, label=name, hatch=_HATCHES[number], edgecolor="white"
        )
        labels = [
            f"{each / profile.seconds:.0%}" if profile.seconds else duration(each)
            for each in seconds
        ]
        backing = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
        axes.bar_label(drawn, labels, padding=3, fontsize=9, bbox=backing)
        if profile.seconds:
            axes.axvline(1e6 * profile.seconds, color=f"C{number}", linestyle="--", zorder=0)
    axes.set_yticks(range(len(units)), units)
    axes.invert_yaxis()
    axes.margins(x=0.2)
    has_estimate = any(each.seconds for each in profiles)
    axes.set_xlabel("µs. The dashed line, 100%, is the estimate" if has_estimate else "µs")
    axes.set_title("Each unit's time, if it worked at its ceiling", fontsize=10)


def _draw_roofline(axes: Any, profiles: Sequence[ProfileData]) -> None:
    card, intensities = profiles[0].card, np.geomspace(0.02, 5000, 200)
    roofs = {"fp32": card.fp32_operations, "16-bit tensor": card.tensor_operations}
    for name, roof in roofs.items():
        axes.loglog(
            intensities, np.minimum(intensities * card.dram_bytes, roof) / 1e12, color="gray"
        )
        axes.text(intensities[-1], 1.2 * roof / 1e12, name, ha="right", fontsize=9)
    axes.text(0.03, 0.3 * card.dram_bytes / 1e12, "DRAM", rotation=35, fontsize=9)
    for number, profile in enumerate(profiles):
        counts, colour = profile.counts, f"C{number}"
        if not (operations := counts.float_operations + counts.tensor_operations):
            axes.text(0.97, 0.05, "no floating-point work", ha="right", transform=axes.transAxes)
            continue
        intensity = operations / max(counts.dram_bytes, 1)
        if not profile.seconds:
            axes.axvline(intensity, color=colour)
            continue
        axes.plot(intensity, operations / profile.seconds / 1e12, _MARKERS[number], color=colour)
        if profile.measured:
            speed = operations / profile.measured.median / 1e12
            axes.plot(intensity, speed, "x", color=colour, label="measured")
            axes.legend(loc="lower right")
    axes.set(xlabel="operations for each byte of DRAM", ylabel="TFLOP/s", ymargin=0.12)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")  # an exponent would be too small to read
    axes.minorticks_off()
    axes.set_title(f"Roofline of the {card.name}".replace("$", r"\$"), fontsize=10)
