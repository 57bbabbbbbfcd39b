"""The memory of tensors. Each storage is one allocation, of exactly the size that was asked for."""

import ctypes
from collections import defaultdict, deque
from dataclasses import dataclass

import numpy as np
import torch

from labkit.device.caching import Block, CachingAllocator
from labkit.device.memory import LARGEST_FOLLOWED, Allocation
from labkit.device.streams import Stream
from labkit.device.transfers import Copy, Place
from labkit.device.work import Where
from labkit.foreign.python.lines import here
from labkit.foreign.python.naming import assigned_name
from labkit.foreign.python.pytorch.streams import Streams
from labkit.hardware.targets import align_up
from labkit.results import Finding, Site

__tracebackhide__ = True
_REMEDY = "record_stream tells it to wait"
_GRANULE = 512  # PyTorch counts each allocation as a multiple of this


@dataclass
class Usage:
    """One figure of torch.cuda.memory_stats."""

    current: int = 0
    peak: int = 0
    allocated: int = 0
    freed: int = 0

    def add(self, amount: int) -> None:
        self.current += amount
        self.allocated += amount
        self.peak = max(self.peak, self.current)

    def remove(self, amount: int) -> None:
        self.current -= amount
        self.freed += amount


class Storages:
    def __init__(self, streams: Streams, library: ctypes.PyDLL) -> None:
        self.streams, self.library, self.emulation = streams, library, streams.emulation
        self.memory = self.emulation.machine.memory
        self.allocator = CachingAllocator(self.emulation.machine, _REMEDY)
        self.bytes_used: dict[int, Usage] = defaultdict(Usage)  # by device, as is the next
        self.blocks_used: dict[int, Usage] = defaultdict(Usage)
        self.captured: list[Block] | None = None  # made during the present capture of a graph
        self._dropped_pinned: deque[tuple[Allocation, Where]] = deque()

    def allocate(self, size: int, device: int) -> int:
        made = here()("allocates it")
        name = _name("the tensor", made)
        block = self._block(self.streams.current(device), name, size, made)
        if size > LARGEST_FOLLOWED:
            message = (
                f"{name} has over {LARGEST_FOLLOWED >> 20} MiB, so it starts as zeros, and is not "
                "checked for elements that were never written"
            )
            finding = Finding("limit", "warning", message, made, "use smaller sizes")
            self.emulation.observer.report(finding)
        return block.allocation.region.base

    def adopt(self, result: torch.Tensor, stream: Stream, maker: str, where: Where) -> torch.Tensor:
        """A tensor on the device that takes over the bytes of an operator's result."""
        size, address = result.nbytes, 0
        if result.is_conj() or result.is_neg() or result.untyped_storage().nbytes() != size:
            result = result.clone()
        if size:
            data = result.as_strided((result.numel(),), (1,)).view(torch.uint8).numpy()
            made = where("makes it")
            name = _name(f"the result of {maker}", made)
            address = self._block(stream, name, size, made, data).allocation.region.base
        geometry = result.shape, result.stride(), result.dtype
        return torch.ops.labkit.tensor_at.default(address, size, stream.device, *geometry)

    def drop(self, address: int) -> None:
        block = self.allocator.blocks[address]
        self.bytes_used[block.stream.device].remove(align_up(block.allocation.size, _GRANULE))
        self.blocks_used[block.stream.device].remove(1)
        self.allocator.drop(block, here())

    def record_stream(self, device: int, handle: int, address: int) -> None:
        if block := self.allocator.blocks.get(address):
            block.announced.add(self.emulation.stream(handle, device))

    def copy(self, target: int, source: int, size: int) -> None:
        stream = self.streams.current(self.device_of(target))
        task = Copy(self.memory, Place(target), Place(source), (size, 1, 1), here())
        self.emulation.submit(stream, task)

    def resize(self, storage: torch.UntypedStorage, size: int) -> torch.UntypedStorage:
        """It moves to a new allocation, as much of it as fits."""
        if not storage.resizable():
            raise RuntimeError("Trying to resize storage that is not resizable")
        other = torch.empty(size, dtype=torch.uint8, device=storage.device).untyped_storage()
        if kept := min(size, storage.nbytes()):
            self.copy(other.data_ptr(), storage.data_ptr(), kept)
        self.library.labkit_swap_memory(storage._cdata, other._cdata)
        return storage

    def device_of(self, address: int) -> int:
        if not (allocation := self.memory.holding(address)):
            raise RuntimeError(f"the address {address:#x} is not in any device's memory")
        return allocation.device

    def allocate_pinned(self, size: int) -> int:
        made, machine = here()("allocates it"), self.emulation.machine
        with machine.lock:
            # PyTorch keeps pinned memory until the copies that use it are over, so that is no race.
            while self._dropped_pinned and not machine.pending:
                allocation, where = self._dropped_pinned.popleft()
                machine.history.forget_region(allocation.region.base)
                self.memory.free(allocation, where("drops it"))
            name = _name("the pinned tensor", made)
            return self.memory.allocate("pinned", name, size, made=made).region.base

    def drop_pinned(self, address: int) -> None:
        if allocation := self.memory.holding(address):
            self._dropped_pinned.append((allocation, here()))

    def is_pinned(self, address: int) -> bool:
        allocation = self.memory.holding(address)
        return allocation is not None and allocation.placement in ("pinned", "registered")

    def free_bytes(self, device: int) -> int:
        return self.emulation.context.card.memory_bytes - self.memory.bytes_in_use[device]

    def _block(
        self,
        stream: Stream,
        name: str,
        size: int,
        made: tuple[Site, ...],
        data: np.ndarray | None = None,
    ) -> Block:
        if size > (free := self.free_bytes(stream.device)):
            raise _out_of_memory(size, f"GPU {stream.device} has {free / 2**30:.2f} GiB free")
        try:
            block = self.allocator.allocate(stream, name, size, made, data)
        except MemoryError:
            raise _out_of_memory(size, "The card has room, but this machine does not") from None
        self.bytes_used[stream.device].add(align_up(size, _GRANULE))
        self.blocks_used[stream.device].add(1)
        if self.captured is not None and self.emulation.context.capture_of(stream):
            block.holders += 1
            self.captured.append(block)
        return block


def _name(kind: str, made: tuple[Site, ...]) -> str:
    return assigned_name() or (f"{kind} from {made[0].file}:{made[0].line}" if made else kind)


def _out_of_memory(size: int, why: str) -> Exception:
    message = f"CUDA out of memory. Tried to allocate {size / 2**30:.2f} GiB. {why}."
    return torch.OutOfMemoryError(message)
