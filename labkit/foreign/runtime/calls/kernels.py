"""The registering of device code, and what a program can ask or say of a kernel."""

import math
from typing import Annotated

from labkit.device.work import Task
from labkit.foreign.runtime.api import IntOut, Out, Word, WordOut, export
from labkit.foreign.runtime.calls.copies import variable
from labkit.foreign.runtime.configurations import Configuration
from labkit.foreign.runtime.context import Context
from labkit.foreign.runtime.errors import Error, Refused
from labkit.foreign.runtime.modules import Function, Module
from labkit.hardware.occupancy import occupancy, threads_by_registers
from labkit.hardware.targets import MAX_THREADS

_SHARED_BYTES, _CARVEOUT, _CLUSTER_WIDTH, _CLUSTER_DEPTH, _LARGE_CLUSTERS = 8, 9, 11, 13, 14
_CLUSTER_MUST_BE_SET, _CLUSTER_POLICY = 10, 15


@export("__cudaRegisterFatBinary", fails_after_fault=False)
def register_module(context: Context, wrapper: Word) -> int:
    _, start = context.host.unpack("2Q", wrapper)
    *_, header_bytes, size = context.host.unpack("IHHQ", start)
    fat_binary = bytes(context.host.read(start, header_bytes + size))
    module = Module(context.binary_for(fat_binary))
    context.modules.append(module)
    return context.handles.of(module)


@export("__cudaRegisterFatBinaryEnd", "__cudaInitModule", fails_after_fault=False)
def module_is_ready(context: Context) -> int:
    return True


@export("__cudaUnregisterFatBinary", fails_after_fault=False)
def program_ends(context: Context) -> None:
    """Work that it has not waited for is still to be checked."""
    machine = context.machine
    if machine.pending:
        context.return_after(machine.begin_wait(machine.pending, Task("the program's end")))


@export("__cudaRegisterFunction", fails_after_fault=False)
def register_kernel(context: Context, module: Word, on_host: Word, name: Word) -> None:
    owner = context.handles.get(module, Module)
    context.functions[on_host] = Function(owner, context.host.text(name))


@export("__cudaRegisterVar", fails_after_fault=False)
def register_variable(context: Context, module: Word, on_host: Word, _: Word, name: Word) -> None:
    context.variables[on_host] = context.handles.get(module, Module), context.host.text(name)


@export("__cudaRegisterManagedVar", fails_after_fault=False)
def register_managed(context: Context, module: Word, pointer: WordOut, _: Word, name: Word) -> None:
    register_variable(context, module, pointer.address, _, name)
    pointer.set(variable(context, pointer.address, is_managed=True).region.base)


@export("__cudaGetKernel", "cudaGetKernel", "cudaGetFuncBySymbol", fails_after_fault=False)
def handle_of(context: Context, result: WordOut, on_host: Word) -> None:
    context.function(on_host)
    result.set(on_host)


@export("cudaFuncSetAttribute")
def set_attribute(context: Context, kernel: Word, number: int, value: int) -> None:
    function = context.function(kernel)
    if number == _SHARED_BYTES:
        most = context.card.target.max_shared_bytes - function.entry.resources.shared_bytes
        if not 0 <= value <= most:
            why = f"{function.name} can have {most} bytes of dynamic shared memory, not {value}"
            raise Refused(Error.INVALID_VALUE, f"on the {context.card.model}, {why}")
        function.asked_shared_bytes = value
    elif number == _CARVEOUT:
        function.carveout = value
    elif number == _LARGE_CLUSTERS:
        function.allows_large_clusters = bool(value)
    elif _CLUSTER_WIDTH <= number <= _CLUSTER_DEPTH:
        function.cluster[number - _CLUSTER_WIDTH] = value
    elif number not in (_CLUSTER_MUST_BE_SET, _CLUSTER_POLICY):
        raise Refused(Error.INVALID_VALUE, f"there is no attribute {number} to set")


@export("cudaFuncGetAttributes")
def attributes(context: Context, result: Annotated[Out, "3Q13i"], kernel: Word) -> None:
    function = context.function(kernel)
    resources, module = function.entry.resources, function.entry.binary.syntax
    code, capability = module.kernels[function.symbol], context.card.target.capability
    bound = code.dimensions("maxntid") or code.dimensions("reqntid") or (MAX_THREADS,)
    cluster = code.dimensions("reqnctapercluster") or function.cluster
    constant_bytes = sum(each.size for each in module.variables if each.space == "const")
    compiled_for = function.entry.binary.ptx_target.capability
    result.set(
        *(resources.shared_bytes, constant_bytes, resources.stack_bytes),
        min(math.prod(bound), threads_by_registers(resources.registers)),
        *(resources.registers, compiled_for, capability, 0),
        *(function.most_dynamic_bytes, function.carveout),
        *(".explicitcluster" in code.attributes, *cluster, 0, function.allows_large_clusters),
    )


def _resident_blocks(context: Context, function: Function, threads: int, shared: int) -> int:
    """On one SM."""
    if threads < 1:
        raise Refused(Error.INVALID_VALUE, "a block needs threads")
    if shared > function.most_dynamic_bytes or threads > MAX_THREADS:
        return 0
    resources = function.entry.resources
    shared += resources.shared_bytes
    return occupancy(context.card.target, threads, resources.registers, shared).blocks


@export("cudaOccupancyMaxActiveBlocksPerMultiprocessor")
@export("cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags")
def active_blocks(
    context: Context, result: IntOut, kernel: Word, threads: int, shared: Word
) -> None:
    result.set(_resident_blocks(context, context.function(kernel), threads, shared))


@export("cudaOccupancyMaxActiveClusters")
def active_clusters(context: Context, result: IntOut, kernel: Word, configuration: Word) -> None:
    """As if any SMs could share a cluster. On a card, only neighbours can."""
    function, asked = context.function(kernel), Configuration.read(context.host.read, configuration)
    required = function.entry.binary.syntax.kernels[function.symbol].dimensions("reqnctapercluster")
    blocks = _resident_blocks(context, function, math.prod(asked.block), asked.shared_bytes)
    size = math.prod(asked.cluster or required or (1,))
    result.set(context.card.multiprocessors * blocks // size)


@export("cudaOccupancyMaxPotentialClusterSize")
def largest_cluster(context: Context, result: IntOut, kernel: Word) -> None:
    result.set(context.function(kernel).largest_cluster(context.card.target))
