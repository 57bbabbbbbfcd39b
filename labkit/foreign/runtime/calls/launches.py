"""Every way to launch a kernel."""

from labkit.device.work import Misuse
from labkit.foreign.runtime.api import Dim3, Word, export
from labkit.foreign.runtime.configurations import Configuration
from labkit.foreign.runtime.context import Context
from labkit.foreign.runtime.errors import Error, Refused
from labkit.foreign.runtime.launching import arguments_of, launch
from labkit.foreign.runtime.modules import Function
from labkit.results import Finding


def _watch_first_use(context: Context, function: Function, device: int) -> None:
    """CUDA loads a kernel at its first use, and holds it back until running ones have ended."""
    pending, host = context.machine.pending, context.host
    holds = {w: w.hold for w in pending if w.device == device and w.is_waiting_for_flag()}

    def warn_if_it_released_one() -> None:
        if not (released := [work.task for work, hold in holds.items() if work.hold is not hold]):
            return
        mode, task = host.run("getenv", host.string(b"CUDA_MODULE_LOADING")), released[0]
        if mode and host.text(mode) == "EAGER":
            return
        message = (
            f"{task.name} waits for a flag from {function.name}, which has not been used before. "
            f"CUDA loads such a kernel only after {task.name} has ended, so a GPU can hang here"
        )
        fix = "load it beforehand with cudaFuncGetAttributes, or set CUDA_MODULE_LOADING=EAGER"
        sites = (*context.here(f"launches {function.name}"), *task.where(f"submits {task.name}"))
        context.observer.report(Finding("deadlock", "warning", message, sites, fix))

    context.thread.last_steps.append(warn_if_it_released_one)


def _submit(
    context: Context, kernel: int, asked: Configuration, pointers: int, extra: int = 0
) -> None:
    function, stream = context.function(kernel), context.stream(asked.stream)
    if not context.calls[-1].is_for_driver and stream.device != context.device.number:
        why = f"{stream.name} is device {stream.device}'s, and that is not the current device"
        raise Refused(Error.INVALID_HANDLE, why)
    is_lazy = context.process.shows_every_call and not context.calls[-1].is_for_driver
    if is_lazy and stream.device not in function.by_device:
        _watch_first_use(context, function, stream.device)
    try:
        arguments = arguments_of(context, function, pointers, extra)
        task = launch(context, function, asked, arguments, stream.device)
    except Refused:
        if capture := context.capture_of(stream):
            capture.is_invalid = True
        raise
    context.submit(asked.stream, task)


@export("labkitNoConfiguration", fails_after_fault=False)
def no_configuration(context: Context) -> None:
    """From chevrons.cpp, when it has nothing to pop."""
    message = "finds no grid or block: a kernel was called as if it were a host function"
    raise Misuse("fault", message, fix="launch it with <<<grid, block>>>")


@export("__cudaLaunchKernel", "cudaLaunchKernel")
def plain(
    context: Context, kernel: Word, grid: Dim3, block: Dim3, args: Word, shared: Word, stream: Word
) -> None:
    _submit(context, kernel, Configuration(grid, block, shared, stream), args)


@export("cudaLaunchCooperativeKernel")
def cooperative(
    context: Context, kernel: Word, grid: Dim3, block: Dim3, args: Word, shared: Word, stream: Word
) -> None:
    _submit(context, kernel, Configuration(grid, block, shared, stream, cooperative=True), args)


@export("cudaLaunchKernelExC")
def with_attributes(context: Context, configuration: Word, kernel: Word, args: Word) -> None:
    with_attributes_for_driver(context, configuration, kernel, args, 0)


@export("cuLaunchKernelEx")
def with_attributes_for_driver(
    context: Context, configuration: Word, kernel: Word, args: Word, extra: Word
) -> None:
    _submit(context, kernel, Configuration.read(context.host.read, configuration), args, extra)


@export("cuLaunchKernel", "cuLaunchCooperativeKernel")
def for_driver(
    context: Context,
    kernel: Word,
    blocks_x: int,
    blocks_y: int,
    blocks_z: int,
    x: int,
    y: int,
    z: int,
    shared: int,
    stream: Word,
    args: Word,
    extra: Word,
) -> None:
    is_cooperative = "Cooperative" in context.calls[-1].name  # which has no `extra`
    grid, block = (blocks_x, blocks_y, blocks_z), (x, y, z)
    asked = Configuration(grid, block, shared % 2**32, stream, cooperative=is_cooperative)
    _submit(context, kernel, asked, args, 0 if is_cooperative else extra)
