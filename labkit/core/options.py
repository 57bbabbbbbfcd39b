"""The geometry and options of a launch, checked before anything runs."""

import math
import numbers
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from labkit.compiler.assembler import Resources
from labkit.hardware.occupancy import REGISTERS, occupancy, registers_of_warp, threads_by_registers
from labkit.hardware.targets import MAX_BLOCK, MAX_GRID, MAX_THREADS, WARP, Target, align_up
from labkit.job import Checking, in_blocks
from labkit.ptx.syntax import Function
from labkit.results.findings import Dim3, linear_index
from labkit.results.ignoring import Ignore, rules_from

BACKENDS = ("auto", "gpu", "emulator")
DEFAULT_TIMEOUT = 120.0
MOST_SCHEDULES = 10_000

Dimensions = int | tuple[int, ...]
Traced = bool | int | Iterable[Dimensions] | None


def whole_number(name: str, value: Any, least: float = 0, most: float = math.inf) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    if int(value) > most:
        raise ValueError(f"{name} must be at most {most}, not {value}")
    return int(value)


def _switch(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return value


def default_backend() -> str:
    return _backend(os.environ.get("LABKIT_BACKEND") or "auto", "LABKIT_BACKEND")


def checked_backend(name: str | None) -> str:
    return default_backend() if name is None else _backend(name, "backend")


def checked_timeout(seconds: float | None, default: float) -> float:
    seconds = default if seconds is None else seconds
    if not (isinstance(seconds, int | float) and seconds > 0):
        raise ValueError(f"timeout must be a positive number of seconds, not {seconds!r}")
    return seconds


def checked_checking(keep_going: bool, ignore: Ignore, schedules: int) -> Checking:
    schedules = whole_number("schedules", schedules, 1, MOST_SCHEDULES)
    return Checking(_switch("keep_going", keep_going), rules_from(ignore), schedules)


def backend_for(name: str | None, check_or_trace: bool, checking: Checking) -> str:
    if not (check_or_trace or checking.needs_emulator):
        return checked_backend(name)
    if name is not None and _backend(name, "backend") == "gpu":
        options = "check and trace" if check_or_trace else "keep_going and schedules"
        raise ValueError(f"{options} need the emulator, but backend is 'gpu'")
    return "emulator"


def _backend(name: str, origin: str) -> str:
    if name not in BACKENDS:
        raise ValueError(f"{origin} must be 'auto', 'gpu' or 'emulator', not {name!r}")
    return name


@dataclass(frozen=True, kw_only=True)
class Options:
    grid: Dim3
    block: Dim3
    shared_mem: int
    backend: str
    trace: bool | tuple[Dimensions, ...]
    seed: int
    timeout: float
    stream: Any
    cluster: Dim3 | None
    cooperative: bool
    checking: Checking
    overlap: bool
    grid_counts_clusters: bool = False

    @classmethod
    def checked(
        cls,
        grid: Dimensions,
        block: Dimensions,
        shared_mem: int = 0,
        *,
        cluster: Dimensions | None = None,
        cooperative: bool = False,
        overlap: bool = False,
        backend: str | None = None,
        check: bool = False,
        trace: Traced = False,
        seed: int | None = 0,
        timeout: float | None = None,
        stream: Any = None,
        keep_going: bool = False,
        ignore: Ignore = (),
        schedules: int = 1,
    ) -> "Options":
        """From what a user gives to a launch."""
        checking, traced = checked_checking(keep_going, ignore, schedules), _traced(trace)
        return cls(
            grid=_dim3("grid", grid, MAX_GRID),
            block=_dim3("block", block, MAX_BLOCK),
            shared_mem=whole_number("shared_mem", shared_mem),
            cluster=None if cluster is None else _dim3("cluster", cluster, MAX_GRID),
            cooperative=_switch("cooperative", cooperative),
            overlap=_switch("overlap", overlap),
            backend=backend_for(backend, check or traced is not False, checking),
            trace=traced,
            seed=whole_number("seed", seed or 0, -math.inf),
            timeout=checked_timeout(timeout, DEFAULT_TIMEOUT),
            stream=stream,
            checking=checking,
        )

    @property
    def blocks(self) -> Dim3:
        return in_blocks(self.grid, self.cluster if self.grid_counts_clusters else None)

    @property
    def traced_blocks(self) -> frozenset[int] | range | None:
        if isinstance(self.trace, bool):
            return range(math.prod(self.blocks)) if self.trace else None
        return frozenset(_linear_block(block, self.blocks) for block in self.trace)

    def tracing(self, trace: Traced) -> "Options":
        return replace(self, trace=_traced(trace))

    def with_directives(self, function: Function) -> "Options":
        """A kernel can fix its own cluster, or insist on having one."""
        x, y, z = required = function.dimensions("reqnctapercluster") or (0, 0, 0)
        if x and self.cluster not in (None, required):
            raise ValueError(f"this kernel requires a cluster of {required}, not {self.cluster}")
        if not (x or self.cluster) and ".explicitcluster" in function.attributes:
            raise ValueError("this kernel must be launched with cluster=")
        cluster, counts = (x, y, z) if x else self.cluster, ".blocksareclusters"
        return replace(self, cluster=cluster, grid_counts_clusters=counts in function.attributes)

    def check_fit(self, function: Function, resources: Resources, target: Target) -> None:
        """Refuse what the driver would, on both back ends and with the numbers."""
        self.check_block(function)
        self.check_registers(resources)
        if resources.shared_bytes + self.shared_mem > target.max_shared_bytes:
            raise ValueError(
                f"{resources.shared_bytes} static and {self.shared_mem} dynamic bytes of shared "
                f"memory are past the {target.max_shared_bytes} that {target} gives a block"
            )
        if self.cluster:
            self._check_cluster(self.cluster, function, target)

    def check_block(self, function: Function) -> None:
        threads = math.prod(self.block)
        most = math.prod(function.dimensions("maxntid") or (MAX_THREADS,))
        if threads > most:
            raise ValueError(f"a block of {threads} threads is past this kernel's limit of {most}")
        required = function.dimensions("reqntid")
        if required and required != self.block:
            raise ValueError(f"this kernel requires a block of {required}, not {self.block}")

    def check_registers(self, resources: Resources) -> None:
        threads = math.prod(self.block)
        if threads > (most := threads_by_registers(resources.registers)):
            # Each quarter of an SM has its own registers, so warps count in fours.
            warps = align_up(math.ceil(threads / WARP), 4)
            raise ValueError(
                f"{threads} threads of {resources.registers} registers need "
                f"{warps * registers_of_warp(resources.registers)}, but a block has {REGISTERS}, "
                f"which is enough for {most} threads"
            )

    def _check_cluster(self, cluster: Dim3, function: Function, target: Target) -> None:
        if target.max_cluster == 1:
            raise ValueError(f"{target} has no clusters: they need sm_90 or later")
        if any(size % side for size, side in zip(self.blocks, cluster, strict=True)):
            raise ValueError(
                f"a cluster of {cluster} does not divide the grid {self.grid}, which counts blocks"
            )
        (own_limit, *_), size = function.dimensions("maxclusterrank") or (0,), math.prod(cluster)
        for most, whose in ((target.max_cluster, f"{target}'s"), (own_limit, "this kernel's")):
            if 0 < most < size:
                raise ValueError(f"a cluster of {size} blocks is past {whose} limit of {most}")

    def check_residency(self, resources: Resources, target: Target, card: str, sms: int) -> None:
        """All the blocks of a cooperative launch must run at once."""
        shared = resources.shared_bytes + self.shared_mem
        fit = occupancy(
            target, math.prod(self.block), resources.registers, shared, barriers=resources.barriers
        )
        if (blocks := math.prod(self.blocks)) > fit.blocks * sms:
            raise ValueError(
                f"a cooperative launch of {blocks} blocks cannot be resident: the {sms} SMs of "
                f"the {card} hold {fit.blocks * sms}, or {fit.blocks} each, as {fit.limited_by} "
                "allow"
            )


def _traced(trace: Traced) -> bool | tuple[Dimensions, ...]:
    if trace is None or isinstance(trace, bool):
        return bool(trace)
    return tuple(trace) if isinstance(trace, Iterable) else (trace,)


def _dim3(name: str, value: Any, limits: Dim3) -> Dim3:
    sizes = tuple(value) if isinstance(value, tuple | list) else (value,)
    if not 1 <= len(sizes) <= 3:
        raise ValueError(f"{name} has one to three dimensions, not {len(sizes)}")
    x, y, z = (whole_number(f"a {name} size", size, least=1) for size in (*sizes, 1, 1)[:3])
    if x > limits[0] or y > limits[1] or z > limits[2]:
        raise ValueError(f"{name} {(x, y, z)} is past the limit of {limits}")
    return x, y, z


def _linear_block(block: Any, grid: Dim3) -> int:
    sizes = grid if isinstance(block, tuple) else (math.prod(grid), 1, 1)
    index = (*block, 0, 0) if isinstance(block, tuple) else (block, 0, 0)
    x, y, z = (whole_number("a traced block", each) for each in index[:3])
    if x >= sizes[0] or y >= sizes[1] or z >= sizes[2]:
        raise ValueError(f"trace names block {block}, which is outside the grid {grid}")
    return linear_index((x, y, z), sizes)
