"""The symmetric heap: allocating in it, and launching kernels on its PEs."""

import math
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from labkit.core.buffers import PointerTable, is_array, pointers
from labkit.core.launch import Entry, Kernel, concluded, default_arch, gpu_for
from labkit.core.old_kernels import naming_old_kernels
from labkit.core.options import Dimensions, Options, checked_backend, whole_number
from labkit.hardware.targets import align_up
from labkit.job import ALLOCATION_ALIGNMENT, Job, Pointer, Value
from labkit.results import Run
from labkit.topics.rma.pes import EmulatedPEs, ProcessPEs
from labkit.topics.rma.symmetric import Allocation, Symmetric, checked_shape, dense_strides

MAX_PES = 16  # as in tile.cuh
MAX_BYTES = 2**34
ELEMENT_SIZES = (1, 2, 4, 8, 16)
_BYTE = np.dtype(np.uint8)


@dataclass(frozen=True, eq=False)
class World:
    """The argument for a kernel's `const rma::World*`."""

    heap: "Heap"


class Heap:
    """`size` bytes on each of `pes` PEs, until it is closed or dropped."""

    def __init__(self, pes: int = 2, size: int = 2**26, *, backend: str | None = None) -> None:
        self.pes = whole_number("pes", pes, least=2, most=MAX_PES)
        self.size = whole_number("size", size, least=1, most=MAX_BYTES)
        device = gpu_for(default_arch(), checked_backend(backend))
        self._pes = ProcessPEs(pes, size, device) if device else EmulatedPEs(pes, size)
        self.emulated, self._label = not device, str(self._pes)
        self._allocations: list[Allocation] = []
        self._closed_because = ""
        self._release = weakref.finalize(self, self._pes.close)

    def __repr__(self) -> str:
        return self._label + " (closed)" * self.closed

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._close("it was closed")

    def _close(self, reason: str) -> None:
        self._closed_because = self._closed_because or reason
        self._release()

    @property
    def closed(self) -> bool:
        return bool(self._closed_because)

    @property
    def world(self) -> World:
        return World(self)

    def check(self, array: Symmetric | None = None, *pes: int) -> None:
        if self._closed_because:
            raise RuntimeError(f"the heap is gone, because {self._closed_because}")
        if array is not None and array.allocation not in self._allocations:
            problem = "has been freed" if array.heap is self else "belongs to another heap"
            raise ValueError(f"the array {problem}")
        for pe in pes:
            whole_number(f"a PE of these {self.pes}", pe, most=self.pes - 1)

    @contextmanager
    def using(self, array: Symmetric | None = None, *pes: int) -> Iterator[Any]:
        """The PEs. Processes that fail or are interrupted are in no known state, and are ended."""
        self.check(array, *pes)
        try:
            yield self._pes
        except BaseException as error:
            if not self.emulated:
                cause = str(error).partition("\n")[0] or "it was interrupted"
                self._close(cause)
            raise

    def allocate(self, shape: Any, dtype: Any = np.float32) -> Symmetric:
        """Zeros, at one offset on every PE."""
        shape, dtype = checked_shape(shape), np.dtype(dtype)
        if dtype.hasobject or dtype.itemsize not in ELEMENT_SIZES or not dtype.isnative:
            raise TypeError(f"an element must be 1, 2, 4, 8 or 16 bytes of plain data, not {dtype}")
        size = math.prod(shape) * dtype.itemsize
        allocation = Allocation(self._first_gap(size), size)
        with self.using() as pes:
            pes.clear(allocation.offset, size)
        self._allocations.append(allocation)
        return Symmetric(self, allocation, dtype, shape, dense_strides(shape))

    def _first_gap(self, size: int) -> int:
        self.check()
        offset = 0
        for used in sorted(self._allocations, key=lambda each: each.offset):
            if offset + size <= used.offset:
                break
            offset = max(offset, align_up(used.offset + used.size, ALLOCATION_ALIGNMENT))
        if offset + size > self.size:
            taken = sum(each.size for each in self._allocations)
            raise MemoryError(
                f"{size:,} bytes do not fit in a heap of {self.size:,} with {taken:,} in use"
            )
        return offset

    def free(self, *arrays: Symmetric) -> None:
        """Each array's whole allocation, even if it is a view."""
        for array in arrays:
            self.check(array)
            self._allocations.remove(array.allocation)

    def launch(
        self,
        pe: int,
        kernel: Kernel,
        grid: Dimensions,
        block: Dimensions,
        args: Sequence[Any] = (),
        **options: Any,
    ) -> Run:
        """Run a kernel on one PE, and wait for it. All of its puts have then arrived."""
        return self._launch([pe], kernel, grid, block, args, **options)[0]

    def launch_all(
        self,
        kernel: Kernel,
        grid: Dimensions,
        block: Dimensions,
        args: Sequence[Any] = (),
        **options: Any,
    ) -> list[Run]:
        """Run a kernel on every PE at the same time, so that they can signal each other."""
        if any(isinstance(each, np.ndarray) and each.flags.writeable for each in args):
            raise TypeError("the PEs cannot share a writable NumPy array: use a symmetric one")
        return self._launch(range(self.pes), kernel, grid, block, args, **options)

    def _launch(
        self,
        launchers: Iterable[int],
        kernel: Kernel,
        grid: Dimensions,
        block: Dimensions,
        args: Sequence[Any],
        shared_mem: int = 0,
        check: bool = False,
        trace: Any = False,
        seed: int = 0,
        timeout: float | None = None,
    ) -> list[Run]:
        self.check(None, *launchers)
        options = Options.checked(
            grid,
            block,
            shared_mem,
            backend="auto",
            check=check,
            trace=trace,
            seed=seed,
            timeout=timeout,
        )
        if options.backend == "emulator" and not self.emulated:
            raise ValueError("check and trace need the emulator: use Heap(backend='emulator')")
        launches = {pe: self.job_for(pe, kernel, args, options) for pe in launchers}
        with self.using() as pes:
            runs = pes.run(launches, options)
            named = [
                replace(r, kernel=f"PE {n}'s {r.kernel}")
                for n, r in zip(launches, runs, strict=True)
            ]
            with naming_old_kernels([f for entry, _ in launches.values() for f in entry.files]):
                return concluded(named)

    def job_for(
        self, pe: int, kernel: Kernel, args: Sequence[Any], options: Options
    ) -> tuple[Entry, Job]:
        is_list = isinstance(args, tuple | list)  # the kernel refuses anything else
        arrays = [self._argument(pe, value) for value in args] if is_list else args
        entry, job = kernel.job_for(arrays, options)
        job.parameters[: len(args)] = map(_with_whole_reach, job.parameters, args)
        entry.check_fit(options, None if self.emulated else gpu_for(entry.binary.arch, "gpu"))
        return entry, job

    def _argument(self, pe: int, value: Any) -> Any:
        if isinstance(value, Symmetric):
            self.check(value)
            return self._pes.memory(pe, pe, value.offset, value.reach[1], value.dtype)
        if isinstance(value, World):
            if value.heap is not self:
                raise ValueError("the world belongs to another heap")
            heaps = [self._pes.memory(pe, n, 0, self.size, _BYTE) for n in range(self.pes)]
            last_byte = self._pes.memory(pe, pe, self.size - 1, 1, _BYTE)
            return pointers([heaps[pe], last_byte, *heaps, *[None] * (MAX_PES - self.pes)])
        arrays = value.arrays if isinstance(value, PointerTable) else [value]
        if any(is_array(each) and not isinstance(each, np.ndarray) for each in arrays):
            raise TypeError("a PE cannot reach this process's device arrays: use a symmetric one")
        return value


def _with_whole_reach(parameter: Value, argument: Any) -> Value:
    """A view with a negative stride also has elements before the one that its pointer leads to."""
    if not (isinstance(argument, Symmetric) and isinstance(parameter, Pointer) and parameter.part):
        return parameter
    span, before = parameter.part.span, argument.reach[0] * argument.dtype.itemsize
    return replace(
        parameter, part=replace(parameter.part, span=range(span.start + before, span.stop))
    )
