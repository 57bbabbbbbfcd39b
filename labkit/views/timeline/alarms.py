"""A race as two marks, and a deadlock as who waits for whom."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from labkit.hardware.targets import WARP
from labkit.results import Finding, Run, Site, Trace
from labkit.results.findings import linear_index
from labkit.results.trace import Happening
from labkit.support.spans import spans
from labkit.support.words import plural
from labkit.views.timeline.marks import Barrier, Key, Lane, Mark, Marks, comes_after


@dataclass
class Story:
    marks: Marks
    verdict: str = ""
    alarms: list[Mark] = field(default_factory=list)
    # For each barrier that never opens: the waits at it, and those of the warps that it needs.
    debts: list[tuple[list[Mark], list[Mark]]] = field(default_factory=list)


def story_of(run: Run, trace: Trace, block: int | None) -> Story:
    """Of that block's cluster, which by default is the one with the run's race or deadlock."""
    told = sorted(
        (each for each in run.findings if each.kind in ("race", "deadlock") and each.sites),
        key=lambda each: each.severity,
    )
    finding = next((each for each in told if _is_shown(each, trace, block)), None)
    sites = finding.sites[: 2 if finding.kind == "race" else 1] if finding else ()
    wanted = [_lane(site, trace)[0] for site in sites] or [
        min(trace.clusters) if block is None else block
    ]
    blocks = sorted({each for one in wanted for each in trace.clusters[one]})
    if finding and finding.kind == "race":
        return _race(finding, trace, Marks(trace, blocks, [(s.file, s.line) for s in sites]))
    marks = Marks(trace, blocks)
    last_step = finding.step if finding else None
    marks.take(each for each in trace.happenings if each.step <= (last_step or each.step))
    return _deadlock(marks) if finding else Story(marks)


def _lane(site: Site, trace: Trace) -> tuple[int, int]:
    warp = linear_index(site.thread, trace.block_shape) // WARP
    return linear_index(site.block, trace.grid), warp


def _is_shown(finding: Finding, trace: Trace, block: int | None) -> bool:
    sites = finding.sites[: 2 if finding.kind == "race" else 1]
    blocks = [_lane(site, trace)[0] for site in sites]
    is_traced = finding.seed is None and all(each in trace.clusters for each in blocks)
    is_whole = finding.step is not None and (finding.kind != "race" or len(sites) == 2)
    return is_traced and is_whole and (block is None or block in trace.clusters[blocks[0]])


def _race(finding: Finding, trace: Trace, marks: Marks) -> Story:
    (late, early, *_), step = finding.sites, finding.step or 0
    marks.take(each for each in trace.happenings if each.step <= step)
    second = _mark_of(late, trace, marks, step)
    if not second:  # the launch ended before that access was made
        lane = _lane(late, trace)
        verb = {"reads it": "load", "writes it": "store"}.get(late.note, "use")
        marks.take([Happening(step, verb, (lane,), late.file, late.line, late.source, {})])
        second = marks.last[lane]
    first = _mark_of(early, trace, marks)
    marks.take(each for each in trace.happenings if each.step > step)
    alarms = [each for each in (first, second) if each]
    for each in alarms:
        each.is_alarm = True
    if not first:
        verdict = "The red mark is in a race"
    elif first.lane == second.lane:
        verdict = "The race is in red. Both sides are in one lane, and its parts keep no order"
    elif comes_after(second, first):
        verdict = "The race is in red. A path joins its two marks, but that is not enough"
    else:
        verdict = "The race is in red. No path leads from one of its marks to the other"
    return Story(marks, f"{verdict}: {finding.message}.", alarms)


def _mark_of(site: Site, trace: Trace, marks: Marks, step: int | None = None) -> Mark | None:
    wanted = _lane(site, trace), site.file, site.line
    for at, lane, mark in reversed(marks.made_by):
        if (lane, at.file, at.line) == wanted and step in (None, at.step):
            return mark
    return None


def _deadlock(marks: Marks) -> Story:
    column = 1 + max((each.column for each in marks.all), default=-1)
    stuck: dict[Lane, Mark] = {}
    waiters: dict[Key, list[Lane]] = defaultdict(list)
    for (lane, key), at in marks.waiting.items():
        if lane not in stuck:
            stuck[lane] = marks.add(lane, "stuck", "stuck", "waits for ever", at)
        mark = stuck[lane]
        mark.column, mark.is_alarm, mark.lines[at.file, at.line] = column, True, at.source
        mark.says += f", at {marks.barriers[key].name}"
        waiters[key].append(lane)
    story, sentences = Story(marks, alarms=list(stuck.values())), []
    for key, lanes in waiters.items():
        barrier = marks.barriers[key]
        # Each block has its own copy of an mbarrier, and those that wait at one are all alike.
        elsewhere = [lane for at, each in waiters.items() if at[1] != key[1] for lane in each]
        debtors, is_sure = _debtors(barrier, sorted(set(elsewhere)))
        story.debts.append(([stuck[each] for each in sorted(lanes)], [stuck[n] for n in debtors]))
        if debtors:
            whom = f"{'' if is_sure else 'probably '}for {_warps(debtors, marks)}"
        elif barrier.owed[1] > 0:
            whom = f"for {barrier.owed[1]:,} bytes that nobody sends"
        else:
            whom = "for an arrival that nobody is left to make"
        waits = "waits" if len(lanes) == 1 else "wait"
        sentences.append(f"- {_warps(lanes, marks)} {waits} at {barrier.name}, {whom}")
    story.verdict = "\n".join(
        ["A deadlock. Each red arrow goes to those that are waited for:", *sentences]
    )
    return story


def _debtors(barrier: Barrier, elsewhere: list[Lane]) -> tuple[list[Lane], bool]:
    """Of those that are stuck elsewhere, the ones that have signalled it. Else it is a guess."""
    if not barrier.owed[0]:
        return [], True
    done = {cause.lane for each in barrier.signals for cause in (each, *each.causes)}
    regulars = [lane for lane in elsewhere if lane in barrier.regulars]
    suspects = regulars or elsewhere
    return [lane for lane in suspects if lane not in done] or suspects, bool(regulars)


def _warps(lanes: Iterable[Lane], marks: Marks) -> str:
    by_block = defaultdict(list)
    for block, warp in lanes:
        by_block[block].append(int(warp))
    return " and ".join(
        f"{plural(len(warps), 'warp')} {spans(warps)}"
        + f" of block {block}" * (len(marks.blocks) > 1)
        for block, warps in by_block.items()
    )
