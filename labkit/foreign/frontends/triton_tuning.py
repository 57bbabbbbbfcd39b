"""Triton's own autotuner, with its pruning and its hooks, but with nothing timed.

The first configuration that fits is run once, where Triton would run it many times for a time.
If that run overwrites data, it is repeated, to see whether the repeats would spoil the result.
"""

import copy
import linecache
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import triton
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.errors import OutOfResources, PTXASError

from labkit.emulator import NEVER_WRITTEN
from labkit.foreign.frontends.triton_arguments import arrays_among
from labkit.foreign.frontends.triton_launches import Backend
from labkit.results import Finding, Site

UNFIT = (OutOfResources, CompileTimeAssertionFailure, PTXASError)
_RESULTS = ("best_config", "configs_timings", "bench_time")  # that it leaves in the autotuner
_NOBODY = (0, 0, 0)
_usual_run = triton.runtime.Autotuner.run


def run(autotuner: Any, *args: Any, **kwargs: Any) -> Any:
    """In place of `Autotuner.run`. It runs that on a copy, which shares the cache of choices."""
    tuning = _Tuning(autotuner, triton.runtime.driver.active.backend, args, kwargs)
    result = _usual_run(tuning.autotuner, *args, **kwargs)
    vars(autotuner).update({k: v for k, v in vars(tuning.autotuner).items() if k in _RESULTS})
    return result


def tie(call: Callable[[], object], quantiles: Any = None, **_: Any) -> Any:
    """A benchmarker for which all that can run is equally fast."""
    call()
    return [0.0] * len(quantiles) if quantiles else 0.0


class _Contents:
    """A copy of the memory behind a launch's arguments."""

    def __init__(self, backend: Backend, arrays: dict[str, Any]) -> None:
        self._backend, self._arrays = backend, arrays
        with backend.memory_of(arrays) as regions:
            self._data = {name: each.data.copy() for name, each in regions.items()}
            self._doubts = {name: copy.copy(each.doubts) for name, each in regions.items()}

    def restore(self) -> None:
        with self._backend.memory_of(self._arrays) as regions:
            for name, region in regions.items():
                region.data[:], region.doubts = self._data[name], copy.copy(self._doubts[name])

    def lost_in(self, later: "_Contents") -> list[str]:
        """The arguments in which something that had been written is no longer the same."""
        names = []
        for name, data in self._data.items():
            differs = data != later._data[name]
            if (doubts := self._doubts[name]) is not None:
                differs &= doubts != NEVER_WRITTEN
            if differs.any():
                names.append(name)
        return names

    def equals(self, other: "_Contents") -> bool:
        return all(np.array_equal(data, other._data[name]) for name, data in self._data.items())


@dataclass(frozen=True)
class _Trial:
    before: _Contents
    after: _Contents
    compiled: Any  # what the launch returned


class _Tuning:
    """One call of an autotuned kernel. It stands between the autotuner and its function."""

    def __init__(
        self, autotuner: Any, backend: Backend, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self.fn, self._backend = autotuner.fn, backend
        self.autotuner = tuner = copy.copy(autotuner)
        tuner.fn, tuner._bench, tuner.do_bench = self, self._bench, self._measure
        tuner.cache_results = False  # a GPU must never find these choices on disk
        values = [*zip(autotuner.arg_names, args, strict=False), *kwargs.items()]
        self._arrays = dict(arrays_among(values))
        self._config: Any = None  # while one is being tried
        self._trial: _Trial | None = None  # the latest
        self._tried = 0

    def run(self, *args: Any, **kwargs: Any) -> Any:
        """The autotuner launches the kernel, as a trial or with its choice."""
        if self._config is None and not self._trial:
            return self._launch(self.autotuner.best_config, args, kwargs)
        before = self._contents()
        if self._config is not None:
            compiled = self._launch(self._config, args, kwargs)
            self._trial = _Trial(before, self._contents(), compiled)
            return compiled
        assert self._trial
        if not before.equals(self._trial.before):  # a hook has treated the two differently
            return self._launch(self.autotuner.best_config, args, kwargs)
        self._trial.after.restore()  # which saves running the same launch again
        return self._trial.compiled

    def _launch(self, config: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._backend.configuration = _label(config)
        try:
            return self.fn.run(*args, **kwargs)
        finally:
            self._backend.configuration = ""

    def _bench(self, *args: Any, config: Any, **meta: Any) -> list[float]:
        if self._trial and not self._backend.each_config:
            return [math.inf] * 3
        original, self._config = self._contents(), config
        try:
            return list(type(self.autotuner)._bench(self.autotuner, *args, config=config, **meta))
        finally:
            self._config = None
            original.restore()

    def _measure(self, call: Callable[[], None], **_: Any) -> list[float]:
        """`call` runs the hooks and the kernel. The figures make the latest trial win."""
        try:
            call()
        except UNFIT as why:
            self._backend.pass_over(f"{self._function.__name__} [{_label(self._config)}]", why)
            raise
        first = self._trial
        assert first
        if first.before.lost_in(first.after):
            with self._backend.repeating():
                call()
            assert self._trial
            spoilt, self._trial = first.after.lost_in(self._trial.after), first
            if spoilt:
                self._backend.report(self._finding_for(spoilt))
        self._tried += 1
        return [-self._tried] * 3

    def _contents(self) -> _Contents:
        return _Contents(self._backend, self._arrays)

    @property
    def _function(self) -> Any:
        return self.autotuner.base_fn

    def _finding_for(self, spoilt: list[str]) -> Finding:
        file, line = self._function.__code__.co_filename, self._function.__code__.co_firstlineno
        source = linecache.getline(file, line).strip()
        site = Site(file, line, _NOBODY, _NOBODY, source, note="tunes it", on_host=True)
        message = (
            f"{self._function.__name__} updates {' and '.join(spoilt)} in place. On a GPU, the "
            "autotuner runs it many times before the real launch, so the first call for each key "
            "gives a wrong result"
        )
        fix = (
            f"give triton.autotune restore_value={spoilt}, or reset_to_zero for an array that is "
            "to start from zeros"
        )
        return Finding("fault", "error", message, (site,), fix)


def _label(config: Any) -> str:
    return ", ".join(f"{name}={value}" for name, value in config.all_kwargs().items())
