"""The card that the emulator presents: a recorded H100, changed where another card differs."""

import ctypes
import json
from functools import cached_property
from pathlib import Path

from cuda.bindings import runtime

from labkit.hardware.occupancy import reserved_shared_bytes, slots
from labkit.hardware.targets import WARP, Target

STACK_LIMIT, HEAP_LIMIT = 0, 2  # the numbers of two of its limits
_PROPERTIES_BYTES, _NAME_BYTES = 1008, 256
# GiB of memory and MiB of L2 cache, from NVIDIA's data sheets.
_MEMORY = {
    "T4": (16, 4),
    "A100": (80, 40),
    "RTX 3090": (24, 6),
    "RTX 4090": (24, 72),
    "B200": (180, 126),
    "RTX 5090": (32, 96),
}


class Card:
    def __init__(self, target: Target) -> None:
        recorded = json.loads(Path(__file__).with_name("card.json").read_text())
        self.target, (self.model, self.multiprocessors) = target, target.typical_card
        self._attributes, self._properties = recorded["attributes"], recorded["properties"]
        self.limits = {int(getattr(runtime.cudaLimit, k)): n for k, n in recorded["limits"].items()}
        for attribute, field, value in self._differences():
            self._attributes[attribute] = self._properties[field] = value
        if self.model in _MEMORY:
            memory, cache = _MEMORY[self.model]
            self._properties["totalGlobalMem"] = memory * 2**30
            self._attributes["L2CacheSize"] = self._properties["l2CacheSize"] = cache * 2**20
        self.name = f"NVIDIA {self.model} (emulated)"
        self.memory_bytes: int = self._properties["totalGlobalMem"]
        self.cache_bytes: int = self._properties["l2CacheSize"]

    def _differences(self) -> list[tuple[str, str, int]]:
        target, reserved = self.target, reserved_shared_bytes(self.target)
        (warps, blocks), shared = slots(target), target.max_shared_bytes
        return [
            ("ComputeCapabilityMajor", "major", target.capability // 10),
            ("ComputeCapabilityMinor", "minor", target.capability % 10),
            ("MultiProcessorCount", "multiProcessorCount", self.multiprocessors),
            ("MaxThreadsPerMultiProcessor", "maxThreadsPerMultiProcessor", warps * WARP),
            ("MaxBlocksPerMultiprocessor", "maxBlocksPerMultiProcessor", blocks),
            ("MaxSharedMemoryPerBlockOptin", "sharedMemPerBlockOptin", shared),
            ("MaxSharedMemoryPerMultiprocessor", "sharedMemPerMultiprocessor", shared + reserved),
            ("ReservedSharedMemoryPerBlock", "reservedSharedMemPerBlock", reserved),
            ("ClusterLaunch", "clusterLaunch", int(target.max_cluster > 1)),
        ]

    def attribute(self, name: str) -> int:
        """By CUDA's name for it, less the `cudaDevAttr`."""
        return int(self._attributes[name])

    @cached_property
    def attributes(self) -> dict[int, int]:
        """By number. Those that were not recorded are 0."""
        return {
            each.value: self._attributes.get(each.name.removeprefix("cudaDevAttr"), 0)
            for each in runtime.cudaDeviceAttr
        }

    def uuid(self, device: int) -> bytes:
        return f"labkit card {device:4}".encode()

    def properties(self, device: int) -> bytes:
        """A cudaDeviceProp."""
        filled = runtime.cudaDeviceProp()
        filled.pciBusID = device
        ctypes.memmove(filled.uuid.getPtr(), self.uuid(device), len(self.uuid(device)))
        filled.name = self.name.encode().ljust(_NAME_BYTES, b"\0")
        for field, value in self._properties.items():
            setattr(filled, field, value)
        return ctypes.string_at(filled.getPtr(), _PROPERTIES_BYTES)
