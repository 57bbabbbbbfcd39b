"""A test's verdict, and bandwidth, as charts."""

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from labkit.recordings.formats import Measurements, origin
from labkit.topics.measuring import bars_side_by_side
from labkit.topics.rma.tester import Verdict
from labkit.views.charts import new_figure


def plot_verdict(verdict: Verdict) -> Figure:
    """The destination's first four tiles, element by element."""
    states = (verdict.missing + 2 * verdict.wrong)[:4]
    colours = {"right": "#d7eec0", "never arrived": "#8a1c4a", "wrong value": "#e69500"}
    figure, panels = new_figure(1, len(states), (min(3 * len(states) + 3, 10), 4))
    for tile, (axes, state) in enumerate(zip(np.ravel(panels), states, strict=True)):
        palette = ListedColormap(list(colours.values()))
        axes.imshow(np.atleast_2d(state), cmap=palette, vmin=0, vmax=2, aspect="auto")
        title = f"tile {tile}: {np.count_nonzero(state):,} of {state.size:,} are not right"
        axes.set(title=title, xlabel="column", ylabel="row")
    key = [Patch(color=colour, label=name) for name, colour in colours.items()]
    figure.legend(handles=key, loc="outside lower center", ncols=3)
    figure.suptitle(f"{verdict.name} on {verdict.where}", fontsize=10)
    return figure


def plot_bandwidth(measurements: Measurements) -> Figure:
    figure, axes = new_figure(1, 1, (9.5, 4.8))
    layouts = measurements["layouts"]
    columns = [each["scopes"] | {"torch": each["torch"]} for each in layouts.values()]
    heights = {
        "PyTorch's copy" if who == "torch" else f"{who} scope": [
            column[who]["bytes_per_second"] / 1e9 for column in columns
        ]
        for who, figures in columns[0].items()
        if figures
    }
    names = [
        "{}\nfrom {}\nto {}".format(name, *map(tuple, x["strides"])) for name, x in layouts.items()
    ]
    bars_side_by_side(axes, names, heights)
    axes.set(
        xlabel="the layout, with the strides of the source and of the destination",
        ylabel="bandwidth in GB/s (higher is better)",
    )
    figure.legend(loc="outside lower center", ncols=4)
    figure.suptitle(f"{origin(measurements)}\n{measurements['where']}", fontsize=10)
    return figure
