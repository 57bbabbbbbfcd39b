"""Finding the driver's functions by name."""

import re

from cuda.bindings import driver

from labkit.foreign.runtime.api import (
    EXPORTS,
    PER_THREAD_SUFFIXES,
    IntOut,
    Word,
    WordOut,
    export,
    plain_name,
)
from labkit.foreign.runtime.calls.devices import VERSION
from labkit.foreign.runtime.context import Context
from labkit.foreign.runtime.errors import Error, Lacking, check_flags, require

_NOT_FOUND, _TOO_NEW = 1, 2
_LEGACY_STREAM, _PER_THREAD_STREAM = 1, 2  # flags
# The CUDA version from which a name means that form of its call. The others are much older.
_SINCE = {
    "cuCtxCreate_v4": 12050,
    "cuCtxGetDevice_v2": 13000,
    "cuCtxSynchronize_v2": 13000,
    "cuGetProcAddress_v2": 12000,
    "cuGraphAddDependencies_v2": 12030,
    "cuGraphAddNode": 12020,
    "cuGraphAddNode_v2": 12030,
    "cuGraphExecUpdate_v2": 12000,
    "cuGraphGetEdges_v2": 12030,
    "cuGraphNodeGetDependencies_v2": 12030,
    "cuGraphNodeGetDependentNodes_v2": 12030,
    "cuGraphRemoveDependencies_v2": 12030,
    "cuMemAdvise_v2": 12020,
    "cuMemPrefetchAsync_v2": 12020,
    "cuStreamGetCaptureInfo_v3": 12030,
    "cuStreamGetCtx_v2": 12050,
    "cuStreamUpdateCaptureDependencies_v2": 12030,
}


@export("cudaGetDriverEntryPointByVersion", "cuGetProcAddress_v2", fails_after_fault=False)
def find_for_version(
    context: Context, name: Word, result: WordOut, version: int, flags: Word, status: IntOut
) -> None:
    check_flags(flags, _LEGACY_STREAM | _PER_THREAD_STREAM)
    require(version <= VERSION, "")  # no finding, since cuda.bindings asks for all that it knows
    wanted = context.host.text(name)
    forms = (wanted + suffix for suffix in ("_v4", "_v3", "_v2", ""))
    known = [each for each in forms if each in EXPORTS]
    had = [each for each in known if _SINCE.get(each, 0) <= version]
    is_default_per_thread = context.calls[-1].name.endswith(PER_THREAD_SUFFIXES)
    is_per_thread = flags == _PER_THREAD_STREAM or (not flags and is_default_per_thread)
    suffix = PER_THREAD_SUFFIXES[0] if is_per_thread else ""
    result.set(context.host.symbol(had[0] + suffix) if had else 0)
    status.offer(0 if had else _TOO_NEW if known else _NOT_FOUND)


@export("cudaGetDriverEntryPoint", fails_after_fault=False)
def find(context: Context, name: Word, result: WordOut, flags: Word, status: IntOut) -> None:
    find_for_version(context, name, result, VERSION, flags, status)


@export("cuGetExportTable", fails_after_fault=False)
def private_interfaces(context: Context) -> int:
    """There are none. NVRTC asks for one, and does without it."""
    return Error.NOT_SUPPORTED


def _lacking(context: Context) -> None:
    raise Lacking(plain_name(context.calls[-1].name))


def export_the_rest() -> None:
    """A program may look up any of the driver's functions. It is stopped only if it calls one."""
    names = (each for each in dir(driver) if re.fullmatch("cu[A-Z][A-Za-z0-9]+", each))
    export(*(each for each in names if each not in EXPORTS), fails_after_fault=False)(_lacking)
