"""From a kernel and its arguments, or from a launch that is over, to a stepper."""

from collections.abc import Sequence
from typing import Any

from labkit import emulator, gpu
from labkit.core.launch import Kernel
from labkit.core.options import Dimensions, Options, checked_checking
from labkit.core.variables import Loaded
from labkit.debugger.stepper import Stepper
from labkit.results import KernelError, ProgramRun, Run
from labkit.results.ignoring import Ignore


class ShownStepper(Stepper):
    """At the end of a cell, it is a widget."""

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        from labkit.debugger.widget import StepperWidget  # ipywidgets is slow to import

        return StepperWidget(self)._repr_mimebundle_(**options)


def debug(
    kernel: Kernel | KernelError | Run | ProgramRun,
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
) -> ShownStepper:
    """It stands before the kernel's first line, or just before the first error of a launch.

    It works on copies of the arrays. `check` and `trace` are taken, and change nothing.
    """
    if isinstance(kernel, KernelError | Run | ProgramRun):
        if grid is not None or block is not None:
            raise TypeError("a launch that is over has its own grid and block: give it alone")
        return _after(kernel)
    if not isinstance(kernel, Kernel):
        raise TypeError(
            f"debug takes a kernel, a KernelError or a run, not a {type(kernel).__name__}. For a "
            "Triton or CuTe DSL kernel, launch it with trace=True, and give the run"
        )
    if grid is None or block is None:
        raise TypeError("give the launch too, as in debug(kernel, grid, block, args)")
    checking = checked_checking(keep_going, ignore, 1)
    geometry = grid, block, shared_mem
    options = Options.checked(
        *geometry, backend, True, False, seed, timeout, None, cluster, cooperative, checking
    )
    entry, job = kernel.prepared(args, options)
    entry.check_fit(options, None)
    entry.variables.bring_to(Loaded(entry.binary))
    with gpu.on_host(job.buffers):
        return ShownStepper(_whole(emulator.replay_of(entry.binary, job, options.seed)))


def _after(outcome: KernelError | Run | ProgramRun) -> ShownStepper:
    run = _launch_of(outcome)
    if not run.checked:
        raise ValueError(f"{run.kernel} ran on a GPU: launch it with check=True, and debug that")
    if not isinstance(run.replay, emulator.Replay):
        raise ValueError(
            f"{run.kernel} cannot be run again. A launch is kept if it ran alone in this process, "
            "and was traced or had an error"
        )
    error = next((each for each in run.findings if each.severity == "error"), None)
    stepper = ShownStepper(_whole(run.replay), error.seed if error else None)
    return stepper.go_before(error) if error else stepper


def _launch_of(outcome: KernelError | Run | ProgramRun) -> Run:
    if not isinstance(outcome, ProgramRun):
        return outcome.run if isinstance(outcome, KernelError) else outcome
    kept = [run for run in outcome.runs if run.replay]
    failed = [run for run in kept if any(each.severity == "error" for each in run.findings)]
    if not kept:
        raise ValueError(
            f"no launch of {outcome.name} had an error on the emulator. To step through one, "
            "run the program with trace= and that kernel's name"
        )
    return (failed or kept)[0]


def _whole(replay: emulator.Replay) -> emulator.Replay:
    if not replay.is_whole:
        raise ValueError(
            f"the launch's arrays are past the debugger's limit of "
            f"{emulator.MOST_REPLAYED_BYTES >> 20} MiB: use smaller ones"
        )
    return replay
