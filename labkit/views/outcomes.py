"""What the views draw from: a run, or the error of a launch that failed."""

from labkit.results import KernelError, Run, Trace

Outcome = Run | KernelError


def run_of(outcome: Outcome) -> Run:
    run = outcome.run if isinstance(outcome, KernelError) else outcome
    if not isinstance(run, Run):
        raise TypeError(f"this takes a run or a KernelError, not a {type(run).__name__}")
    return run


def trace_of(outcome: Outcome) -> Trace:
    trace = run_of(outcome).trace
    if trace is None:
        raise ValueError("this needs a trace: launch with trace=True")
    return trace
