"""The functions in the compiled half of `torch.cuda`, on which its Python half runs."""

import uuid
from dataclasses import asdict
from functools import partial
from types import SimpleNamespace
from typing import Any, NoReturn

import torch
import torch.cuda.nccl
from cuda.bindings import runtime

from labkit.foreign.python.emulation import Emulation
from labkit.foreign.python.pytorch import exchanges
from labkit.foreign.python.pytorch.storages import Storages, Usage
from labkit.foreign.python.pytorch.streams import Streams
from labkit.foreign.runtime.card import Card

_CUDA_VERSION = "13.0"
_ATTRIBUTES = {
    "major": "ComputeCapabilityMajor",
    "minor": "ComputeCapabilityMinor",
    "multi_processor_count": "MultiProcessorCount",
    "is_integrated": "Integrated",
    "is_multi_gpu_board": "IsMultiGpuBoard",
    "max_threads_per_block": "MaxThreadsPerBlock",
    "max_threads_per_multi_processor": "MaxThreadsPerMultiProcessor",
    "regs_per_multiprocessor": "MaxRegistersPerMultiprocessor",
    "warp_size": "WarpSize",
    "L2_cache_size": "L2CacheSize",
    "clock_rate": "ClockRate",
    "memory_clock_rate": "MemoryClockRate",
    "memory_bus_width": "GlobalMemoryBusWidth",
    "shared_memory_per_block": "MaxSharedMemoryPerBlock",
    "shared_memory_per_block_optin": "MaxSharedMemoryPerBlockOptin",
    "shared_memory_per_multiprocessor": "MaxSharedMemoryPerMultiprocessor",
    "pci_bus_id": "PciBusId",
    "pci_device_id": "PciDeviceId",
    "pci_domain_id": "PciDomainId",
}
# They tune or observe a real card's allocator and libraries, and change no result.
_WITHOUT_EFFECT = """_cuda_init _cuda_emptyCache _host_emptyCache _cuda_ipc_collect _cuda_sleep
    _cuda_setMemoryFraction _cuda_clearCublasWorkspaces _accelerator_emptyCache
    _accelerator_emptyHostCache _set_cached_tensors_enabled""".split()


def install(storages: Storages) -> None:
    streams, emulation = storages.streams, storages.emulation
    card, count = emulation.context.card, len(emulation.machine.devices)
    vars(torch._C).update(dict.fromkeys(_WITHOUT_EFFECT, _nothing))
    vars(torch._C).update(_device_functions(streams) | _memory_functions(storages))
    vars(torch._C).update(exchanges.FUNCTIONS, __getattr__=_lacking)
    torch._C._has_cuda, torch._C._has_cudnn = True, False
    torch.backends.cudnn.is_acceptable = lambda tensor: False  # without a warning each time
    torch._C._nvtx = SimpleNamespace(
        **dict.fromkeys("rangePushA rangePop rangeStartA rangeEnd markA".split(), _nothing)
    )
    torch.version.cuda = _CUDA_VERSION

    # These modules took what they needed from the compiled half as they were imported.
    cuda = torch.cuda
    cuda.nvtx._nvtx = torch._C._nvtx
    cuda._exchange_device = torch._C._cuda_exchangeDevice
    cuda._maybe_exchange_device = torch._C._cuda_maybeExchangeDevice
    cuda._get_device_properties = [_properties(card, n) for n in range(count)].__getitem__
    cuda.nccl.is_available = lambda tensors: False
    cuda._device_count_nvml = lambda: count
    cuda._cached_device_count, cuda._cudart = None, _runtime(storages)
    cuda.default_generators = tuple(map(torch.ops.labkit.default_generator, range(count)))
    cuda._lazy_init()
    _profile_only_the_host(emulation)


def _lacking(name: str) -> NoReturn:
    if name.startswith("_cuda"):
        raise AttributeError(f"labkit's emulated device lacks torch._C.{name}")
    raise AttributeError(f"module 'torch._C' has no attribute {name!r}")


def _profile_only_the_host(emulation: Emulation) -> None:
    usual = torch.autograd.profiler.profile.__init__

    def initialise(*arguments: Any, **options: Any) -> None:
        emulation.observer.note("PyTorch's profiler shows only the host's times, and not a GPU's")
        options.pop("use_cuda", None)
        usual(*arguments, **options | {"use_device": None, "use_cpu": True})

    torch.autograd.profiler.profile.__init__ = initialise


def _nothing(*_: Any, **__: Any) -> int:
    return 0


def _properties(card: Card, device: int) -> SimpleNamespace:
    values = {
        name: card.attributes[getattr(runtime.cudaDeviceAttr, f"cudaDevAttr{attribute}")]
        for name, attribute in _ATTRIBUTES.items()
    }
    names = {"name": card.name, "gcnArchName": card.name, "uuid": uuid.UUID(int=device)}
    return _Properties(**names, total_memory=card.memory_bytes, **values)


class _Properties(SimpleNamespace):
    """Libraries use it as a key for their caches."""

    __hash__ = object.__hash__  # type: ignore[assignment]


def _device_functions(streams: Streams) -> dict[str, Any]:
    emulation, cuda_type = streams.emulation, int(torch._C._autograd.DeviceType.CUDA)

    def exchange_device(device: int) -> int:
        if device < 0:
            return -1
        previous = streams.device()
        streams.set_device(device)
        return previous

    def described(handle: int, device: int) -> tuple[int, int, int]:
        return handle, streams.device() if device < 0 else device, cuda_type

    def current_handle(device: int) -> int:
        return streams.current_handle(streams.device() if device < 0 else device)

    return {
        "_cuda_getDeviceCount": lambda: len(emulation.machine.devices),
        "_cuda_getDevice": streams.device,
        "_cuda_setDevice": streams.set_device,
        "_cuda_exchangeDevice": exchange_device,
        "_cuda_maybeExchangeDevice": partial(exchange_device),  # torch.compile tells the two apart
        "_cuda_canDeviceAccessPeer": lambda device, peer: device != peer,
        "_cuda_hasPrimaryContext": lambda device: True,
        "_cuda_getArchFlags": lambda: f"sm_{emulation.target.capability}",
        "_cuda_getCompiledVersion": lambda: streams.call("cudaRuntimeGetVersion"),
        "_cuda_synchronize": lambda: streams.synchronize_device(streams.device()),
        "_cuda_getCurrentRawStream": current_handle,
        "_cuda_getCurrentStream": lambda device: described(current_handle(device), device),
        "_cuda_getDefaultStream": lambda device: described(0, device),
        "_cuda_getStreamFromExternal": described,
        "_cuda_setStream": lambda **which: torch._C._accelerator_setStream(torch.Stream(**which)),
        "_cuda_get_sync_debug_mode": lambda: streams.sync_debug_mode,
        "_cuda_set_sync_debug_mode": lambda mode: setattr(streams, "sync_debug_mode", mode),
    }


def _memory_functions(storages: Storages) -> dict[str, Any]:
    def usages(device: int) -> tuple[Usage, Usage]:
        return storages.blocks_used[device], storages.bytes_used[device]

    def statistics(device: int) -> dict[str, Any]:
        """Nothing is cached, so what is reserved is what is allocated. There is one pool."""
        nothing = asdict(Usage())
        blocks, size, none = (
            {"all": asdict(each), "large_pool": asdict(each), "small_pool": nothing}
            for each in (*usages(device), Usage())
        )
        return {
            **{f"{kind}_bytes": size for kind in ("allocated", "reserved", "active", "requested")},
            **dict.fromkeys(("allocation", "segment", "active"), blocks),
            **dict.fromkeys(("inactive_split", "inactive_split_bytes"), none),
            **dict.fromkeys(("oversize_allocations", "oversize_segments"), nothing),
            **dict.fromkeys(("num_alloc_retries", "num_ooms"), 0),
        }

    def reset_peaks(device: int) -> None:
        for each in usages(device):
            each.peak = each.current

    def reset_totals(device: int) -> None:
        for each in usages(device):
            each.allocated = each.freed = 0

    return {
        "_cuda_memoryStats": statistics,
        "_cuda_resetPeakMemoryStats": reset_peaks,
        "_cuda_resetAccumulatedMemoryStats": reset_totals,
        "_cuda_cudaCachingAllocator_is_enabled": lambda: True,
        "_cuda_getAllocatorBackend": lambda: "native",
        "_accelerator_isAllocatorInitialized": lambda: True,
        "_accelerator_getDeviceStats": statistics,
        "_accelerator_resetPeakStats": reset_peaks,
        "_accelerator_resetAccumulatedStats": reset_totals,
        "_accelerator_getMemoryInfo": _runtime(storages).cudaMemGetInfo,
    }


def _runtime(storages: Storages) -> SimpleNamespace:
    """What `torch.cuda.cudart()` returns."""
    total, call = storages.emulation.context.card.memory_bytes, storages.streams.call
    return SimpleNamespace(
        cudaError=SimpleNamespace(success=0),
        cudaMemGetInfo=lambda device: (storages.free_bytes(device), total),
        cudaHostRegister=lambda *arguments: call("cudaHostRegister", *arguments) or 0,
        cudaHostUnregister=lambda address: call("cudaHostUnregister", address) or 0,
        cudaProfilerStart=_nothing,
        cudaProfilerStop=_nothing,
    )
