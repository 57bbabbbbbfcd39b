"""The calls that the stand-in has, by subject. Importing a file adds its calls to the table."""

from labkit.foreign.runtime.calls import (  # noqa: F401
    allocations,
    copies,
    devices,
    driver,
    faults,
    graphs,
    kernels,
    launches,
    ordering,
)
