"""Heat maps of time over threads and items."""

import math
import textwrap
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from labkit.recordings.formats import Measurements, origin
from labkit.topics.muh.cards import CARDS, KIB
from labkit.topics.muh.speed import slowdowns
from labkit.topics.muh.sweeps import Sweep
from labkit.views.charts import new_figure


def plot_heat_maps(measured: Measurements | Sweep) -> Figure:
    """One sweep from a GPU, or each of those in the benchmark's measurements."""
    if isinstance(measured, Sweep):
        policy = measured.best.policy
        maps, card = {str(policy.NAME): measured.measurements()}, policy.hardware
        where = f"Measured just now on {measured.device.name}"
        other_reasons = " Or it breaks another limit: print the sweep to see which."
    else:
        maps, card = measured["algorithms"], CARDS["bi_v100"]
        where, other_reasons = origin(measured), ""
    columns = min(len(maps), 2)
    rows = math.ceil(len(maps) / columns)
    figure, panels = new_figure(rows, columns, (2.5 * columns + 4.5, 3.1 * rows + 1.7))
    for axes, (name, sweep) in zip(np.ravel(panels), maps.items(), strict=False):
        image = _heat_map(axes, sweep)
        items = "buffers" if name == "batch_memcpy" else "items"
        axes.set(xlabel=f"{items} per thread", ylabel="threads per block")
        worst = max(slowdowns(sweep).values())
        title = f"{name}: {sweep['description']}\nslowest ÷ fastest = {worst:.2f}"
        axes.set_title(title, fontsize=10)
    label = "speed, as a fraction of the best shape's"
    figure.colorbar(
        image,
        ax=panels,
        label=label,
        location="bottom",
        shrink=0.6,
        aspect=40,
        pad=0.02,
        extend="min",
    )
    lines = [f"{where}.", "Each cell is a time in µs. These times say nothing of a BI-V100."]
    if any(us is None for sweep in maps.values() for *_, us in sweep["cells"]):
        lines += textwrap.wrap(
            f"A shape marked “no fit” was not run, because it needs more than the "
            f"{card.max_shared_memory_per_block / KIB:g} KiB of shared memory on the hardware that "
            f"the policy is for ({card.name}).{other_reasons}",
            width=85,
        )
    figure.suptitle("\n".join(lines), fontsize=10)
    return figure


def _heat_map(axes: Any, sweep: Measurements) -> Any:
    times = {(threads, items): us for threads, items, us in sweep["cells"]}
    speeds = {shape: 1 / slowdown for shape, slowdown in slowdowns(sweep).items()}
    threads, items = (sorted(set(axis)) for axis in zip(*times, strict=True))
    table = [[speeds.get((t, i), np.nan) for i in items] for t in threads]
    image = axes.imshow(table, cmap="Blues", vmin=0.5, vmax=1, aspect="auto")
    marks = sweep["picks"] | {"best": max(speeds, key=speeds.__getitem__)}
    for (t, i), us in times.items():
        x, y = items.index(i), threads.index(t)
        names = " ".join(name for name, shape in marks.items() if tuple(shape) == (t, i))
        text = "\n".join(filter(None, (f"{us:.0f}" if us else "no fit", names)))
        label = axes.text(x, y, text, ha="center", va="center", fontsize=9)
        if us:
            label.set_color("white" if speeds[t, i] > 0.78 else "black")
        if names:
            label.set_weight("bold")
            axes.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, fill=False, ec="darkorange", lw=2.5))
    axes.set_xticks(range(len(items)), items)
    axes.set_yticks(range(len(threads)), threads)
    return image
