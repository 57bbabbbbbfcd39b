"""Modules: those that a program registers as it starts, and those that it loads later.

A library is a module for every device, and a library's kernel is a function for every device.
"""

import copy
import os
import re
import uuid
from functools import partial
from pathlib import Path

from labkit import emulator
from labkit.device.memory import Allocation
from labkit.device.work import Task
from labkit.foreign.runtime import images
from labkit.foreign.runtime.api import IntOut, Out, Word, WordOut, both, export
from labkit.foreign.runtime.context import Context
from labkit.foreign.runtime.errors import Error, Lacking, Refused, require
from labkit.foreign.runtime.modules import Function, Module
from labkit.job import Binary
from labkit.support.mangling import variable_name

_INFO_LOG, _ERROR_LOG = 3, 5  # options for the assembler. The next number gives each one's size
_HOST_SYMBOLS = 17
_LAZY = 2
_MANAGED = re.compile(r"\.attribute\(\.managed\)[^;=\[]*\s([\w$]+)\s*[;=\[]")


@export("__cudaRegisterFatBinary", fails_after_fault=False)
def register_module(context: Context, wrapper: Word) -> int:
    return context.handles.of(Module(context.binary_for(images.image_at(context.host, wrapper))))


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
    pointer.set(_managed_variable(context, *context.variables[pointer.address]).region.base)


def _variable_on(
    context: Context, device: int, module: Module, name: str, is_managed: bool = False
) -> Allocation:
    binary = context.machine.devices[device].module(module.binary_with(name))
    region = emulator.variable(binary, name, context.memory)
    region.name = variable_name(name)
    return context.memory.add_variable(region, device, is_managed)


def _managed_variable(context: Context, module: Module, name: str) -> Allocation:
    """All the devices share it, and a reset leaves it alone."""
    allocation = _variable_on(context, 0, module, name, is_managed=True)
    context.memory.managed_variables[module.binary.identity, name] = allocation.region
    return allocation


def variable(context: Context, symbol: int) -> Allocation:
    """The current device's, given the host's name for it."""
    if symbol in context.variables:
        return _variable_on(context, context.device.number, *context.variables[symbol])
    if (known := context.memory.at(symbol)) and known.is_variable:
        return known  # a __managed__ one, whose address is the same on both sides
    why = "that is not a __device__ or __constant__ variable. Pass it with no & and no quotes"
    raise Refused(Error.INVALID_SYMBOL, why)


@export("cudaGetSymbolAddress")
def variable_address(context: Context, result: WordOut, symbol: Word) -> None:
    result.set(variable(context, symbol).region.base)


@export("cudaGetSymbolSize")
def variable_size(context: Context, result: WordOut, symbol: Word) -> None:
    result.set(variable(context, symbol).size)


def _binary_of(context: Context, image: bytes) -> Binary:
    """A Python front end knows the code of the images that it has compiled itself."""
    if context.process.shows_every_call or not (known := context.binary_for(image)):
        return images.assembled(image, context.card.target)
    fresh = copy.copy(known)  # with variables of its own
    fresh.identity = uuid.uuid4().hex
    return fresh


def _load(context: Context, result: Out, image: bytes, keys: int, values: int, count: int) -> None:
    host = context.host
    device = context.device.number if "Module" in context.calls[-1].name else None
    pairs = host.unpack(f"{count}i", keys), host.unpack(f"{count}Q", values)
    options = dict(zip(*pairs, strict=True))
    if _HOST_SYMBOLS in options:
        raise Lacking("device code that is linked with the host's symbols")

    def write_log(option: int, text: str) -> None:
        if options.get(option) and (room := options.get(option + 1, 0) % 2**32):
            host.write(options[option], text.encode()[: room - 1] + b"\0")

    write_log(_INFO_LOG, "")
    write_log(_ERROR_LOG, "")
    try:
        module = Module(_binary_of(context, image), device)
    except Refused as refusal:
        write_log(_ERROR_LOG, refusal.why)
        raise
    for name in _MANAGED.findall(module.binary.ptx):
        _managed_variable(context, module, name)
    context.functions |= {context.handles.of(each): each for each in module.kernels.values()}
    result.set(context.handles.of(module))


@export("cuModuleLoadDataEx")
def load_module_with_options(
    context: Context, result: WordOut, image: Word, count: int, keys: Word, values: Word
) -> None:
    load_library(context, result, image, keys, values, count)


@export("cuModuleLoadData", "cuModuleLoadFatBinary")
def load_module(context: Context, result: WordOut, image: Word) -> None:
    load_library(context, result, image, 0, 0, 0)


@export("cuModuleLoad")
def load_module_file(context: Context, result: WordOut, path: Word) -> None:
    load_library_file(context, result, path, 0, 0, 0)


@export(*both("LibraryLoadData"), fails_after_fault=False)
def load_library(
    context: Context, result: WordOut, image: Word, keys: Word, values: Word, count: int
) -> None:
    _load(context, result, images.image_at(context.host, image), keys, values, count)


@export(*both("LibraryLoadFromFile"), fails_after_fault=False)
def load_library_file(
    context: Context, result: WordOut, path: Word, keys: Word, values: Word, count: int
) -> None:
    require(path, "the file's name is null")
    folder = f"/proc/{context.host.run('getpid')}/cwd"
    file = Path(folder, name := context.host.text(path))
    require(os.path.isfile(file), f"there is no file {name}", Error.FILE_NOT_FOUND)
    _load(context, result, file.read_bytes(), keys, values, count)


@export("cuModuleUnload", *both("LibraryUnload"), fails_after_fault=False)
def unload(context: Context, handle: Word) -> None:
    module = context.handles.get(handle, Module)
    is_allowed = module.device is not None or context.calls[-1].name != "cuModuleUnload"
    require(is_allowed, "the module is a library's", Error.NOT_PERMITTED)
    for variable in module.variables_given:
        context.wait_for(context.machine.work_of(context.machine.devices[variable.device]))
        context.thread.last_steps.append(
            partial(context.memory.free, variable, context.here("unloads it"))
        )
    for function in module.kernels.values():
        del context.functions[context.handles.of(function)]
    context.handles.forget(module, *module.kernels.values())


@export("cuModuleGetFunction", *both("LibraryGetKernel"), fails_after_fault=False)
def kernel_named(context: Context, result: WordOut, module: Word, name: Word) -> None:
    kernels, wanted = context.handles.get(module, Module).kernels, context.host.text(name)
    if wanted not in kernels:  # a program may be trying one name after another
        raise Refused(Error.NOT_FOUND)
    result.set(context.handles.of(kernels[wanted]))


@export("cuModuleGetFunctionCount", *both("LibraryGetKernelCount"), fails_after_fault=False)
def kernel_count(context: Context, result: IntOut, module: Word) -> None:
    result.set(len(context.handles.get(module, Module).kernels))


@export("cuModuleEnumerateFunctions", *both("LibraryEnumerateKernels"), fails_after_fault=False)
def list_kernels(context: Context, into: Word, room: int, module: Word) -> None:
    kernels = list(context.handles.get(module, Module).kernels.values())[:room]
    Out(context.host, into, f"{len(kernels)}Q").set(*map(context.handles.of, kernels))


@export("cuModuleGetGlobal_v2", *both("LibraryGetGlobal", "LibraryGetManaged"))
def variable_named(
    context: Context, address: WordOut, size: WordOut, handle: Word, name: Word
) -> None:
    module, wanted = context.handles.get(handle, Module), context.host.text(name)
    variables = module.binary.syntax.variables
    if not any(each.name == wanted and each.space in ("global", "const") for each in variables):
        raise Refused(Error.NOT_FOUND)
    require(address.address or size.address, "the pointers for its results are both null")
    device = context.device.number if module.device is None else module.device
    found = _variable_on(context, device, module, wanted)
    if found.placement == "device":
        module.variables_given.add(found)
        require("Managed" not in context.calls[-1].name, "", Error.NOT_FOUND)
    address.offer(found.region.base)
    size.offer(found.size)


@export("cuLibraryGetModule")
def module_of_library(context: Context, result: WordOut, library: Word) -> None:
    result.set(context.handles.of(context.handles.get(library, Module)))


@export("cuFuncGetModule", "cuKernelGetLibrary", fails_after_fault=False)
def module_of_kernel(context: Context, result: WordOut, kernel: Word) -> None:
    result.set(context.handles.of(context.function(kernel).module))


@export("cuModuleGetLoadingMode", fails_after_fault=False)
def loading_mode(context: Context, result: IntOut) -> None:
    result.set(_LAZY)
