"""A program's device code: its modules, and the kernels in them."""

import math
from collections.abc import Container, Hashable
from dataclasses import dataclass, field
from functools import cached_property

from labkit.compiler.signatures import signature_of
from labkit.core.launch import Entry
from labkit.core.options import Options
from labkit.core.variables import Variables
from labkit.device.memory import Allocation
from labkit.foreign.runtime.errors import Lacking
from labkit.hardware.occupancy import threads_by_registers
from labkit.hardware.targets import MAX_THREADS, PORTABLE_CLUSTER, Target, align_up
from labkit.job import Binary, Job
from labkit.ptx import syntax
from labkit.support.mangling import plain_name

DEFAULT_SHARED_BYTES = 48 * 1024  # that a block can have without asking
# The numbers of a kernel's attributes, which are the same for the runtime and the driver.
MOST_THREADS, DYNAMIC_BYTES, CARVEOUT, CLUSTER_WIDTH = 0, 8, 9, 11
LARGE_CLUSTERS, CLUSTER_POLICY = 14, 15
_LONGEST_NAME = 80
_NO_PTX = (
    "PTX of this code for the emulated card. The code was built for another card, or was not "
    "built from source by labkit"
)


@dataclass(eq=False)
class Module:
    built: Binary | None  # None for code that has no PTX for the card
    device: int | None = None  # if it was loaded for only one, as by cuModuleLoad
    variables_given: set[Allocation] = field(default_factory=set)  # whose addresses the host has

    @property
    def binary(self) -> Binary:
        if not self.built:
            raise Lacking(_NO_PTX)
        return self.built

    def binary_with(self, symbol: str) -> Binary:
        """With -rdc, one module also holds the code of object files and libraries."""
        if symbol not in self.binary.syntax.scope.symbols:
            raise Lacking(_NO_PTX)
        return self.binary

    @cached_property
    def kernels(self) -> dict[str, "Function"]:
        return {symbol: Function(self, symbol) for symbol in self.binary.syntax.kernels}


@dataclass(eq=False)
class Function:
    """A kernel. Each device has its own copy of the attributes that a program can set."""

    module: Module
    symbol: str
    by_device: dict[int, list[int]] = field(default_factory=dict)
    # The shapes of launch that have passed their checks, each as a job with no arguments.
    checked: dict[Hashable, tuple[Options, Job]] = field(default_factory=dict)

    @cached_property
    def entry(self) -> Entry:
        binary = self.module.binary_with(self.symbol)
        return Entry(binary, self.symbol, Variables(binary))

    @cached_property
    def name(self) -> str:
        binary = self.module.binary
        given = (name for name, symbol in binary.symbols.items() if symbol == self.symbol)
        name = next(given, None) or signature_of(binary, self.symbol).name
        return plain_name(self.symbol) if len(name) > _LONGEST_NAME else name

    @property
    def code(self) -> syntax.Function:
        return self.entry.binary.syntax.kernels[self.symbol]

    @cached_property
    def parameters(self) -> list[range]:
        """The bytes of each, when all are packed together."""
        spans: list[range] = []
        for each in self.code.parameters:
            start = align_up(spans[-1].stop if spans else 0, each.align)
            spans.append(range(start, start + each.size))
        return spans

    def attributes(self, device: int) -> list[int]:
        """By number."""
        if device not in self.by_device:
            self.by_device[device] = self._first_attributes()
        return self.by_device[device]

    def _first_attributes(self) -> list[int]:
        code, binary, resources = self.code, self.entry.binary, self.entry.resources
        bound = code.dimensions("maxntid") or code.dimensions("reqntid") or (MAX_THREADS,)
        return [
            min(math.prod(bound), threads_by_registers(resources.registers)),
            resources.shared_bytes,
            sum(each.size for each in binary.syntax.variables if each.space == "const"),
            resources.stack_bytes,
            resources.registers,
            binary.ptx_target.capability,
            Target.parse(binary.arch).capability,
            False,  # whether it was compiled with -dlcm=ca
            DEFAULT_SHARED_BYTES - resources.shared_bytes,
            -1,  # no carveout is preferred
            ".explicitcluster" in code.attributes,
            *(code.dimensions("reqnctapercluster") or (0, 0, 0)),
            False,  # whether it may have a cluster that is not portable
            0,  # the default policy for placing clusters
        ]

    def calls_any(self, names: Container[str]) -> bool:
        """Directly or through other functions."""
        functions, reached = self.entry.binary.syntax.functions, [self.symbol]
        for caller in (functions[each] for each in reached if each in functions):
            calls = (each for each in caller.instructions if each.name.startswith("call"))
            reached += {each for call in calls for each in call.operands} - set(reached)
        return any(each in names for each in reached)

    def largest_cluster(self, device: int, target: Target) -> int:
        most = target.max_cluster
        return most if self.attributes(device)[LARGE_CLUSTERS] else min(most, PORTABLE_CLUSTER)
