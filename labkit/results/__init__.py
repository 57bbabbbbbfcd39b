"""What a compile or a launch gives back."""

from labkit.results.errors import CompileError, KernelError
from labkit.results.findings import Finding, Site
from labkit.results.run import Counters, Device, LineCounters, ProgramRun, Run
from labkit.results.trace import Trace

__all__ = [
    "CompileError",
    "Counters",
    "Device",
    "Finding",
    "KernelError",
    "LineCounters",
    "ProgramRun",
    "Run",
    "Site",
    "Trace",
]
