"""What takes CuPy's place. The real one holds NVIDIA's runtime, which needs NVIDIA's driver.

Only the names that are listed here exist. Any other is refused, by its name.
"""

import runpy
import sys
from collections.abc import Callable
from functools import partial
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any

import numpy as np

from labkit.foreign.python.bindings_runtime import device_properties
from labkit.foreign.python.cupy import functions, kernels, memory, profiler, streams
from labkit.foreign.python.cupy.arrays import FUNCTIONS, ndarray
from labkit.foreign.python.cupy.streams import call, lacks
from labkit.foreign.python.emulation import Emulation

_FROM_NUMPY = """bool bool_ int8 int16 int32 int64 uint8 uint16 uint32 uint64 byte ubyte short
    ushort intc uintc intp uintp int_ uint longlong ulonglong float16 float32 float64 half single
    double complex64 complex128 generic number integer signedinteger unsignedinteger floating
    complexfloating dtype finfo iinfo issubdtype promote_types broadcast_shapes set_printoptions
    printoptions s_ e inf nan newaxis pi""".split()
_ASSERTIONS = """assert_allclose assert_array_almost_equal assert_array_equal assert_array_less
    assert_array_almost_equal_nulp assert_array_max_ulp""".split()
_RUNTIME_CALLS = """driverGetVersion runtimeGetVersion getDevice getDeviceCount setDevice
    deviceGetAttribute deviceCanAccessPeer deviceEnablePeerAccess deviceSynchronize memGetInfo
    malloc free memcpy memcpyAsync memset memsetAsync streamSynchronize""".split()
_DIRECTIONS = "HostToHost HostToDevice DeviceToHost DeviceToDevice Default".split()


def install(emulation: Emulation) -> None:
    if hasattr(sys.modules.get("cupy"), "RawKernel"):  # for `import cupyx` after `import cupy`
        return
    _module(
        "cupy",
        _taken_from(np, *_FROM_NUMPY) | _functions_in(""),
        __version__=runpy.run_path(str(kernels.installed_cupy() / "_version.py"))["__version__"],
        ndarray=ndarray,
        RawKernel=kernels.RawKernel,
        RawModule=kernels.RawModule,
        is_available=lambda: True,
        get_array_module=_array_module,
        get_default_memory_pool=memory.MemoryPool,
        get_default_pinned_memory_pool=memory.PinnedMemoryPool,
    )
    _module("cupy.linalg", _functions_in("linalg"))
    _module("cupy.fft", _functions_in("fft"))
    _module("cupy.testing", {name: _on_host(getattr(np.testing, name)) for name in _ASSERTIONS})
    state = functions.Random()
    _module(
        "cupy.random",
        {name: getattr(state, name) for name in functions.DISTRIBUTIONS if hasattr(state, name)},
        seed=state.seed,
        shuffle=state.shuffle,
        RandomState=functions.Random,
        default_rng=partial(functions.Random, make=np.random.default_rng),
    )
    _install_cuda()
    _module("cupyx", _taken_from(memory, "empty_pinned", "empty_like_pinned", "zeros_pinned"))
    marks = dict.fromkeys(("time_range", "profile"), profiler.marked)
    _module("cupyx.profiler", marks, benchmark=profiler.benchmark)
    sys.meta_path.append(_Refusing())


class _Refusing:
    """Python asks this last, for a module of CuPy's, or for a name that one of them lacks."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name.partition(".")[0] in ("cupy", "cupyx"):
            raise ModuleNotFoundError(lacks(name))


def _install_cuda() -> None:
    ordering = _taken_from(streams, *"Event ExternalStream Stream".split())
    ordering |= _taken_from(streams, "get_current_stream", "get_elapsed_time")
    allocating = _taken_from(memory, *"MemoryPointer MemoryPool UnownedMemory alloc".split())
    allocating |= _taken_from(memory, "malloc_managed")
    devices = _taken_from(streams, "Device", "get_device_id")
    _module(
        "cupy.cuda",
        ordering | allocating | devices,
        **_taken_from(memory, "PinnedMemoryPool", "alloc_pinned_memory", "set_allocator"),
        set_pinned_memory_allocator=memory.set_allocator,
        is_available=lambda: True,
    )
    _module("cupy.cuda.stream", ordering)
    _module("cupy.cuda.memory", allocating, OutOfMemoryError=MemoryError)
    _module("cupy.cuda.device", devices)
    _module("cupy.cuda.compiler", _taken_from(kernels, "CompileException"))
    _module("cupy.cuda.driver", _taken_from(streams, "CUDADriverError"))
    _module(
        "cupy.cuda.nvtx", dict.fromkeys(("RangePush", "RangePop", "Mark"), lambda *_, **__: None)
    )
    _module(
        "cupy.cuda.runtime",
        {name: partial(_runtime_call, name) for name in _RUNTIME_CALLS},
        **{f"memcpy{name}": number for number, name in enumerate(_DIRECTIONS)},
        CUDARuntimeError=streams.CUDARuntimeError,
        is_hip=False,
        getDeviceProperties=_device_properties,
    )


def _runtime_call(name: str, *arguments: int) -> Any:
    result = call(f"cuda{name[0].upper()}{name[1:]}", *arguments)
    return (tuple(result) or None) if isinstance(result, list) else result


def _device_properties(device: int) -> dict[str, Any]:
    properties = device_properties(call("cudaGetDeviceProperties", device))
    fields = {name: getattr(properties, name) for name in dir(properties) if name[0] != "_"}
    plain = {name: each for name, each in fields.items() if isinstance(each, int | bytes | list)}
    return {name: tuple(each) if isinstance(each, list) else each for name, each in plain.items()}


def _functions_in(package: str) -> dict[str, Any]:
    split = {name.rpartition("."): function for name, function in FUNCTIONS.items()}
    return {name: function for (own, _, name), function in split.items() if own == package}


def _module(name: str, contents: dict[str, Any], **more: Any) -> None:
    def refuse(attribute: str) -> None:
        raise AttributeError(lacks(f"{name}.{attribute}"))

    module = sys.modules[name] = module_from_spec(ModuleSpec(name, None, is_package=True))
    vars(module).update(contents, **more, __getattr__=refuse)
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, module)


def _taken_from(module: ModuleType, *names: str) -> dict[str, Any]:
    return {name: getattr(module, name) for name in names}


def _array_module(*args: Any) -> ModuleType:
    return sys.modules["cupy"] if any(isinstance(each, ndarray) for each in args) else np


def _on_host(assertion: Callable[..., Any]) -> Callable[..., Any]:
    def check(first: Any, second: Any, *args: Any, **kwargs: Any) -> Any:
        return assertion(functions.asnumpy(first), functions.asnumpy(second), *args, **kwargs)

    return check
