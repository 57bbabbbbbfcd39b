"""The classes in the compiled half of `torch.cuda`: streams, events, graphs and storages."""

import importlib
import itertools
import weakref
from functools import partial
from typing import Any, ClassVar, NoReturn

import torch

from labkit.device.caching import Block
from labkit.foreign.python.lines import here
from labkit.foreign.python.pytorch.storages import Storages
from labkit.foreign.python.pytorch.streams import HIGHEST_PRIORITY

__tracebackhide__ = True
_CAPTURE_MODES = ("global", "thread_local", "relaxed")  # in the order of CUDA's numbers
_TYPED_TENSORS = "Float Double Half BFloat16 Byte Char Short Int Long Bool".split()
_pools = ((0, number) for number in itertools.count(1))
_storages: Storages


def install(storages: Storages) -> None:
    global _storages
    _storages = storages
    torch._C._CudaStreamBase, torch._C._CudaEventBase, torch._C._CUDAGraph = Stream, Event, Graph
    torch._C._cuda_CUDAAllocator_AllocatorState = object  # which torch.compile only imports
    torch._C._graph_pool_handle = _pools.__next__
    torch._C._cuda_isCurrentStreamCapturing = _is_capturing
    # These modules derived their classes from the usual ones as they were imported.
    for module in (torch.cuda.streams, torch.cuda.graphs):
        for name, value in vars(importlib.reload(module)).items():
            if getattr(value, "__module__", None) == module.__name__ and hasattr(torch.cuda, name):
                setattr(torch.cuda, name, value)
    torch.UntypedStorage.__new__ = staticmethod(_new_storage)
    torch.UntypedStorage.resize_ = _resize_storage
    torch.UntypedStorage._share_cuda_ = _refuse_to_share
    for name in (f"{kind}Tensor" for kind in _TYPED_TENSORS):
        members = {"dtype": getattr(torch, name).dtype}
        setattr(torch.cuda, name, _TypedTensor(f"torch.cuda.{name}", (), members))
    torch._C._set_default_tensor_type = partial(_set_default, torch._C._set_default_tensor_type)


def _is_capturing() -> bool:
    streams = _storages.streams
    return streams.is_capturing(device := streams.device(), streams.current_handle(device))


class Stream(torch.Stream):
    def __new__(cls, priority: int = 0, stream_ptr: int | None = None, **which: int) -> Any:
        if stream_ptr is not None:
            handle, device, kind = torch._C._cuda_getStreamFromExternal(stream_ptr, -1)
            which = {"stream_id": handle, "device_index": device, "device_type": kind}
        if which:
            return super().__new__(cls, **which)
        return super().__new__(cls, device="cuda", priority=priority)

    @property
    def cuda_stream(self) -> int:
        return self.stream_id

    @property
    def priority(self) -> int:
        return _storages.emulation.stream(self.stream_id, self.device_index).priority

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, HIGHEST_PRIORITY


class Event(torch.Event):
    def __new__(cls, external: bool = False, **options: bool) -> Any:
        event = super().__new__(cls, "cuda", **options)
        event._is_timed = options.get("enable_timing", False)
        return event

    @property
    def cuda_event(self) -> int:
        return self.event_id

    def elapsed_time(self, end: "Event") -> float:
        if not (self._is_timed and end._is_timed):
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        if not (self.event_id and end.event_id):
            raise ValueError("Both events must be recorded before calculating elapsed time.")
        return _storages.streams.elapsed_time(self.event_id, end.event_id)


class Graph:
    """The tensors that are made during its capture keep their memory for as long as it lives."""

    _graph = _executable = 0  # CUDA's handles

    def __new__(cls, keep_graph: bool = False) -> Any:
        return super().__new__(cls)

    def __init__(self, keep_graph: bool = False) -> None:
        self._blocks: list[Block] = []
        weakref.finalize(self, _release, self._blocks).atexit = False

    def capture_begin(self, pool: Any = None, capture_error_mode: str = "global") -> None:
        if self._graph:
            raise RuntimeError("This CUDAGraph instance already owns a captured graph.")
        if not (handle := torch._C._cuda_getCurrentRawStream(-1)):
            raise RuntimeError("CUDA graphs must be captured on a non-default stream.")
        mode = _CAPTURE_MODES.index(capture_error_mode)
        _storages.streams.call("cudaStreamBeginCapture", handle, mode)
        self._stream, self._pool, _storages.captured = handle, pool or next(_pools), self._blocks

    def capture_end(self) -> None:
        _storages.captured = None
        self._graph = _storages.streams.call("cudaStreamEndCapture", self._stream)

    capture_end_pre = capture_end  # from PyTorch 2.14, which ends a capture in two steps

    def capture_end_post(self) -> None:
        pass

    @property
    def _has_graph_exec(self) -> bool:
        return bool(self._executable)

    def instantiate(self) -> None:
        self._executable = _storages.streams.call("cudaGraphInstantiate", self.raw_cuda_graph(), 0)

    def replay(self) -> None:
        stream = torch._C._cuda_getCurrentRawStream(-1)
        _storages.streams.call("cudaGraphLaunch", self.raw_cuda_graph_exec(), stream)

    def reset(self) -> None:
        self._graph = self._executable = 0
        _release(self._blocks)

    def pool(self) -> tuple[int, int]:
        return self._pool

    def register_generator_state(self, generator: torch.Generator) -> None:
        """Nothing is needed, since each replay draws from the generator as it runs."""

    def raw_cuda_graph(self) -> int:
        if not self._graph:
            raise RuntimeError("This CUDAGraph has no successful capture.")
        return self._graph

    def raw_cuda_graph_exec(self) -> int:
        if not self._executable:
            self.instantiate()
        return self._executable


def _release(blocks: list[Block]) -> None:
    while blocks:
        _storages.allocator.drop(blocks.pop(), here())


def _new_storage(cls: type, *arguments: Any, **options: Any) -> Any:
    """This and `resize_` look for CUDA's allocator by name, and not in the registry."""
    device = options.get("device")
    if device is None or torch.device(device).type != "cuda":
        return torch._C.StorageBase.__new__(cls, *arguments, **options)
    size_or_bytes = arguments[0] if arguments else 0
    make = torch.empty if isinstance(size_or_bytes, int) else torch.tensor
    with torch._C._DisableTorchDispatch():
        return make(size_or_bytes, dtype=torch.uint8, device=device).untyped_storage()


def _resize_storage(storage: Any, size: int) -> Any:
    if storage.is_cuda:
        return _storages.resize(storage, size)
    return torch._C.StorageBase.resize_(storage, size)


def _refuse_to_share(storage: Any) -> NoReturn:
    raise NotImplementedError(
        "each process has its own emulated devices, so move the tensor to the CPU to send it"
    )


class _TypedTensor(type):
    """The class of torch.cuda.FloatTensor and the like, which the CPU build refuses to call."""

    dtype: torch.dtype
    is_cuda: ClassVar[bool] = True

    def __call__(cls, *arguments: Any, device: Any = "cuda") -> torch.Tensor:
        return torch.empty(0, dtype=cls.dtype, device=device).new(*arguments)

    def __instancecheck__(cls, thing: object) -> bool:
        return isinstance(thing, torch.Tensor) and thing.type() == cls.__name__


def _set_default(usual: Any, kind: type) -> None:
    is_cuda = isinstance(kind, _TypedTensor)
    usual(getattr(torch, kind.__name__.removeprefix("torch.cuda.")) if is_cuda else kind)
    torch.set_default_device("cuda" if is_cuda else None)
