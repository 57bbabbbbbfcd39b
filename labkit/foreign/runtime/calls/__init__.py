"""The calls that the stand-in has, by subject. Importing a file adds its calls to the table."""

from labkit.foreign.runtime.calls import (  # noqa: F401
    allocations,
    capturing,
    contexts,
    copies,
    devices,
    entry_points,
    faults,
    graphs,
    kernels,
    last_errors,
    launches,
    loading,
    nodes,
    ordering,
    pointers,
    pools,
    tensor_maps,
    values,
)

entry_points.export_the_rest()
