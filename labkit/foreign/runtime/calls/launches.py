"""Every way to launch a kernel."""

from typing import Annotated

from labkit.device.work import Misuse
from labkit.foreign.runtime.api import Dim3, Out, Word, WordOut, export
from labkit.foreign.runtime.configurations import Configuration
from labkit.foreign.runtime.context import Context
from labkit.foreign.runtime.errors import Lacking
from labkit.foreign.runtime.launching import launch

Dim3Out = Annotated[Out, "3I"]


def _submit(context: Context, kernel: int, asked: Configuration, arguments: int) -> None:
    context.submit(asked.stream, launch(context, context.function(kernel), asked, arguments))


# kernel<<<...>>>(...) pushes, and calls a function that nvcc wrote, which pops and launches.
@export("__cudaPushCallConfiguration", fails_after_fault=False)
def push(context: Context, grid: Dim3, block: Dim3, shared: Word, stream: Word) -> None:
    context.thread.configurations.append((grid, block, shared, stream, context.calls[-1]))


@export("__cudaPopCallConfiguration", fails_after_fault=False)
def pop(context: Context, grid: Dim3Out, block: Dim3Out, shared: WordOut, stream: WordOut) -> None:
    thread = context.thread
    if not thread.configurations:
        message = "finds no grid or block: a kernel was called as if it were a host function"
        raise Misuse("fault", message, fix="launch it with <<<grid, block>>>")
    blocks, threads, size, handle, thread.launched_by = thread.configurations.pop()
    grid.set(*blocks)
    block.set(*threads)
    shared.set(size)
    stream.set(handle)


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


@export("cudaLaunchKernelExC", "cuLaunchKernelEx")
def with_attributes(context: Context, configuration: Word, kernel: Word, args: Word) -> None:
    _submit(context, kernel, Configuration.read(context.host.read, configuration), args)


@export("cuLaunchKernel")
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
    if extra:
        raise Lacking("a launch whose arguments are in `extra`")
    plain(context, kernel, (blocks_x, blocks_y, blocks_z), (x, y, z), args, shared, stream)
