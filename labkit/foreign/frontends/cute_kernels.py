"""`from_cute`: a CuTe DSL `@cute.jit` function, compiled by the DSL with no driver."""

import inspect
import re
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, cast

from labkit import emulator
from labkit.core.launch import Entry, default_arch, gpu_for
from labkit.core.module import Module
from labkit.core.variables import Variables
from labkit.foreign.frontends import prepared
from labkit.foreign.frontends.cute_arguments import Arguments
from labkit.foreign.frontends.prepared import LAUNCH_OPTIONS, Prepared
from labkit.foreign.frontends.tensors import as_tensor
from labkit.hardware.targets import Target
from labkit.job import Binary
from labkit.results import CompileError, Run


def from_cute(
    function: Any, arch: str | None = None, arrays: Iterable[Any] = (), **options: Any
) -> "CuteFunction":
    """Call it as you would `function`. `arrays` are those that its bare pointers lead into."""
    prepared.EXTRAS["cute"].require()
    if not hasattr(_method_of(function), "__wrapped__"):
        raise TypeError(f"from_cute takes a @cute.jit function, not {function!r}")
    target = Target.parse(default_arch() if arch is None else arch)
    others = [as_tensor(each).array for each in arrays]
    return CuteFunction(function, str(target), others, prepared.checked_options(options))


def _method_of(function: Any) -> Any:
    """The examples are objects, whose `__call__` has the decorator."""
    is_object = callable(function) and not inspect.isroutine(function)
    return function.__call__ if is_object else function


class CuteFunction:
    def __init__(
        self, function: Any, arch: str, arrays: list[Any], options: dict[str, Any]
    ) -> None:
        self.name: str = getattr(function, "__name__", type(function).__name__)
        self.runs: list[Run] = []  # one for each launch that the latest call made
        self._function, self._arch, self._arrays, self._options = function, arch, arrays, options
        self._latest: Binary | None = None

    def __repr__(self) -> str:
        return f"<CuTe DSL function {self.name} for {self._arch}>"

    @property
    def module(self) -> Module:
        """What the latest call compiled, for its PTX and SASS."""
        if not self._latest:
            raise RuntimeError(f"{self.name} is compiled for its arguments: call it first")
        return Module(self._latest)

    def __call__(self, *args: Any, **kwargs: Any) -> Run:
        """Returns the run of its last launch, with the findings and output of them all."""
        from labkit.foreign.frontends.cute_launches import launches_of  # it imports the DSL

        signature = inspect.signature(_method_of(self._function))
        ours = [name for name in LAUNCH_OPTIONS if name not in signature.parameters]
        options = self._options | {name: kwargs.pop(name) for name in ours if name in kwargs}
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self.name}({', '.join(signature.parameters)}): {error}") from None
        arguments = Arguments()
        for name, value in bound.arguments.items():
            wants_pointer = "Pointer" in str(signature.parameters[name].annotation)
            bound.arguments[name] = arguments.for_cute(name, value, wants_pointer)
        arguments.settle(self._arrays)
        with arguments.in_global_memory():
            compiled = self._compile(bound)
            bound.apply_defaults()
            not_constant = compiled.execution_args.signature.parameters
            passed = {name: bound.arguments[name] for name in not_constant}
            binary, jobs = launches_of(compiled, self._arch, passed, arguments.copies)
        self._latest, self.runs, variables = binary, [], Variables(binary)
        for job in jobs:
            kernel = Prepared(self.name, Entry(binary, job.entry, variables))
            values = list(map(arguments.copies.relocated, cast(list[bytes], job.parameters)))
            has_cluster = job.cluster not in (None, (1, 1, 1))
            self.runs.append(
                kernel(
                    *(job.grid, job.block, (arguments.buffers, values), job.shared_mem),
                    cluster=job.cluster if has_cluster else None,
                    cooperative=job.cooperative,
                    **options,
                )
            )
        last = self.runs[-1] if self.runs else Run(self.name, emulator.device(self._arch))
        findings = [finding for run in self.runs for finding in run.findings]
        ignored = [finding for run in self.runs for finding in run.ignored]
        stdout = "".join(run.stdout for run in self.runs)
        return replace(last, findings=findings, ignored=ignored, stdout=stdout)

    def _compile(self, bound: inspect.BoundArguments) -> Any:
        from cutlass import cute
        from cutlass.base_dsl.common import DSLBaseError

        from labkit.foreign.frontends.cute_compiler import describing_card, embedding_ptx

        flags = f"--gpu-arch {self._arch} --generate-line-info"
        has_gpu = gpu_for(self._arch, "auto")
        with embedding_ptx(), nullcontext() if has_gpu else describing_card(self._arch):
            try:
                compiled = cute.compile(self._function, *bound.args, **bound.kwargs, options=flags)
            except DSLBaseError as error:
                raise CompileError(re.sub(r"\x1b\[[\d;]*m", "", str(error)).strip()) from None
        if not compiled.has_gpu_module:
            raise CompileError(f"{self.name} launches no kernel")
        return compiled
