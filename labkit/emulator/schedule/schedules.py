"""`schedules=N`: the same launch under other seeds."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

from labkit.emulator.schedule.deadline import Deadline
from labkit.emulator.schedule.launch import Launch
from labkit.emulator.schedule.reruns import Difference, OutOfTime, compare, in_sandbox
from labkit.results import Finding


def explore(first: Launch, deadline: Deadline) -> None:
    """Add what only another schedule shows to the report of a launch that is over."""
    plan, report = first.plan, first.machine.report
    wanted, has_differed = plan.job.checking.schedules, False
    if wanted == 1 or report.ended_early:
        return
    for tried, seed in zip(range(1, wanted), _seeds_after(plan.seed), strict=False):
        other = Launch(in_sandbox(first, replace(plan, seed=seed)))
        try:
            difference = compare(first, other, deadline)
        except OutOfTime:
            limit = f"the time-out of {plan.job.timeout:g} s"
            message = f"{limit} came after {tried} of {wanted} schedules"
            report.add(Finding("limit", "warning", message, fix="allow more time", seed=seed))
            return
        theirs = other.machine.report
        for finding in (*theirs.findings, *theirs.ignored):
            report.adopt(replace(finding, seed=seed))
        if theirs.ended_early and not report.goes_on:
            return
        if difference and not (has_differed or theirs.errors):
            report.add(_finding(difference, seed))
            has_differed = True


def _seeds_after(seed: int) -> Iterator[int]:
    """In turn, those under which asynchronous operations end late, early, and as usual."""
    for number in count(abs(seed) + 1):
        yield from (1 - 2 * number, -2 * number, number)


def _finding(difference: Difference, seed: int) -> Finding:
    message = (
        f"the result depends on the order in which threads run, which decides {difference.what()}"
    )
    fix = (
        "that is normal where atomics add floats, or hand out the places in a list. Otherwise, "
        "look for a missing barrier"
    )
    return Finding("race", "warning", message, difference.stores, fix, seed=seed)
