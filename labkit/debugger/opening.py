"""From a kernel and its arguments, or from a launch that is over, to a stepper."""

import sys
from collections.abc import Sequence
from typing import Any

from labkit import emulator, gpu
from labkit.core.launch import Kernel
from labkit.core.options import Dimensions, Options
from labkit.core.variables import MACHINE, Loaded
from labkit.debugger.stepper import Stepper
from labkit.foreign.python import starting
from labkit.results import Finding, KernelError, ProgramRun, Run
from labkit.results.ignoring import Ignore

Outcome = KernelError | Finding | Run | ProgramRun


class ShownStepper(Stepper):
    """At the end of a cell, it is a widget."""

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        from labkit.debugger.widget import StepperWidget  # ipywidgets is slow to import

        return StepperWidget(self)._repr_mimebundle_(**options)


def debug(
    kernel: Kernel | Outcome | None = None,
    grid: Dimensions | None = None,
    block: Dimensions | None = None,
    args: Sequence[Any] = (),
    shared_mem: int = 0,
    *,
    cluster: Dimensions | None = None,
    cooperative: bool = False,
    backend: str | None = None,
    check: bool = True,
    trace: object = False,
    seed: int | None = 0,
    timeout: float | None = None,
    keep_going: bool = False,
    ignore: Ignore = (),
    optimised: bool = False,
) -> ShownStepper:
    """It stands before the kernel's first line, or just before the first error of a launch.

    It works on copies of the arrays. `check` and `trace` are taken, and change nothing. It steps
    through a debug build, which has names for its variables, unless `optimised` is true.
    With no kernel, it opens the error that the last failed cell raised.
    """
    if kernel is None and not isinstance(kernel := getattr(sys, "last_value", None), KernelError):
        raise TypeError("no cell has just raised a KernelError, so give debug a kernel or a run")
    if isinstance(kernel, Outcome):
        if grid is not None or block is not None:
            raise TypeError("a launch that is over has its own grid and block: give it alone")
        return _after(kernel, optimised)
    if not isinstance(kernel, Kernel):
        raise TypeError(
            f"debug takes a kernel, a KernelError or a run, not a {type(kernel).__name__}. For a "
            "Triton or CuTe DSL kernel, launch it with trace=True, and give the run"
        )
    if grid is None or block is None:
        raise TypeError("give the launch too, as in debug(kernel, grid, block, args)")
    options = Options.checked(
        grid,
        block,
        shared_mem,
        cluster=cluster,
        cooperative=cooperative,
        backend=backend,
        check=True,
        seed=seed,
        timeout=timeout,
        keep_going=keep_going,
        ignore=ignore,
    )
    entry, job = kernel.prepared(args, options)
    entry.check_fit(options, None)
    entry.variables.bring_to(Loaded(entry.binary))
    with gpu.on_host(job.buffers):
        replay = emulator.replay_of(entry.binary, job, options.seed, MACHINE.memory)
        return ShownStepper(_whole(replay), optimised=optimised)


def _after(outcome: Outcome, optimised: bool) -> ShownStepper:
    run, error = _launch_and_error(outcome)
    if not run.checked:
        raise ValueError(f"{run.kernel} ran on a GPU: launch it with check=True, and debug that")
    if not isinstance(run.replay, emulator.Replay):
        raise ValueError(
            f"this launch of {run.kernel} cannot be run again, because labkit keeps a launch only "
            "if it was traced or failed as it ran. Use labkit.debug(kernel, grid, block, args)"
        )
    replay = _whole(run.replay)
    if not error:
        return ShownStepper(replay, optimised=optimised)
    if optimised or error.severity != "error" or not emulator.has_debug_build(replay):
        return ShownStepper(replay, error.seed, optimised=True).go_before(error)
    if same_error := emulator.error_in_debug_build(replay, error):
        return ShownStepper(replay, error.seed).go_before(same_error)
    stepper = ShownStepper(replay, error.seed, optimised=True).go_before(error)
    stepper.message = "With no optimisation the kernel does not make this error."
    return stepper


def _launch_and_error(outcome: Outcome) -> tuple[Run, Finding | None]:
    """Of a program, the launch behind its first error in a kernel, or else the first traced one."""
    if isinstance(outcome, KernelError) and starting.started and not outcome.run.replay:
        outcome = outcome.findings[0]
    if isinstance(outcome, Finding):
        return _launch_behind(outcome), outcome
    if not isinstance(outcome, ProgramRun):
        run = outcome.run if isinstance(outcome, KernelError) else outcome
        return run, next((each for each in run.findings if each.severity == "error"), None)
    kept = [run for run in outcome.runs if run.replay]
    for error in outcome.errors:
        for run in kept:
            assert isinstance(run.replay, emulator.Replay)
            for finding in (*run.findings, *(doubt() for doubt in run.replay.new_doubts)):
                if finding.severity == "error" and finding.is_same_mistake(error):
                    return run, finding
    if traced := [run for run in kept if run.trace is not None]:
        return traced[0], None
    if not outcome.checked:
        raise ValueError(f"{outcome.name} ran on a GPU. Run it on the emulator, and debug that")
    where = "it had no error"
    if outcome.errors:
        where = "its errors are in host code, or between one launch and other work"
    raise ValueError(
        f"the debugger has no launch of {outcome.name} to open, because {where}. To step through "
        "a kernel, run the program again with trace= (or --trace) and that kernel's name"
    )


def _launch_behind(finding: Finding) -> Run:
    if not starting.started:
        raise ValueError("a finding does not know its launch, so give debug its KernelError or run")
    if run := starting.started.emulation.observer.launch_behind(finding):
        return run
    raise ValueError(
        "the debugger has no launch to open for this finding. It is in host code, or between one "
        "launch and other work, or its launch is no longer kept. To step through a kernel, set "
        "emulation = labkit.emulate(trace=True), launch it again, and debug emulation.runs[-1]"
    )


def _whole(replay: emulator.Replay) -> emulator.Replay:
    if not replay.is_whole:
        raise ValueError(
            f"the launch's arrays are past the debugger's limit of "
            f"{emulator.MOST_REPLAYED_BYTES >> 20} MiB: use smaller ones"
        )
    return replay
