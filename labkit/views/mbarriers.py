"""A block's mbarriers at one moment of a trace: what each is owed, and who waits for whom."""

import re
from collections.abc import Sequence

from labkit.results import KernelError, Run
from labkit.results.trace import BarrierEvent
from labkit.support.words import who
from labkit.views.explorer import Explorer
from labkit.views.grids import Cell, Grid, draw
from labkit.views.picture import BadInput, Picture, table

_WINDOW = 16  # events in the time line
_SENTENCES = {
    "init": "makes {name}, to count {amount} a phase",
    "expect": "tells {name} to expect {amount:,} bytes",
    "arrive": "arrives at {name}",
    "deliver": "has a copy deliver {amount:,} bytes to {name}",
    "commit": "has its finished MMAs arrive at {name}",
    "wait": "waits at {name} for parity {amount}",
    "pass": "finds parity {amount} of {name} over, and goes on",
}


def _events(outcome: Run | KernelError, block: int) -> tuple[Run, list[BarrierEvent]]:
    run = outcome.run if isinstance(outcome, KernelError) else outcome
    if run.trace is None:
        raise ValueError("this run has no trace; launch it with trace=True")
    if not (events := run.trace.mbarriers(block)):
        raise ValueError(f"block {block} used no mbarrier")
    return run, events


def _names(events: Sequence[BarrierEvent]) -> dict[int, str]:
    """By address: what the line with its init calls each one, numbered if several share that."""
    called = {}
    for event in events:
        if event.action == "init":
            match = re.search(r"(\w+)(\[[^]]*\])?(\.|->)init\(", event.site.source)
            called[event.address] = match[1] if match else f"{event.address:#x}"
    order = list(called.values())
    return {
        address: name + f"[{order[:n].count(name)}]" * (order.count(name) > 1)
        for n, (address, name) in enumerate(called.items())
    }


def _sentence(event: BarrierEvent, name: str) -> str:
    deed = _SENTENCES[event.action].format(name=name, amount=event.amount)
    if len(event.threads) > 1:
        return f"each of {who(event.threads.tolist())} {deed}"
    return f"{who(event.threads.tolist())} {deed}"


def _state(past: Sequence[BarrierEvent], future: Sequence[BarrierEvent]) -> list[object]:
    """One barrier's row, from its own events."""
    if not past:
        return ["not made yet", "", "", "", ""]
    now = past[-1]
    waiting: set[int] = set()
    for event in past:
        if event.action == "wait" and event.phase == now.phase:
            waiting |= set(event.threads.tolist())
    due: list[int] = []
    for event in future:
        if event.action in ("arrive", "deliver", "commit"):
            due += event.threads.tolist()
        if event.phase != now.phase:
            break
    awaited = who(due) if due else "nobody: no more comes in this run"
    wait = [who(sorted(waiting)), awaited] if waiting else ["", ""]
    return [
        f"{now.phase} (parity {now.phase % 2})",
        now.arrivals_owed,
        f"{now.bytes_owed:,}",
        *wait,
    ]


def _time_line(events: Sequence[BarrierEvent], names: dict[int, str], now: int) -> str:
    first = max(0, min(now - _WINDOW // 2, len(events) - _WINDOW))
    shown = range(first, min(first + _WINDOW, len(events)))
    grid = Grid("What happens around then", "mbarrier", list(names.values()), "event", shown, 54)
    for column, number in enumerate(shown):
        event = events[number]
        grid.cells[list(names).index(event.address), column] = Cell(
            event.action,
            _sentence(event, names[event.address]),
            number,
            list(_SENTENCES).index(event.action),
            marked=number == now,
        )
    return draw(grid)


def draw_mbarriers(outcome: Run | KernelError, event: int = -1, block: int = 0) -> Picture:
    """Just after that event of `run.trace.mbarriers(block)`. By default, at the end."""
    run, events = _events(outcome, block)
    if not -len(events) <= event < len(events):
        raise BadInput(f"there are {len(events)} events, so there is no event {event}")
    now, names = event % len(events), _names(events)
    rows = []
    for address, name in names.items():
        past, future = (
            [each for each in part if each.address == address]
            for part in (events[: now + 1], events[now + 1 :])
        )
        rows.append([name, *_state(past, future)])
    header = ["mbarrier", "phase", "arrivals owed", "bytes owed", "who waits", "for whom"]
    site = events[now].site
    return Picture(
        f"Event {now}: {_sentence(events[now], names[events[now].address])}",
        table(header, rows) + _time_line(events, names, now),
        f"{site.file}:{site.line}   {site.source}",
        f"Run on: {run.device}. This is one possible order, and shows no durations.",
    )


def mbarrier_explorer(outcome: Run | KernelError, event: int = -1, block: int = 0) -> Explorer:
    """A slider through the events, which starts at `event`."""
    count = len(_events(outcome, block)[1])
    start = event + count * (event < 0)
    return Explorer(
        lambda event=start: draw_mbarriers(outcome, event, block), event=slice(0, count)
    )
