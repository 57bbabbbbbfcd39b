"""A window on a traced run's timeline."""

from dataclasses import replace

from labkit import emulator
from labkit.core.options import whole_number
from labkit.hardware.targets import WARP
from labkit.results import ProgramRun, Run
from labkit.results.findings import linear_index
from labkit.results.trace import BarrierEvent
from labkit.support.spans import spans
from labkit.views.explorer import Explorer
from labkit.views.outcomes import Outcome, run_of, trace_of
from labkit.views.picture import BadInput, Picture
from labkit.views.timeline.alarms import blocks_of, drawable, story_of
from labkit.views.timeline.drawing import COLUMNS, Drawing
from labkit.views.timeline.marks import Story
from labkit.views.timeline.streams import draw_streams

_HOW_TO_READ = (
    "Each row is a warp, or a unit such as the TMA. Left to right is order, not time. A grey arrow "
    "goes from a signal to the wait that it ended. Hover over a mark for its line."
)


def _traced(outcome: Outcome, block: int | None) -> Run:
    """A launch that failed with no trace is run again, to trace the blocks that are to be drawn."""
    if isinstance(outcome, ProgramRun) and all(each.trace is None for each in outcome.runs):
        outcome = next((each for each in outcome.runs if each.replay), outcome)  # it has failed
    run = run_of(outcome)
    finding, replay = next(iter(drawable(run)), None), run.replay
    seed = finding.seed if finding else None  # a trace shows only the first of several schedules
    if run.trace is not None and seed is None:
        return run
    if not (isinstance(replay, emulator.Replay) and replay.is_whole):
        if run.trace is not None:
            return run
        raise ValueError(
            f"{run.kernel} has no trace: launch it with trace=True. Only a launch that failed on "
            f"the emulator, with at most {emulator.MOST_REPLAYED_BYTES >> 20} MiB of arrays, is "
            "kept to be run again"
        )
    grid = emulator.job_of(replay).blocks
    if finding:
        blocks = blocks_of(finding, grid)
    else:
        blocks = [linear_index(each.sites[0].block, grid) for each in run.findings if each.sites]
    if block is not None and block not in blocks:
        blocks = [block]
    findings = [replace(each, seed=None) for each in run.findings if each.seed == seed]
    return replace(run, findings=findings, trace=emulator.trace_again(run, blocks or [0], seed))


def _story(run: Run, block: int | None) -> Story:
    trace = trace_of(run)
    if not trace.clusters or (block is not None and block not in trace.clusters):
        traced = spans(list(trace.clusters), most=4) if trace.clusters else "none"
        raise ValueError(f"block {block or 0} is not in this trace, whose blocks are {traced}")
    return story_of(run, trace, block)


def _length(story: Story) -> int:
    return 1 + max((each.column for each in story.marks.all), default=0)


def _around(column: int, length: int, width: int = COLUMNS) -> range:
    start = max(0, min(column - width // 2, length - width))
    return range(start, min(start + width, length))


def _default_columns(story: Story) -> list[int]:
    """Around the alarms. If they are far apart, what lies between them is left out."""
    columns, length = [each.column for each in story.alarms] or [0], _length(story)
    low, high = min(columns), max(columns)
    if high - low < COLUMNS - 1:
        return list(_around((low + high + 1) // 2, length))
    return [*_around(low, length, COLUMNS // 2), *_around(high, length, COLUMNS // 2)]


def _picture(run: Run, story: Story, start: int | None) -> Picture:
    length, left_out = _length(story), trace_of(run).left_out
    if start is not None and whole_number("start", start) >= length:
        raise BadInput(f"there is no column {start}. The last is {length - 1}")
    columns = _default_columns(story) if start is None else range(length)[start:][:COLUMNS]
    part = f", columns {spans(columns)} of {length:,}" * (len(columns) < length)
    notes = _HOW_TO_READ, story.verdict, f"The trace leaves out {left_out}." * bool(left_out)
    return Picture(
        f"{run.kernel}: who waits for whom{part}",
        Drawing(story, columns).svg(),
        "\n".join(filter(None, notes)),
        f"Run on: {run.device}. This is one possible order, and shows no durations.",
    )


def draw_timeline(outcome: Outcome, start: int | None = None, block: int | None = None) -> Picture:
    """One cluster, from the column `start` on. By default, where its race or deadlock is.

    For a whole program that has no traced or failed launch, it draws the streams.
    """
    if (
        isinstance(outcome, ProgramRun)
        and outcome.timeline.pieces
        and not any(each.replay for each in outcome.runs)
    ):
        return draw_streams(outcome, start)
    run = _traced(outcome, block)
    return _picture(run, _story(run, block), start)


def timeline_explorer(outcome: Outcome, block: int | None = None) -> Explorer:
    """A slider moves the window, which opens where `draw_timeline` does."""
    run = _traced(outcome, block)
    story = _story(run, block)
    first, starts = _default_columns(story)[0], max(_length(story) - COLUMNS // 2, 2)
    return Explorer(
        lambda column=first: _picture(run, story, None if column == first else column),
        column=slice(0, max(starts, first + 1)),
    )


def around_event(outcome: Outcome, event: BarrierEvent) -> str:
    """As SVG, with the marks that stand for that event of an mbarrier picked out."""
    run = run_of(outcome)
    story = _story(run, event.block)
    block = linear_index(event.site.block, trace_of(run).grid)
    warps = {(block, warp) for warp in (event.threads // WARP).tolist()}
    theirs = [each for each in story.marks.all if each.lane in warps]
    if event.action == "wait":  # its mark is made when the wait ends, or when the launch hangs
        later = [m for m in theirs if m.kind in ("wait", "end") and m.at.step >= event.step]
        now = list({each.lane: each for each in reversed(later)}.values())
    else:
        action = "arrive" if event.action == "expect" else event.action  # one instruction does both
        now = story.marks.of_event[event.step, (event.block, event.address), action]
    nearby = now or [each for each in theirs if each.at.step <= event.step]
    column = max((each.column for each in nearby), default=0)
    return Drawing(story, _around(column, _length(story)), now).svg()
