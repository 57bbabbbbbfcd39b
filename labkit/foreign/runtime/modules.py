"""The device code that a program registers as it starts: its kernels and its variables."""

from dataclasses import dataclass, field
from functools import cached_property

from labkit.compiler.signatures import signature_of
from labkit.core.launch import Entry
from labkit.core.variables import Variables
from labkit.foreign.runtime.errors import Lacking
from labkit.hardware.targets import PORTABLE_CLUSTER, Target
from labkit.job import Binary
from labkit.support.mangling import plain_name

DEFAULT_SHARED_BYTES = 48 * 1024  # that a block can have without asking
_LONGEST_NAME = 80


@dataclass(eq=False)
class Module:
    built: Binary | None  # None for code from an object file or a library

    @property
    def binary(self) -> Binary:
        if not self.built:
            raise Lacking("device code that was not built from source")
        return self.built

    def binary_with(self, symbol: str) -> Binary:
        """With -rdc, one module also holds the code of object files and libraries."""
        if symbol not in self.binary.syntax.scope.symbols:
            raise Lacking("device code that was not built from source")
        return self.binary


@dataclass(eq=False)
class Function:
    """A kernel, with what cudaFuncSetAttribute has said of it."""

    module: Module
    symbol: str
    asked_shared_bytes: int | None = None
    carveout: int = -1
    allows_large_clusters: bool = False
    cluster: list[int] = field(default_factory=lambda: [0, 0, 0])

    @cached_property
    def entry(self) -> Entry:
        binary = self.module.binary_with(self.symbol)
        return Entry(binary, self.symbol, Variables(binary))

    @cached_property
    def name(self) -> str:
        name = signature_of(self.module.binary, self.symbol).name
        return plain_name(self.symbol) if len(name) > _LONGEST_NAME else name

    @property
    def most_dynamic_bytes(self) -> int:
        unasked = DEFAULT_SHARED_BYTES - self.entry.resources.shared_bytes
        return unasked if self.asked_shared_bytes is None else self.asked_shared_bytes

    def largest_cluster(self, target: Target) -> int:
        most = target.max_cluster
        return most if self.allows_large_clusters else min(most, PORTABLE_CLUSTER)
