"""`from_triton`: a `@triton.jit` or Gluon function, compiled by Triton with no driver."""

import math
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from labkit import emulator, gpu
from labkit.core.arguments import place
from labkit.core.buffers import ArrayInfo, gather
from labkit.core.launch import Entry, default_arch
from labkit.core.module import Module
from labkit.core.options import whole_number
from labkit.core.variables import Variables
from labkit.foreign.frontends import prepared, triton_arguments
from labkit.foreign.frontends.prepared import LAUNCH_OPTIONS, Prepared
from labkit.hardware.targets import WARP, Target
from labkit.results import CompileError, Run
from labkit.results.errors import CompileWarning
from labkit.results.languages import Language

_NEWEST_PTX = 90


def from_triton(function: Any, arch: str | None = None, **options: Any) -> "TritonKernel":
    """Launch it as `from_triton(f)[grid](*args)`. `options`, such as `check`, are each launch's."""
    prepared.EXTRAS["triton"].require()
    import triton

    jitted = function
    while not isinstance(jitted, triton.JITFunction):
        if not isinstance(jitted, triton.runtime.Autotuner | triton.runtime.Heuristics):
            raise TypeError(
                "from_triton takes a @triton.jit or @gluon.jit function, with Triton's "
                f"interpreter off, not {function!r}"
            )
        jitted = jitted.fn
    capability = Target.parse(default_arch() if arch is None else arch).capability
    target = Target(capability, "a" * (capability >= 90))  # as Triton always has it
    return TritonKernel(function, jitted, target, prepared.checked_options(options))


class _Unfit(CompileError):
    """Triton's autotuner passes over a configuration that gives this."""


@dataclass(frozen=True)
class _ByGrid:
    launch: Callable[..., Any]

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        return partial(self.launch, grid)


class TritonKernel:
    def __init__(self, outer: Any, jitted: Any, target: Target, options: dict[str, Any]) -> None:
        self.name: str = jitted.__name__
        self._outer, self._jitted, self._target, self._options = outer, jitted, target, options
        self._entries: dict[str, Entry] = {}  # by Triton's hash
        self._latest: Entry | None = None

    def __repr__(self) -> str:
        return f"<Triton kernel {self.name} for {self._target}>"

    def __getitem__(self, grid: Any) -> Callable[..., Run]:
        """An autotuned kernel runs in the first of its configurations that fits."""
        return lambda *args, **kwargs: next(self._runs(grid, args, kwargs))

    def __call__(self, *_: Any, **__: Any) -> None:
        raise TypeError(f"a Triton kernel needs its grid: launch it as {self.name}[grid](...)")

    @property
    def each_config(self) -> _ByGrid:
        """`each_config[grid](*args)` gives a run for each, all from the same arrays' contents."""
        return _ByGrid(self._each_config)

    @property
    def module(self) -> Module:
        """What the latest launch compiled, for its PTX and SASS."""
        if not self._latest:
            raise RuntimeError(f"{self.name} is compiled for its arguments: launch it first")
        return Module(self._latest.binary)

    def _each_config(self, grid: Any, /, *args: Any, **kwargs: Any) -> list[Run]:
        arrays = triton_arguments.arrays_among((*args, *kwargs.values()))
        buffers, _ = gather({str(n): ArrayInfo.of(each) for n, each in enumerate(arrays)})
        buffers = [each for each in buffers if each.writable]
        originals: list[np.ndarray] = []

        def restore() -> None:
            copies = [replace(each) for each in buffers]  # `on_host` fills in a device buffer
            with gpu.on_host(copies):
                contents = [each.host for each in copies if each.host is not None]
                originals[:] = originals or [each.copy() for each in contents]
                for content, original in zip(contents, originals, strict=True):
                    content[:] = original

        return list(self._runs(grid, args, kwargs, restore))

    def _runs(
        self,
        grid: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        before_each: Callable[[], None] = lambda: None,
    ) -> Iterator[Run]:
        ours = [name for name in LAUNCH_OPTIONS if name not in self._jitted.arg_names]
        options = self._options | {name: kwargs[name] for name in ours if name in kwargs}
        args = triton_arguments.for_triton(args)
        kwargs = {k: triton_arguments.for_triton(v) for k, v in kwargs.items() if k not in ours}
        unfit, has_run = None, False
        for config, settled in _configurations(self._outer, args, kwargs):
            name = f"{self.name} [{config}]" if config else self.name
            try:
                compiled = self._compile(args, settled)
            except _Unfit as why:
                if config:
                    warnings.warn(f"{name} is passed over: {why}", CompileWarning, stacklevel=3)
                unfit = why
                continue
            before_each()
            has_run = True
            yield self._launch(name, compiled, grid, self._bound(args, settled), options)
        if not has_run:
            raise CompileError(str(unfit))

    def _bound(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        own = {name: value for name, value in kwargs.items() if name in self._jitted.arg_names}
        try:
            bound = self._jitted.signature.bind(*args, **own)
        except TypeError as error:
            raise TypeError(f"{self.name}({', '.join(self._jitted.arg_names)}): {error}") from None
        bound.apply_defaults()
        return dict(bound.arguments)

    def _compile(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        from triton.compiler.errors import CompilationError, CompileTimeAssertionFailure
        from triton.runtime.errors import PTXASError

        self._bound(args, kwargs)
        kwargs = {"ptx_version": _ptx_version(self._target), **kwargs}
        try:
            with _compiling_for(self._target):
                compiled = self._jitted.run(*args, grid=None, warmup=True, **kwargs)
        except (CompileTimeAssertionFailure, PTXASError) as error:
            raise _Unfit(str(error)) from None
        except CompilationError as error:
            raise CompileError("\n".join(_causes(error))) from None
        if (shared := compiled.metadata.shared) > (most := self._target.max_shared_bytes):
            raise _Unfit(f"it needs {shared} bytes of shared memory, and {self._target} has {most}")
        return compiled

    def _launch(
        self, name: str, compiled: Any, grid: Any, values: dict[str, Any], options: dict[str, Any]
    ) -> Run:
        about, sizes = compiled.metadata, grid(values) if callable(grid) else grid
        sizes = sizes if isinstance(sizes, tuple | list) else (sizes,)
        x, *others = (whole_number("a grid size", each) for each in sizes)
        blocks = (x * about.num_ctas, *others)
        if not math.prod(blocks):
            return Run(name, emulator.device(str(self._target)))
        return Prepared(name, self._entry(compiled))(
            blocks,
            WARP * about.num_warps,
            place(triton_arguments.parameters(compiled, values, math.prod(blocks))),
            about.shared,
            cluster=about.num_ctas if about.num_ctas > 1 else None,
            cooperative=bool(about.launch_cooperative_grid),
            **options,
        )

    def _entry(self, compiled: Any) -> Entry:
        import triton

        if compiled.hash not in self._entries:
            main, library = self._jitted.fn.__code__.co_filename, Path(triton.__file__).parent
            binary = prepared.assembled(compiled.asm["ptx"], str(self._target), main, f"{library}/")
            language: Language = "gluon" if self._jitted.is_gluon() else "triton"
            self._entries[compiled.hash] = Entry(
                binary, compiled.name, Variables(binary), language=language
            )
        self._latest = self._entries[compiled.hash]
        return self._latest


def _configurations(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], config: str = ""
) -> Iterator[tuple[str, dict[str, Any]]]:
    """The keyword arguments that the decorators around a kernel can give it, each with a label."""
    from unittest import mock

    from triton.runtime import Autotuner, Heuristics

    named = dict(zip(function.arg_names, args, strict=False))
    if isinstance(function, Heuristics):
        for name, rule in function.values.items():
            kwargs = kwargs | {name: rule(named | kwargs)}
        yield from _configurations(function.fn, args, kwargs, config)
    elif isinstance(function, Autotuner):
        with mock.patch.object(function, "nargs", named, create=True):
            pruned = function.prune_configs(kwargs)
        for each in pruned:
            chosen = each.all_kwargs()
            if clash := chosen.keys() & kwargs.keys():
                raise TypeError(f"{min(clash)} is autotuned, so a launch cannot set it")
            if each.pre_hook:
                each.pre_hook(named | kwargs | chosen)
            label = ", ".join(f"{name}={value}" for name, value in chosen.items())
            yield from _configurations(function.fn, args, kwargs | chosen, label)
    else:
        yield config, kwargs


def _ptx_version(target: Target) -> int:
    """The newest that both Triton's assembler and labkit's can read."""
    from triton.backends.nvidia.compiler import get_ptxas, ptx_get_version

    return min(_NEWEST_PTX, ptx_get_version(get_ptxas(target.capability).version))


@contextmanager
def _compiling_for(target: Target) -> Iterator[None]:
    """Triton's own cache is left out, since its line numbers can be those of another file."""
    from unittest import mock

    import triton
    from triton.backends.compiler import GPUTarget

    driver = SimpleNamespace(
        get_current_device=lambda: f"labkit's {target}",
        get_current_stream=lambda _: None,
        get_current_target=lambda: GPUTarget("cuda", target.capability, WARP),
    )
    with (
        mock.patch.object(triton.runtime.driver, "_active", driver),
        tempfile.TemporaryDirectory(prefix="labkit-") as scratch,
        triton.knobs.cache.scope(),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "TRITON_DEFAULT_FP_FUSION")  # it is about a later Triton
        triton.knobs.cache.dir = scratch
        yield


def _causes(error: BaseException | None) -> Iterator[str]:
    """An error in a helper function is the cause of one at each call on the way there."""
    while error:
        yield str(error)
        error = error.__cause__
