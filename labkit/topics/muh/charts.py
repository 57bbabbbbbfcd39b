"""Heat maps of time over threads and items."""

import math
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from labkit.topics.measuring import Measurements, origin
from labkit.topics.muh.sweeps import Sweep
from labkit.views.charts import new_figure

_WARNING = "These times say nothing of a BI-V100."


def plot_heat_maps(measured: Measurements | Sweep) -> Figure:
    """One sweep from a GPU, or each of those in the benchmark's measurements."""
    if isinstance(measured, Sweep):
        maps = {str(measured.best.policy.NAME): measured.measurements()}
        where = f"Measured just now on {measured.device.name}"
    else:
        maps, where = measured["algorithms"], origin(measured)
    columns = min(len(maps), 2)
    rows = math.ceil(len(maps) / columns)
    figure, panels = new_figure(rows, columns, (4 * columns + 3, 3.3 * rows + 0.9))
    for axes, (name, sweep) in zip(np.ravel(panels), maps.items(), strict=False):
        image = _heat_map(axes, sweep)
        items = "buffers" if name == "batch_memcpy" else "items"
        axes.set(xlabel=f"{items} a thread", ylabel="threads a block")
        axes.set_title(f"{name}, in µs: {sweep['description']}", fontsize=9)
    figure.colorbar(
        image, ax=panels, label="speed, against the best", shrink=1 / rows, extend="min"
    )
    figure.suptitle(f"{where}.\n{_WARNING}", fontsize=10)
    return figure


def _heat_map(axes: Any, sweep: Measurements) -> Any:
    times = {(threads, items): us for threads, items, us in sweep["cells"]}
    threads, items = (sorted(set(axis)) for axis in zip(*times, strict=True))
    table = np.array([[times.get((t, i)) or np.nan for i in items] for t in threads])
    image = axes.imshow(np.nanmin(table) / table, cmap="Blues", vmin=0.5, vmax=1, aspect="auto")
    best = min((shape for shape in times if times[shape]), key=times.__getitem__)
    marks = sweep["picks"] | {"best": best}
    for (t, i), us in times.items():
        x, y = items.index(i), threads.index(t)
        names = " ".join(name for name, shape in marks.items() if tuple(shape) == (t, i))
        dark = us and times[best] / us > 0.78
        text = "\n".join(filter(None, (f"{us:.0f}" if us else "no fit", names)))
        style = {"color": "white" if dark else "black", "weight": "bold" if names else "normal"}
        axes.text(x, y, text, ha="center", va="center", fontsize=8, **style)
        if names:
            axes.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, fill=False, ec="darkorange", lw=2.5))
    axes.set_xticks(range(len(items)), items)
    axes.set_yticks(range(len(threads)), threads)
    return image
