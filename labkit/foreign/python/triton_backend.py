"""Triton and Gluon on the emulated devices, with benchmarks that time nothing."""

import functools
import inspect
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import triton

from labkit.core.options import Options
from labkit.emulator import Region
from labkit.foreign.frontends.prepared import EXTRAS
from labkit.foreign.frontends.triton_arguments import ArrayMap, ArrayPointer, Scratch
from labkit.foreign.frontends.triton_launches import Backend, TritonLaunch
from labkit.foreign.python.emulation import Emulation
from labkit.foreign.python.lines import here
from labkit.hardware import map_bits
from labkit.job import Value
from labkit.results import Finding

_MOST_THREADS_IN_A_REPORT = 2**15


def install(emulation: Emulation) -> None:
    if not EXTRAS["triton"].accepts(triton.__version__):
        # PyTorch imports any Triton that it finds, so only a launch is refused.
        triton.runtime.driver.set_active(_Refusal())
        return
    from labkit.foreign.frontends.triton_driver import Driver

    backend = _OnDevices(emulation)
    Driver(backend).activate()
    for name in [each for each in vars(triton.testing) if each.startswith("do_bench")]:
        setattr(triton.testing, name, _untimed(getattr(triton.testing, name), emulation))
    triton.testing.Mark.run = _first_size_only(triton.testing.Mark.run, backend)


class _Refusal:
    def __getattr__(self, name: str) -> Any:
        raise ImportError(EXTRAS["triton"].objection("labkit"))


class _TooLarge(Exception):
    pass


class _OnDevices(Backend):
    def __init__(self, emulation: Emulation) -> None:
        self.emulation, self.target = emulation, emulation.target
        self.most_threads = math.inf

    @property
    def each_config(self) -> bool:  # type: ignore[override]
        return self.emulation.choices.each_config

    def device(self) -> int:
        torch = sys.modules.get("torch")
        return torch.cuda.current_device() if torch else 0

    def stream(self, device: int) -> int:
        torch = sys.modules.get("torch")
        return torch._C._cuda_getCurrentRawStream(device) if torch else 0

    def launch(self, launch: TritonLaunch) -> None:
        scratch: list[Any] = []  # which must outlive the launch
        parameters: list[Value] = []
        for position, (name, value) in enumerate(launch.parameters):
            if isinstance(value, Scratch):
                scratch.append(_allocated(name, value, launch.stream))
                value = ArrayPointer(scratch[-1], np.dtype(np.uint8))
            parameters.append(self._bytes_of(value, position))
        if math.prod(launch.grid) <= 0:  # as in Triton's own launcher
            return
        if math.prod(launch.grid) * launch.threads > self.most_threads:
            raise _TooLarge
        declared = [
            (name, value.dtype if isinstance(value, ArrayPointer) else None)
            for name, value in launch.parameters
        ]
        if not launch.entry.binary.declared:  # so that a finding says x[100], and not byte 400
            launch.entry.binary.declared = declared
        try:
            options = Options.checked(
                launch.grid, launch.threads, launch.shared_mem, **launch.options, backend="emulator"
            )
        except ValueError as why:  # a program may catch what Triton raises on a GPU
            raise RuntimeError(f"Triton Error [CUDA]: invalid argument: {why}") from None
        stream = self.emulation.stream(launch.stream or 0, self.device())
        name = launch.name if self.each_config else launch.entry.symbol
        self.emulation.launch(stream, name, launch.entry, options, parameters)

    def _bytes_of(self, value: bytes | ArrayPointer | ArrayMap, position: int) -> bytes:
        if isinstance(value, bytes):
            return value
        address = self._address_of(value.array, position)
        if isinstance(value, ArrayMap):
            value.layout.check_address(address)
            return map_bits.encode(value.layout, address)
        return address.to_bytes(8, "little")

    def _address_of(self, array: Any, position: int) -> int:
        """The two errors are Triton's own, which its users' tests may expect."""
        if array is None or isinstance(array, int):
            return array or 0
        if not hasattr(array, "data_ptr"):
            raise TypeError("Pointer argument must be either uint64 or have data_ptr method")
        address: int = array.data_ptr()
        if address and not self.emulation.machine.memory.at(address):
            raise ValueError(
                f"Pointer argument (at {position}) cannot be accessed from Triton (cpu tensor?)"
            )
        return address

    @contextmanager
    def memory_of(self, arrays: dict[str, Any]) -> Iterator[dict[str, Region]]:
        machine, device = self.emulation.machine, self.device()
        # The host learns nothing from this, so a missing wait between streams is still found.
        for work in machine.work_of(self.emulation.stream(self.stream(device), device)):
            machine.run_until(work)
        with machine.lock:
            names: dict[Region, str] = {}
            for name, array in arrays.items():
                if allocation := machine.memory.holding(array.data_ptr()):
                    names.setdefault(allocation.region, name)
            yield {name: region for region, name in names.items()}

    @contextmanager
    def repeating(self) -> Iterator[None]:
        context, runs = self.emulation.context, len(self.emulation.runs)
        unprinted = context.unprinted
        yield
        context.unprinted = unprinted
        del self.emulation.runs[runs:]

    def report(self, finding: Finding) -> None:
        self.emulation.observer.report(finding, also=here()("launches it"))
        self.emulation.raise_error()


def _allocated(name: str, scratch: Scratch, stream: int) -> Any:
    """From the allocator that the program has given to Triton."""
    allocators = triton.runtime._allocation
    allocator = allocators._allocator if name == "global_scratch" else allocators._profile_allocator
    return allocator.get()(scratch.size, scratch.alignment, stream)


def _untimed(do_bench: Callable[..., Any], emulation: Emulation) -> Callable[..., Any]:
    @functools.wraps(do_bench)
    def run_once(*args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(do_bench).bind(*args, **kwargs).arguments
        for tensor in given.get("grad_to_none") or ():
            tensor.grad = None
        times = [emulation.untimed(given["fn"])]
        quantiles, mode = given.get("quantiles"), given.get("return_mode", "mean")
        return triton.testing._summarize_statistics(times, quantiles, mode)

    return run_once


def _first_size_only(usual: Callable[..., Any], backend: _OnDevices) -> Callable[..., Any]:
    """For `perf_report`, whose sizes are chosen to keep a GPU busy. It has no table to show."""

    def run(
        mark: Any,
        show_plots: bool = False,
        print_data: bool = False,
        save_path: str = "",
        return_df: bool = False,
        **kwargs: Any,
    ) -> Any:
        backend.emulation.observer.note(
            f"labkit times nothing, so {mark.fn.__name__}.run() gives no table. It runs at "
            f"its first size only, up to a launch of over {_MOST_THREADS_IN_A_REPORT} threads"
        )
        is_single = isinstance(mark.benchmarks, triton.testing.Benchmark)
        backend.most_threads = _MOST_THREADS_IN_A_REPORT
        try:
            with suppress(_TooLarge):
                for benchmark in [mark.benchmarks] if is_single else mark.benchmarks:
                    _run_first_size(mark.fn, benchmark, kwargs)
        finally:
            backend.most_threads = math.inf
        if return_df:
            unmeasured = triton.testing.Mark(lambda **_: math.nan, mark.benchmarks)
            return usual(unmeasured, return_df=True)

    return run


def _run_first_size(function: Callable[..., Any], benchmark: Any, kwargs: dict[str, Any]) -> None:
    for size in list(benchmark.x_vals)[:1]:
        values = size if isinstance(size, list | tuple) else [size] * len(benchmark.x_names)
        sizes = dict(zip(benchmark.x_names, values, strict=True))
        for line in benchmark.line_vals:
            function(**sizes, **{benchmark.line_arg: line}, **benchmark.args, **kwargs)
