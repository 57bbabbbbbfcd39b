"""`profile`: each line's counts, and an estimate of a launch's time. See docs/profiling.md."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from labkit.core.launch import Kernel
from labkit.core.options import Dimensions, checked_backend, whole_number
from labkit.device.launches import profiled_targets
from labkit.device.past_launches import PastLaunch
from labkit.emulator import Plan, Replay
from labkit.profiling.cards import Card, card_named
from labkit.profiling.launch import profile_of
from labkit.profiling.on_gpu import timer_for
from labkit.profiling.profiles import Profile, Profiles
from labkit.profiling.programs import ProgramProfiler, before_each_launch
from labkit.recordings.formats import Measurements
from labkit.results import KernelError, Run
from labkit.results.run import ProgramLaunch, ProgramRun

_INSTEAD = "Give `profile` the kernel and its arguments, or a function that makes the launch"


def profile(
    subject: Any,
    grid: Dimensions | None = None,
    block: Dimensions | None = None,
    args: Sequence[Any] = (),
    shared_mem: int = 0,
    *,
    card: str | Path | Measurements = "h100",
    blocks: int | None = None,
    **options: Any,
) -> Any:
    """Count what a launch does, and estimate its time on `card`. The arrays stay as they are.

    `subject` is a kernel, with the rest of its launch. It can also be a run, a program's run, or a
    function that launches kernels. Several launches give a list of profiles. A large grid is
    sampled, and `blocks` sets how many of its blocks are run.
    """
    chosen = card_named(card)
    blocks = None if blocks is None else whole_number("blocks", blocks, least=1)
    if isinstance(subject, Kernel):
        if grid is None or block is None:
            raise TypeError("a kernel needs its launch: profile(kernel, grid, block, args)")
        may_use_gpu = checked_backend(options.get("backend")) != "emulator"
        launch = partial(subject, grid, block, args, shared_mem, **options)
        return _of_function(launch, chosen, blocks, may_use_gpu)
    if grid is not None or block is not None or len(args) or shared_mem or options:
        raise TypeError(
            f"only a kernel takes a launch's arguments, and this is a {type(subject).__name__}. "
            "For a Triton kernel, pass a function: profile(lambda: kernel[grid](...))"
        )
    if isinstance(subject, Run):
        return _of_run(subject, chosen, blocks)
    if isinstance(subject, ProgramRun):
        return _of_program(subject, chosen, blocks)
    if callable(subject):
        return _of_function(subject, chosen, blocks, checked_backend(None) != "emulator")
    raise TypeError(f"profile takes a kernel, a run or a function, not a {type(subject).__name__}")


def _of_function(
    function: Any, card: Card, blocks: int | None, may_use_gpu: bool
) -> Profile | Profiles:
    profiles, timers, errors = Profiles(), [], list[Exception]()

    def instead_of_running(plan: Plan) -> bool:
        try:
            profiles.append(profile_of(plan, card, blocks))
            if may_use_gpu:
                timers.append(timer_for(plan.binary, plan.job, profiles[-1].updates_in_place))
        except (KernelError, ValueError) as error:  # it must not pass through the device's work
            errors.append(error)
        return False

    profiled_targets.append(card.target)
    try:
        with before_each_launch(instead_of_running):
            function()
    finally:
        profiled_targets.pop()
    if errors:
        raise errors[0]
    if not profiles:
        raise ValueError("the function launched no kernel that labkit could see")
    for each, timer in zip(profiles, timers, strict=False):
        each.measured = timer() if timer else None
    if len(profiles) > 1:
        profiles.notes.append("None of these launches saw what an earlier one would have written.")
    return profiles if len(profiles) > 1 else profiles[0]


def _of_program(program: ProgramRun, card: Card, blocks: int | None) -> Profiles:
    """Its memory has gone with its process, so it is run again."""
    if not program.run_again:
        raise ValueError(f"{program.name} cannot be run again here. Use `labkit exec --profile`")
    profiler = ProgramProfiler(card, blocks)
    with before_each_launch(profiler):
        program.run_again()
    return profiler.profiles


def _of_program_launch(launch: ProgramLaunch, card: Card, blocks: int | None) -> Profile:
    profiler, seen = ProgramProfiler(card, blocks), itertools.count()

    def if_it_is_the_one(plan: Plan) -> bool:
        if plan.job.name == launch.kernel and next(seen) == launch.earlier_launches:
            profiler(plan)
        return True

    with before_each_launch(if_it_is_the_one):
        launch.run_program_again()
    if not profiler.profiles:
        missing = f"{launch.kernel} was launched less often when the program was run again"
        raise ValueError(" ".join(profiler.profiles.notes) or missing)
    return profiler.profiles[0]


def _of_run(run: Run, card: Card, blocks: int | None) -> Profile:
    if isinstance(run.launch, ProgramLaunch):
        return _of_program_launch(run.launch, card, blocks)
    if isinstance(run.replay, Replay) and run.replay.is_whole:
        plan = run.replay.plan()
        return profile_of(replace(plan, job=replace(plan.job, outlasts_races=False)), card, blocks)
    if not run.checked:
        raise ValueError(f"{run.kernel} ran on a GPU, which keeps no record of it. {_INSTEAD}")
    if not (isinstance(run.launch, PastLaunch) and (again := run.launch.plan())):
        raise ValueError(f"the memory that {run.kernel} ran on is gone. {_INSTEAD}")
    profiled = profile_of(again, card, blocks)
    profiled.notes.append("It was profiled on its arrays as they are now, after the run.")
    return profiled
