"""The driver that labkit gives to Triton, whose own code then compiles, caches and launches."""

import math
import os
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any
from unittest import mock
from weakref import WeakValueDictionary

import triton
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia import compiler as nvidia
from triton.backends.nvidia.driver import CudaDriver
from triton.runtime.cache import get_cache_manager

from labkit.compiler import cache
from labkit.compiler.assembler import NEWEST_PTX
from labkit.core.launch import Entry
from labkit.core.variables import Variables
from labkit.foreign.frontends import prepared, triton_arguments, triton_tuning
from labkit.foreign.frontends.triton_launches import Backend, TritonLaunch
from labkit.foreign.frontends.triton_loads import mark_loads_without_other
from labkit.foreign.runtime.card import Card
from labkit.hardware.occupancy import REGISTERS, threads_by_registers
from labkit.hardware.targets import MAX_THREADS, WARP, Target

_LONGEST_FILE_NAME = 150  # to which Triton cuts a kernel's name in its cache
_usual_source_hash, _usual_ptx_version = triton.compiler.ASTSource.hash, nvidia.ptx_get_version


class Driver(CudaDriver):
    def __init__(self, backend: Backend) -> None:
        self.backend, self.utils, self.launcher_cls = backend, _Utils(backend), _launcher_for

    def get_current_device(self) -> Any:
        return self.backend.device()

    def set_current_device(self, device: int) -> None:
        self.get_device_interface().set_device(device)

    def get_current_stream(self, device: Any = None) -> Any:
        return self.backend.stream(self.backend.device() if device is None else device)

    def get_device_capability(self, device: Any = None) -> tuple[int, int]:
        return divmod(self.backend.target.capability, 10)

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("cuda", self.backend.target.capability, WARP)

    def get_benchmarker(self) -> Any:
        """Only an autotuner that replaces Triton's own asks for it."""
        return triton_tuning.tie

    def activate(self) -> ExitStack:
        """To close the result puts Triton back as it was."""
        undo = ExitStack()
        if "TRITON_CACHE_DIR" not in os.environ:  # CI then has only one cache to keep
            os.environ["TRITON_CACHE_DIR"] = str(cache.directory() / "triton")
            undo.callback(os.environ.pop, "TRITON_CACHE_DIR", None)
        for patch in (
            mock.patch.multiple(triton.runtime.driver, _active=self, _default=self),
            mock.patch.object(triton.runtime.Autotuner, "run", triton_tuning.run),
            mock.patch.object(triton.compiler.ASTSource, "hash", _source_hash),
            mock.patch.object(nvidia, "ptx_get_version", _ptx_version),
        ):
            undo.enter_context(patch)
        return undo


def _source_hash(source: Any) -> str:
    """Triton would take the same text in another file for the same, with that file's lines."""
    return f"{_usual_source_hash(source)}-labkit-{source.fn.fn.__code__.co_filename}"


def _ptx_version(cuda_version: str) -> int:
    """The newest that both Triton's assembler and labkit's can read."""
    major, minor = NEWEST_PTX
    return min(_usual_ptx_version(cuda_version), 10 * major + minor)


class _Launcher:
    """Of one compiled kernel. Triton's own is C code that calls NVIDIA's driver."""

    def __init__(self, source: Any, metadata: Any) -> None:
        self._source, self._metadata = source, metadata
        files = get_cache_manager(metadata.hash).get_group(
            f"{source.name[:_LONGEST_FILE_NAME]}.json"
        )
        self._files = {Path(name).suffix: Path(path) for name, path in (files or {}).items()}
        if ".ptx" not in self._files:
            raise RuntimeError(
                f"Triton's cache has no PTX for {metadata.name}. Unset TRITON_STORE_BINARY_ONLY"
            )
        self.cubin = self._files[".cubin"].read_bytes()

    @cached_property
    def entry(self) -> Entry:
        capability, jitted = self._metadata.target.arch, getattr(self._source, "fn", None)
        target = Target(capability, "a" if capability >= 90 else "")  # as Triton always has it
        main = jitted.fn.__code__.co_filename if jitted else str(self._source.path)
        ptx, library = self._files[".ptx"].read_text(), f"{Path(triton.__file__).parent}/"
        binary = prepared.assembled(ptx, str(target), main, library)
        mark_loads_without_other(binary, self._ir)
        binary.language = "gluon" if jitted and jitted.is_gluon() else "triton"
        return Entry(binary, self._metadata.name, Variables(binary))

    @cached_property
    def _ir(self) -> str:
        """From before loops are pipelined, which adds masks of the compiler's own."""
        file = self._files.get(".ttir") or self._files.get(".ttgir")
        return file.read_text() if file else ""

    def __call__(
        self,
        x: int,
        y: int,
        z: int,
        stream: Any,
        function: object,
        packed_metadata: object,
        launch_metadata: object,
        enter_hook: Any,
        exit_hook: Any,
        *args: Any,
    ) -> None:
        backend, about = triton.runtime.driver.active.backend, self._metadata
        grid = (x * about.num_ctas, y, z)
        options = {
            "cluster": about.num_ctas if about.num_ctas > 1 else None,
            "cooperative": bool(about.launch_cooperative_grid),
            "overlap": bool(about.launch_pdl),
        }
        launch = TritonLaunch(
            f"{about.name} [{backend.configuration}]" if backend.configuration else about.name,
            self.entry,
            grid,
            WARP * about.num_warps,
            about.shared,
            options,
            stream,
            triton_arguments.parameters(self._source.signature, about, args, math.prod(grid)),
            casts_to_pointers="tt.int_to_ptr" in self._ir,
        )
        if enter_hook is not None:
            enter_hook(launch_metadata)
        backend.launch(launch)
        if exit_hook is not None:
            exit_hook(launch_metadata)


_by_hash: WeakValueDictionary[str, _Launcher] = WeakValueDictionary()
_by_cubin: WeakValueDictionary[bytes, _Launcher] = WeakValueDictionary()


def _launcher_for(source: Any, metadata: Any) -> _Launcher:
    launcher = _by_hash.get(metadata.hash) or _Launcher(source, metadata)
    _by_hash[metadata.hash] = _by_cubin[launcher.cubin] = launcher
    return launcher


class _Utils:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def load_binary(self, name: str, cubin: bytes, shared: int, device: Any) -> tuple[Any, ...]:
        """The module, the function, its registers, its spills and its most threads.

        The module is None, or Triton would later ask whichever driver it then had to unload it.
        """
        resources = _by_cubin[cubin].entry.resources
        most_threads = min(threads_by_registers(resources.registers), MAX_THREADS)
        return None, 1, resources.registers, resources.stack_bytes // 4, most_threads

    def get_device_properties(self, device: Any) -> dict[str, int]:
        return self._properties

    @cached_property
    def _properties(self) -> dict[str, int]:
        card = Card(self._backend.target)
        return {
            "max_shared_mem": card.target.max_shared_bytes,
            "max_num_regs": REGISTERS,
            "multiprocessor_count": card.multiprocessors,
            "warpSize": WARP,
            "sm_clock_rate": card.attribute("ClockRate"),
            "mem_clock_rate": card.attribute("MemoryClockRate"),
            "mem_bus_width": card.attribute("GlobalMemoryBusWidth"),
        }

    def set_printf_fifo_size(self, size: int) -> None:
        """The emulator has no such buffer to fill."""
