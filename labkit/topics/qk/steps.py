"""The pipeline's steps: the lines that each changes, and what it gains."""

import re

import numpy as np
from IPython.display import Markdown
from matplotlib.figure import Figure

from labkit.core.options import whole_number
from labkit.recordings.formats import Measurements, origin
from labkit.topics.qk.batched import EPILOGUE, PIPELINE, STEPS
from labkit.topics.qk.speed import (
    STEPS_SHAPE,
    TENSOR_PEAK,
    bytes_and_flops,
    shape_in_words,
    step_times,
)
from labkit.views.charts import new_figure
from labkit.views.source import changes, fenced


def source_at(step: int) -> list[str]:
    """The lines of the pipeline that its `#if STEP` blocks leave at that step."""
    lines, kept = [], []
    for line in PIPELINE.read_text(encoding="utf-8").splitlines():
        if test := re.fullmatch(r"#if STEP (<|==|>=) (\d)", line):
            limit = int(test[2])
            kept.append({"<": step < limit, "==": step == limit, ">=": step >= limit}[test[1]])
        elif line == "#else":
            kept[-1] = not kept[-1]
        elif line == "#endif":
            kept.pop()
        elif all(kept):
            lines.append(line)
    return lines


def show_step(step: int) -> Markdown:
    """What the step changes. For step 0, the whole kernel."""
    lines = source_at(whole_number("step", step, most=EPILOGUE))
    if step == 0:
        first = next(n for n, line in enumerate(lines) if line.startswith("__global__"))
        return Markdown(fenced("\n".join(lines[first : lines.index("}", first) + 1]), "c++"))
    return Markdown(changes(source_at(step - 1), lines))


def plot_roofline(measurements: Measurements, step: int = EPILOGUE) -> Figure:
    """The steps up to `step` under the card's two roofs, and the same points as times."""
    times = list(step_times(measurements).items())[: whole_number("step", step, most=EPILOGUE) + 1]
    size, flops = bytes_and_flops(STEPS_SHAPE)
    ceiling, intensity = measurements["ceiling"], flops / size
    figure, (roof, bars) = new_figure(1, 2, (10, 3.6))
    figure.suptitle(f"{shape_in_words(STEPS_SHAPE)}\n{origin(measurements)}", size=10)

    span = np.geomspace(10, 1000, 200)
    roof.loglog(span, np.minimum(span * ceiling, TENSOR_PEAK) / 1e12, color="gray")
    roof.text(11, 300, f"memory roof:\n{ceiling / 1e12:.2f} TB/s, measured")
    roof.text(980, 1100, "tensor cores' roof, as rated", ha="right")
    speeds = [flops / us / 1e6 for _, us in times]
    roof.plot([intensity] * step, speeds[:-1], "o", color="gray", mfc="none")
    roof.plot(intensity, speeds[-1], "o", color="C0")
    roof.text(1.15 * intensity, speeds[-1], f"{STEPS[step]}: {speeds[-1]:.0f} TFLOP/s", va="top")
    roof.set(
        xlabel="FLOPs for each byte that must move", ylabel="speed, in TFLOP/s", ylim=(25, 1600)
    )

    micros = np.array([us for _, us in times])
    gains = ["", *(f" ({gain:.2f}x)" for gain in micros[:-1] / micros[1:])]
    drawn = bars.barh([name for name, _ in times], micros, color=["silver"] * step + ["C0"])
    bars.bar_label(drawn, [f" {us:.0f}{gain}" for us, gain in zip(micros, gains, strict=True)])
    bars.axvline(size / ceiling * 1e6, color=bars.xaxis.label.get_color(), linestyle="--")
    bars.set(
        xlabel="time in µs (speed-up over the step before)\nThe dashed line is the memory roof.",
        xlim=(0, 1.3 * micros.max()),
    )
    bars.set_ylim(len(STEPS) - 0.5, -0.5)
    return figure


def plot_tiles(measurements: Measurements) -> Figure:
    """How near the memory roof the whole pipeline comes, by the tiles that a block takes."""
    figure, axes = new_figure(1, 1, (9, 3.4))
    swept = [each for each in measurements["shapes"] if "by_tiles" in each]
    for each, marker in zip(swept, "os^", strict=True):
        floor = bytes_and_flops(each["shape"])[0] / measurements["ceiling"] * 1e6
        shares = [100 * floor / time["us"] for time in each["by_tiles"].values()]
        name = shape_in_words(each["shape"])
        axes.plot(list(each["by_tiles"]), shares, marker=marker, label=name)
    axes.set(
        xlabel="tiles of keys per block", ylabel="speed, as % of the memory roof", ylim=(60, 100)
    )
    axes.set_title(origin(measurements), size=10)
    axes.legend(loc="lower left")
    return figure
