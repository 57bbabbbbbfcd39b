"""CuTe DSL's benchmark and autotuners. labkit times nothing, so each runs its function once."""

from collections.abc import Callable
from functools import partial
from typing import Any

from cutlass import testing

from labkit.foreign.python.bindings import served
from labkit.foreign.python.emulation import Emulation

_OPTIONS = ("warmup_iterations", "iterations", "use_cold_l2", "print_verbose", "current_stream")


def install(emulation: Emulation) -> None:
    def benchmark(
        callable: Callable[..., Any],
        *,
        kernel_arguments: Any = None,
        workspace_generator: Any = None,
        **options: Any,
    ) -> float:
        if not (given := workspace_generator() if workspace_generator else kernel_arguments):
            raise ValueError("benchmark needs kernel_arguments or a workspace_generator")
        return emulation.untimed(partial(callable, *given.args, **given.kwargs))

    def try_configuration(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> float:
        """They all get the same time, so the autotuner keeps the first."""
        function(*args, **{name: each for name, each in kwargs.items() if name not in _OPTIONS})
        emulation.wait_for_all()
        return 0.0

    testing.benchmark, testing._benchmark_for_autotune = benchmark, try_configuration
    testing.tune = served(emulation, testing.tune)  # it would catch a KernelError, and say nothing
