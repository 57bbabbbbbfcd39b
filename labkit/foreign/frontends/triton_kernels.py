"""`from_triton`: a `@triton.jit` or Gluon function, launched on the caller's own arrays."""

import copy
import io
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from labkit import emulator, gpu
from labkit.core.arguments import place
from labkit.core.buffers import ArrayInfo, TensorMap, gather
from labkit.core.launch import Entry, default_arch
from labkit.core.module import Module
from labkit.core.options import whole_number
from labkit.device.launches import profiled_targets
from labkit.foreign.frontends import prepared
from labkit.foreign.frontends.prepared import LAUNCH_OPTIONS, Prepared
from labkit.foreign.frontends.tensors import Tensor, array_in
from labkit.foreign.frontends.triton_arguments import ArrayMap, ArrayPointer, Scratch, is_descriptor
from labkit.foreign.frontends.triton_launches import Backend, TritonLaunch
from labkit.hardware.targets import Target
from labkit.results import CompileError, Finding, KernelError, Run
from labkit.results.errors import CompileWarning

_HOST_ADDRESSES = range(2**45, 2**48)  # where Linux puts a program's heap


def from_triton(function: Any, arch: str | None = None, **options: Any) -> "TritonKernel":
    """Launch it as `from_triton(f)[grid](*args)`. `options`, such as `check`, are each launch's."""
    prepared.EXTRAS["triton"].require()
    capability = Target.parse(default_arch() if arch is None else arch).capability
    target = Target(capability, "a" if capability >= 90 else "")  # as Triton always has it
    is_free = arch is None and not gpu.device()
    return TritonKernel(function, target, prepared.checked_options(options), is_free)


@dataclass(frozen=True)
class _ByGrid:
    launch: Callable[..., Any]

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        return partial(self.launch, grid)


class TritonKernel:
    def __init__(
        self, function: Any, target: Target, options: dict[str, Any], is_free: bool
    ) -> None:
        """`is_free` says that neither the caller nor a GPU chose the target."""
        from labkit.foreign.frontends.triton_driver import Driver  # which imports Triton

        self._function, self._options = _untuned(function), options
        jitted = function
        while hasattr(jitted.fn, "fn"):
            jitted = jitted.fn
        self.name: str = jitted.__name__
        self._follows_profiler = is_free and not jitted.is_gluon()  # Gluon is for one kind of card
        self._backend = _OnArrays(target)
        self._driver = Driver(self._backend)

    def __repr__(self) -> str:
        return f"<Triton kernel {self.name} for {self._backend.target}>"

    def __getitem__(self, grid: Any) -> Callable[..., Run]:
        """An autotuned kernel runs in the first of its configurations that fits."""
        return lambda *args, **kwargs: self._runs(False, grid, *args, **kwargs)[-1]

    def __call__(self, *_: Any, **__: Any) -> None:
        raise TypeError(f"a Triton kernel needs its grid: launch it as {self.name}[grid](...)")

    @property
    def each_config(self) -> _ByGrid:
        """`each_config[grid](*args)` gives a run for each, all from the same arrays' contents."""
        return _ByGrid(partial(self._runs, True))

    @property
    def module(self) -> Module:
        """What the latest launch compiled, for its PTX and SASS."""
        if not self._backend.latest:
            raise RuntimeError(f"{self.name} is compiled for its arguments: launch it first")
        return Module(self._backend.latest.binary)

    def _runs(self, each_config: bool, grid: Any, /, *args: Any, **kwargs: Any) -> list[Run]:
        from triton.compiler.errors import CompilationError

        from labkit.foreign.frontends.triton_tuning import UNFIT

        if self._follows_profiler and profiled_targets:
            for_card = from_triton(self._function, str(profiled_targets[-1]), **self._options)
            with suppress(CompileError):  # then it is profiled for its own target
                runs = for_card._runs(each_config, grid, *args, **kwargs)
                self._backend.latest = for_card._backend.latest
                return runs
        function = _untuned(self._function) if each_config else self._function
        ours = [name for name in LAUNCH_OPTIONS if name not in function.arg_names]
        backend = self._backend
        backend.options = self._options | {name: kwargs[name] for name in ours if name in kwargs}
        backend.each_config, backend.runs = each_config, []
        kwargs = {name: _for_triton(value) for name, value in kwargs.items() if name not in ours}
        try:
            with self._driver.activate(), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "TRITON_DEFAULT_FP_FUSION")  # of a later Triton
                function[partial(_sizes, grid)](*_for_triton(args), **kwargs)
        except UNFIT as error:
            raise CompileError(str(error)) from None
        except CompilationError as error:
            raise CompileError("\n".join(_causes(error))) from None
        return backend.runs


class _OnArrays(Backend):
    """Each launch goes through the core, which chooses between a GPU and the emulator."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.options: dict[str, Any] = {}
        self.runs: list[Run] = []
        self.latest: Entry | None = None

    def device(self) -> str:
        return f"labkit's {self.target}"

    def stream(self, device: Any) -> None:
        """It is among the `options`."""

    def launch(self, launch: TritonLaunch) -> None:
        self.latest, run = launch.entry, Run(launch.name, emulator.device(str(self.target)))
        values = [(name, _converted(name, value)) for name, value in launch.parameters]
        if launch.casts_to_pointers and (refusals := list(_tables_of_host_addresses(values))):
            raise KernelError(replace(run, findings=refusals))
        if math.prod(launch.grid):
            kernel, options = Prepared(launch.name, launch.entry), launch.options | self.options
            run = kernel(launch.grid, launch.threads, place(values), launch.shared_mem, **options)
        self.runs.append(run)

    @contextmanager
    def memory_of(self, arrays: dict[str, Any]) -> Iterator[dict[str, emulator.Region]]:
        buffers, _ = gather({name: ArrayInfo.of(_array(name, a)) for name, a in arrays.items()})
        buffers = [each for each in buffers if each.writable]
        with gpu.on_host(buffers):
            yield {  # arguments that overlap share a buffer, which has all their names
                each.name.partition(" and ")[0]: emulator.Region(each.name, "global", 0, each.host)
                for each in buffers
                if each.host is not None
            }

    @contextmanager
    def repeating(self) -> Iterator[None]:
        with redirect_stdout(io.StringIO()):
            yield
        self.runs.pop()

    def report(self, finding: Finding) -> None:
        """It is no mistake in this launch, which labkit makes only once."""
        if self.runs[-1].checked:  # on a GPU, atomics can make any two runs differ
            text, site = f"{finding.message}. To mend it, {finding.fix}", finding.sites[0]
            warnings.warn_explicit(text, UserWarning, site.file, site.line)

    def pass_over(self, name: str, why: Exception) -> None:
        warnings.warn(f"{name} is passed over: {why}", CompileWarning, stacklevel=2)


def _untuned(function: Any) -> Any:
    """With autotuners of its own, so that the caller's never remember labkit's choices."""
    import triton

    if isinstance(function, triton.JITFunction):
        return function
    if not isinstance(function, triton.runtime.Autotuner | triton.runtime.Heuristics):
        raise TypeError(
            "from_triton takes a @triton.jit or @gluon.jit function, with Triton's interpreter "
            f"off, not {function!r}"
        )
    own = copy.copy(function)
    own.fn, own.cache = _untuned(function.fn), {}
    return own


def _sizes(grid: Any, arguments: dict[str, Any]) -> tuple[int, ...]:
    sizes = grid(arguments) if callable(grid) else grid
    sizes = sizes if isinstance(sizes, tuple | list) else (sizes,)
    if not 1 <= len(sizes) <= 3:
        raise ValueError(f"a grid has one to three dimensions, not {len(sizes)}")
    return tuple(whole_number("a grid size", each) for each in sizes)


def _for_triton(value: Any) -> Any:
    if isinstance(value, tuple):
        items = map(_for_triton, value)
        return value._make(items) if hasattr(value, "_make") else tuple(items)
    if isinstance(value, np.generic):
        return value.item()
    if is_descriptor(value):
        return copy.copy(value)  # a configuration's pre_hook sets its block_shape
    is_ready = hasattr(value, "data_ptr") or (array := array_in(value)) is None
    return value if is_ready else Tensor(array)


def _converted(name: str, value: Any) -> bytes | ArrayInfo | TensorMap:
    if isinstance(value, ArrayPointer):
        return ArrayInfo.of(_array(name, value.array))
    if isinstance(value, ArrayMap):
        return TensorMap(_array(name, value.array), value.layout)
    return ArrayInfo.of(np.zeros(value.size, np.uint8)) if isinstance(value, Scratch) else value


def _array(name: str, value: Any) -> Any:
    if (array := array_in(value)) is None:
        kind = type(value).__name__
        raise TypeError(f"{name} must be a NumPy, torch or CuPy array, not a {kind}")
    return array


def _tables_of_host_addresses(values: list[tuple[str, Any]]) -> Iterator[Finding]:
    """A kernel sees each array at another address than the host's `data_ptr()`."""
    for name, value in values:
        is_host_array = isinstance(value, ArrayInfo) and not value.on_device
        if is_host_array and value.dtype in (np.int64, np.uint64):
            table = value.owner
            if ((table >= _HOST_ADDRESSES.start) & (table < _HOST_ADDRESSES.stop)).any():
                message = f"from_triton cannot follow the host addresses in {name}"
                fix = 'put the tensors on "cuda", and use labkit exec or labkit.emulate()'
                yield Finding("unsupported", "error", message, fix=fix)


def _causes(error: BaseException | None) -> Iterator[str]:
    """An error in a helper function is the cause of one at each call on the way there."""
    while error:
        yield str(error)
        error = error.__cause__
