"""What each line's memory requests cost, and the threads that collide in shared memory's banks."""

from collections import defaultdict

import numpy as np

from labkit.hardware import banks
from labkit.hardware.targets import WARP
from labkit.results import LineCounters, Trace
from labkit.support.words import counted
from labkit.views import grids
from labkit.views.grids import Cell, Grid
from labkit.views.outcomes import Outcome, run_of, trace_of
from labkit.views.picture import Picture, table

_MODEL = "Counted by a model, not by a profiler. Run on: {}"


def draw_counters(run: Outcome) -> Picture:
    run = run_of(run)
    if run.counters is None:
        raise ValueError("only the emulator counts requests: launch with check=True")
    rows: list[list[object]] = [
        [f"{file}:{line}", c.shared_requests, c.bank_conflicts, c.global_requests, c.sectors]
        for (file, line), c in run.counters.items()
    ]
    header = ["line", "shared requests", "bank conflicts", "global requests", "sectors"]
    return Picture(f"{run.kernel}, by line", table(header, rows), origin=_MODEL.format(run.device))


def draw_banks(run: Outcome, line: int | None = None) -> Picture:
    """The first warp's request to shared memory, a pass a row. By default at the worst line."""
    trace, run = trace_of(run), run_of(run)
    assert run.counters is not None
    if line is None:
        used = [(c.bank_conflicts, n) for (_, n), c in run.counters.items() if c.shared_requests]
        if not used:
            raise ValueError(f"{run.kernel} made no access to shared memory")
        _, line = max(used)
    rows = trace.where(space="shared", line=line)
    if not len(rows):
        raise ValueError(f"line {line} made no access to shared memory")
    rows = rows.where(
        rows.thread // WARP == rows.thread[0] // WARP, step=rows.step[0], block=rows.block[0]
    )
    name = rows.instruction[0]
    threads, addresses, size = _request(rows)
    counted_there = run.counters.get((rows.file[0], line), LineCounters())
    if not counted_there.shared_requests and name.startswith(("ld.", "st.")):
        raise ValueError(f"ptxas removed line {line}'s access, or merged it into another line's")
    merged = counted_there.merged_size
    if is_merged := merged > size and not ((addresses - addresses[0]) % merged).any():
        addresses, size = addresses // merged * merged, merged
    groups = banks.served_together(threads, addresses, size, pairs_up=name.startswith("ld."))

    grid = Grid(name, "pass", [], "bank", range(banks.BANKS), cell_width=24)
    labels: list[str] = []
    depths = []
    for number, group in enumerate(np.unique(groups)):
        wanted: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        for thread, address in np.transpose([threads, addresses])[groups == group].tolist():
            for word in range(address // 4, (address + size + 3) // 4):
                wanted[word % banks.BANKS][word].append(thread)
        for bank, words in wanted.items():
            for turn, (word, takers) in enumerate(words.items()):
                tip = f"address {4 * word:#x}, for threads {takers}"
                text = f"{takers[0]}" + "+" * (len(takers) > 1)
                grid.cells[len(labels) + turn, bank] = Cell(
                    text, tip, (group, bank), number, marked=turn > 0
                )
        depths.append(max(map(len, wanted.values())))
        labels += [f"{len(labels) + turn}" for turn in range(depths[-1])]
    grid.rows = labels
    passes = counted(sum(depths), "pass", "passes")
    note = (
        f"This is the first warp's request, which takes {passes}. Each row is a pass, in which a "
        "bank can serve one address. A cell shows the thread that asked for that address."
    )
    if is_merged:
        note += f" ptxas merged neighbouring accesses into this one, of {size} bytes a thread."
    if len(depths) > 1:
        part = "8x8 matrix" if "matrix" in name else "part"
        note += (
            f" The request is so wide that it is served in {len(depths)} parts, each in a colour "
            f"of its own. These are the passes for each {part}: {', '.join(map(str, depths))}."
        )
    conflicts = sum(depths) - len(depths)
    title = f"Line {line}: {counted(conflicts, 'bank conflict')} in this request"
    return Picture(title, grids.draw(grid), note, _MODEL.format(run.device))


def _request(rows: Trace) -> tuple[np.ndarray, np.ndarray, int]:
    """The threads that give addresses, those addresses, and the bytes at each."""
    thread, name = rows.thread.astype(np.int64) % WARP, rows.instruction[0]
    if "matrix" not in name:
        first = rows.element == 0
        return thread[first], rows.address[first], int(rows.size.sum() // first.sum())
    row = 2 * (thread % 4) + rows.element % 2 if ".trans" in name else thread // 4
    givers, where = np.unique(8 * (rows.element // 2) + row, return_index=True)
    return givers, rows.address[where] // 16 * 16, 16
