"""A kernel, and the choice of back end for each launch of it."""

import re
import sys
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

from labkit import emulator, gpu
from labkit.compiler.assembler import Resources, assemble
from labkit.compiler.removed_bodies import finding_for, note_removed_code, refusal_to_start
from labkit.compiler.signatures import signature_of
from labkit.core.arguments import bind, parameters_of
from labkit.core.old_kernels import naming_old_kernels
from labkit.core.options import Dimensions, Options
from labkit.core.variables import MACHINE, Loaded, Variables
from labkit.device.launches import Launch, profilers, result_of
from labkit.device.machine import Machine
from labkit.hardware.occupancy import registers_of_warp
from labkit.hardware.targets import WARP, Target
from labkit.job import Binary, Buffer, Job, Value
from labkit.results import Device, KernelError, Run
from labkit.results.ignoring import Ignore
from labkit.sass import disassemble

# Set while `benchmark` times a function, so that the launches inside it are enqueued.
timed_stream: ContextVar[Any] = ContextVar("timed_stream", default=None)


def default_arch() -> str:
    device = gpu.device()
    return device.arch if device else "sm_100a"


def gpu_for(arch: str, backend: str) -> Device | None:
    """The GPU that will run code compiled for `arch`, or None if the emulator will."""
    if backend == "emulator":
        return None
    device = gpu.device()
    if device and Target.parse(arch).runs_on(Target.parse(device.arch)):
        return device
    if backend == "gpu":
        reason = f"{device} cannot run code compiled for {arch}" if device else gpu.why_absent()
        raise RuntimeError(f"this launch needs a GPU, but {reason}")
    return None


@dataclass(eq=False)
class Entry:
    """One kernel in one compiled program."""

    binary: Binary
    symbol: str
    variables: Variables
    is_always_cooperative: bool = False
    files: Sequence[Path] = ()  # that it was compiled from

    @cached_property
    def resources(self) -> Resources:
        return Resources.from_log(self.binary.log, self.symbol)

    @cached_property
    def adjustable_registers(self) -> int:
        ignored = re.search(r"'?setmaxnreg'? ignored", self.binary.log)
        return 0 if ignored else registers_of_warp(self.resources.registers) // WARP

    @cached_property
    def waits_for_earlier_launch(self) -> bool:
        """Otherwise it must not start before that has ended."""
        code = self.binary.syntax.kernels[self.symbol].instructions
        return any(each.name == "griddepcontrol.wait" for each in code)

    def check_fit(self, options: Options, device: Device | None) -> None:
        target, options = Target.parse((device or self.binary).arch), self.settled(options)
        options.check_fit(self.binary.syntax.kernels[self.symbol], self.resources, target)
        if options.cooperative:
            card = (device.name, gpu.multiprocessors()) if device else target.typical_card
            options.check_residency(self.resources, target, *card)

    def settled(self, options: Options) -> Options:
        """With what the kernel itself says of its launches."""
        options = options.with_directives(self.binary.syntax.kernels[self.symbol])
        return replace(options, cooperative=options.cooperative or self.is_always_cooperative)

    def job(
        self, name: str, options: Options, buffers: list[Buffer], parameters: list[Value]
    ) -> Job:
        options = self.settled(options)
        geometry = options.grid, options.block, options.shared_mem
        job = Job(name, self.symbol, *geometry, options.timeout, buffers, parameters)
        job.adjustable_registers = self.adjustable_registers
        job.cluster, job.cooperative = options.cluster, options.cooperative
        job.overlap = options.overlap and self.waits_for_earlier_launch
        job.grid_counts_clusters = options.grid_counts_clusters
        job.checking = options.checking
        job.language, job.declared = self.binary.language, self.binary.declared
        return job

    def cubin_for(self, device: Device) -> bytes:
        native = Target.parse(self.binary.arch).capability == Target.parse(device.arch).capability
        return self.binary.cubin if native else _reassembled(self.binary.ptx, device.arch)


class Kernel:
    """Call it to launch: `kernel(grid, block, args)`."""

    name: str

    def _bind(self, args: Sequence[Any]) -> tuple[Entry, list[Buffer], list[Value]]:
        raise NotImplementedError

    def __call__(
        self,
        grid: Dimensions,
        block: Dimensions,
        args: Sequence[Any] = (),
        shared_mem: int = 0,
        *,
        cluster: Dimensions | None = None,
        cooperative: bool = False,
        overlap: bool = False,
        backend: str | None = None,
        check: bool = False,
        trace: bool | int | Iterable[Dimensions] | None = False,
        seed: int | None = 0,
        timeout: float | None = None,
        stream: Any = None,
        keep_going: bool = False,
        ignore: Ignore = (),
        schedules: int = 1,
    ) -> Run:
        """Run the kernel and update its arrays in place. docs/api.md describes the options."""
        options = Options.checked(
            grid,
            block,
            shared_mem,
            cluster=cluster,
            cooperative=cooperative,
            overlap=overlap,
            backend=backend,
            check=check,
            trace=trace,
            seed=seed,
            timeout=timeout,
            stream=timed_stream.get() if stream is None else stream,
            keep_going=keep_going,
            ignore=ignore,
            schedules=schedules,
        )
        entry, job = self.prepared(args, options)
        with naming_old_kernels(entry.files):
            (run,) = concluded([_run(entry, job, options)])
        return run

    def job_for(self, args: Sequence[Any], options: Options) -> tuple[Entry, Job]:
        """For a caller that runs the job itself, as a heap does on its PEs."""
        entry, job = self.prepared(args, options)
        if names := ", ".join(sorted(entry.variables.written)):
            raise ValueError(
                f"Python has written {names}, but each PE has variables of its own. "
                "Pass the values as arguments"
            )
        removed = finding_for(entry.binary, entry.symbol)
        if removed and removed.severity == "error":
            concluded([_run(entry, job, options)])  # which starts nothing, and raises
        return entry, job

    def prepared(self, args: Sequence[Any], options: Options) -> tuple[Entry, Job]:
        if not isinstance(args, tuple | list):
            raise TypeError(f"args must be a tuple such as (array,), not a {type(args).__name__}")
        entry, buffers, parameters = self._bind(args)
        return entry, entry.job(self.name, options, buffers, parameters)


class CompiledKernel(Kernel):
    def __init__(self, name: str, entry: Entry) -> None:
        self.name, self._entry = name, entry
        variables = entry.binary.syntax.kernels[entry.symbol].parameters
        self._parameters = parameters_of(signature_of(entry.binary, entry.symbol), variables)

    def __repr__(self) -> str:
        types = ", ".join(map(str, self._parameters))
        return f"<kernel {self.name}({types}) for {self._entry.binary.arch}>"

    @property
    def resources(self) -> Resources:
        return self._entry.resources

    @property
    def ptx(self) -> str:
        """Of the program that holds this kernel, which for a template can be one of its own."""
        return self._entry.binary.ptx

    @cached_property
    def sass(self) -> str:
        sections = disassemble(self._entry.binary.cubin).split("//--------------------- ")
        return next(text for text in sections if text.startswith(f".text.{self._entry.symbol} "))

    def _bind(self, args: Sequence[Any]) -> tuple[Entry, list[Buffer], list[Value]]:
        with naming_old_kernels(self._entry.files):
            return self._entry, *bind(self.name, self._parameters, args)


def _run(entry: Entry, job: Job, options: Options) -> Run:
    binary, backend, options = entry.binary, options.backend, entry.settled(options)
    if profilers:
        backend = "emulator"
    elif options.stream is not None:
        if backend == "emulator" or gpu.needs_copies(job):
            raise ValueError(
                "a launch on a stream, or in a benchmark, needs device arrays and a GPU"
            )
        backend = "gpu"
    device = gpu_for(binary.arch, backend)
    entry.check_fit(options, device)

    if refusal := refusal_to_start(binary, job, device or emulator.device(binary.arch)):
        return refusal
    if not device:
        return entry.variables.launch(Loaded(binary), partial(_emulate, binary, job, options), True)
    cubin, stream = entry.cubin_for(device), options.stream
    program = gpu.Program.for_job(device, binary.identity, cubin, job, stream)
    start = partial(program.run, job, stream)
    run = entry.variables.launch(Loaded(binary, program), start, stream is None)
    return note_removed_code(binary, job, run)


def _emulate(binary: Binary, job: Job, options: Options) -> Run:
    launch = launch_task(MACHINE, binary, job, options)
    with gpu.on_host(job.buffers):
        return result_of(MACHINE.run(MACHINE.devices[0].default_stream, launch))


def launch_task(machine: Machine, binary: Binary, job: Job, options: Options) -> Launch:
    blocks = options.traced_blocks
    return Launch(machine, binary, job, options.seed, traced_blocks=lambda: blocks)


def concluded(runs: list[Run]) -> list[Run]:
    """Show what the kernels printed, and raise the first that failed."""
    sys.stdout.write("".join(run.stdout for run in runs))
    for run in runs:
        if any(finding.severity == "error" for finding in run.findings):
            raise KernelError(run)
    return runs


@cache
def _reassembled(ptx: str, arch: str) -> bytes:
    """PTX for an older chip, as machine code for this one."""
    return assemble(ptx, arch).cubin
