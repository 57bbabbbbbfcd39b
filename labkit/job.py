"""What the core hands to either back end: compiled code, memory and parameters."""

import re
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from labkit.hardware.targets import Target
from labkit.hardware.tensor_maps import TensorLayout
from labkit.ptx.library_calls import place_library_calls
from labkit.ptx.parser import parse
from labkit.ptx.syntax import Instruction, Location, PtxModule
from labkit.results.findings import Dim3, Finding, Site
from labkit.results.ignoring import Rule
from labkit.results.languages import Language

if TYPE_CHECKING:  # pyelftools is slow to import
    from labkit.ptx.debug_info import DebugInfo

ALLOCATION_ALIGNMENT = 256  # what cudaMalloc gives
PTX_FILE = "module.ptx"  # what sites name where the PTX has no source lines


@dataclass(eq=False)
class Binary:
    """One compiled program. Its `__device__` variables live as long as it does."""

    arch: str
    ptx: str
    cubin: bytes
    log: str
    sources: dict[str, str] = field(default_factory=dict)  # the user's files, the main one first
    symbols: dict[str, str] = field(default_factory=dict)  # C++ expression -> name in the PTX
    warnings: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)  # host functions, types and headers, by name
    templates: list[str] = field(default_factory=list)  # kernels that need their <arguments>
    # By kernel whose body the compiler removed: the file and line to blame, and why.
    removed: dict[str, tuple[str, int, str]] = field(default_factory=dict)
    # The kernels that may use a variable before it has a value, and the code in which that shows.
    may_use_unset: list[str] = field(default_factory=list)
    unoptimised_ptx: str = ""
    identity: str = field(default_factory=lambda: uuid.uuid4().hex)
    # Compiles the same source with -G, or returns None if it cannot. It is called at most once.
    compile_for_debugging: Callable[[], "Binary | None"] | None = None
    variable_types: dict[str, np.dtype] = field(default_factory=dict)  # by symbol, from numba
    language: Language = "cuda"
    declared: Sequence[tuple[str, np.dtype | None]] = ()  # as a job has it, for a lone kernel

    def to_entry(self) -> dict[str, Any]:
        """For the cache. A binary that is read from there has an identity of its own."""
        return {name: getattr(self, name) for name in self._stored_fields()}

    @classmethod
    def from_entry(cls, entry: dict[str, Any]) -> "Binary":
        return cls(**{name: entry[name] for name in cls._stored_fields()})

    @classmethod
    def _stored_fields(cls) -> list[str]:
        left_out = ("identity", "compile_for_debugging", "variable_types", "language", "declared")
        return [each.name for each in fields(cls) if each.name not in left_out]

    @cached_property
    def syntax(self) -> PtxModule:
        module = parse(self.ptx)
        if module.has_debug_info:
            place_library_calls(module, self.sources, lambda f: self._dwarf.inlined_calls(f))
        return module

    @cached_property
    def fuses(self) -> bool:
        """Whether ptxas fuses products with sums. It leaves its options in a note in the cubin."""
        options = next((text for text in self.cubin.split(b"\0") if b"-arch sm_" in text), b"")
        if re.search(rb"-fmad false|-O 0|-Ofc max", options):
            return False
        return not self.syntax.has_debug_info

    @cached_property
    def frame_bytes(self) -> tuple[tuple[str, int], ...]:
        """What ptxas gave each function that needs room on the stack."""
        found = re.findall(r"properties for (\S+)\s+(?:ptxas\s+\.\s+)?(\d+) bytes stack", self.log)
        return tuple((name, int(size)) for name, size in found if int(size))

    @cached_property
    def debug_build(self) -> "Binary | None":
        """The same source with debug information, which has the names and types of variables."""
        if self.compile_for_debugging:
            return self.compile_for_debugging()
        return self if self.syntax.has_debug_info else None

    @property
    def debug_info(self) -> "DebugInfo | None":
        """That of `debug_build`, whose registers and positions it refers to."""
        return self.debug_build._dwarf if self.debug_build else None

    @cached_property
    def _dwarf(self) -> "DebugInfo":
        from labkit.ptx.debug_info import DebugInfo

        return DebugInfo(self.ptx)

    def type_of_variable(self, symbol: str) -> np.dtype | None:
        """With its shape, for a variable in shared, global or constant memory."""
        if symbol in self.variable_types or not self.debug_info:
            return self.variable_types.get(symbol)
        return self.debug_info.type_of(symbol)

    @cached_property
    def ptx_target(self) -> Target:
        """What the source was compiled for, which can be older than `arch`."""
        return Target.parse(re.findall(r"^\s*\.target\s+(\w+)", self.ptx, re.MULTILINE)[0])

    @cached_property
    def unoptimised(self) -> "Binary | None":
        ptx = self.unoptimised_ptx
        if not ptx:
            return None
        binary = Binary(self.arch, ptx, b"", "", self.sources)
        binary.compile_for_debugging = self.compile_for_debugging
        return binary

    def locate(self, instruction: Instruction) -> tuple[Location, ...]:
        """Where a user would look for an instruction, then the calls that it was inlined at.

        Lines inside headers are passed over for the line of the main file that led to them.
        """
        for wanted in (list(self.sources)[:1], self.sources):
            for depth, (file, _) in enumerate(instruction.locations):
                if file in wanted:
                    return instruction.locations[depth:]
        return instruction.locations or ((PTX_FILE, instruction.ptx_line),)

    def source_line(self, file: str, line: int) -> str:
        """The compiler places an `asm` statement at its last line, so the rest is added."""
        lines, first = _lines_of(self.text(file)), line - 1
        while 0 < first < len(lines) and lines[first].lstrip().startswith((":", '"')):
            first -= 1
        return " ".join(each.strip() for each in lines[max(first, 0) : line])

    def excerpt(self, file: str, line: int) -> tuple[tuple[int, str], ...]:
        return excerpt_of(self.text(file), line)

    def text(self, file: str) -> str:
        return self.ptx if file == PTX_FILE else self.sources.get(file, "")


def excerpt_of(text: str, line: int) -> tuple[tuple[int, str], ...]:
    """That line and its neighbours, numbered."""
    first = max(line - 3, 0)
    return tuple(enumerate(_lines_of(text)[first : line + 1], first + 1)) if text else ()


@lru_cache(16)
def _lines_of(text: str) -> list[str]:
    return text.split("\n")


@dataclass(frozen=True)
class Part:
    """An array that shares its buffer with others."""

    name: str
    span: range  # of the buffer's bytes
    writable: bool


@dataclass(frozen=True)
class Pointer:
    buffer: int  # an index into `Job.buffers`
    offset: int
    part: Part | None = None


@dataclass(frozen=True)
class MapOf:
    """A tensor map, which each back end encodes once it knows the address."""

    array: Pointer
    layout: TensorLayout


Value = bytes | Pointer | MapOf | tuple[bytes | Pointer | MapOf, ...]  # the last is a struct


@dataclass
class Buffer:
    """A stretch of the caller's memory. Arrays that overlap share one."""

    name: str
    size: int
    skew: int  # how far past an allocation boundary it begins
    writable: bool = True
    host: np.ndarray | None = None  # its bytes, in place; None for device memory
    device_address: int = 0
    owner: np.ndarray | None = None  # the array whose life `host` shares, if not itself
    table: Sequence[Value] = ()  # what `host` is to hold: pointers, or a tensor map
    uploads: dict[bytes, Any] = field(default_factory=dict)  # keeps a table alive on the GPU
    dtype: np.dtype | None = None  # of its arrays, if they agree
    shape: tuple[int, ...] = ()  # of its one array, if that lies in C order. Otherwise it is flat


def in_blocks(grid: Dim3, unit: Dim3 | None) -> Dim3:
    x, y, z = unit or (1, 1, 1)
    return grid[0] * x, grid[1] * y, grid[2] * z


@dataclass(frozen=True)
class Checking:
    """What the reader asks of the emulator's checks."""

    keep_going: bool = False
    ignore: tuple[Rule, ...] = ()
    schedules: int = 1

    @property
    def needs_emulator(self) -> bool:
        return self.keep_going or self.schedules > 1

    def ignores(self, finding: Finding) -> bool:
        return any(rule.covers(finding) for rule in self.ignore)


@dataclass
class Job:
    name: str  # as the user wrote it
    entry: str  # as the PTX has it
    grid: Dim3
    block: Dim3
    shared_mem: int
    timeout: float
    buffers: list[Buffer]
    parameters: list[Value]
    adjustable_registers: int = 0  # a thread's at launch, or 0 if ptxas ignored setmaxnreg
    cluster: Dim3 | None = None  # from the launch or from the kernel's directive
    cooperative: bool = False
    overlap: bool = False  # on a GPU, it may start before the stream's last launch has ended
    grid_counts_clusters: bool = False
    checking: Checking = Checking()
    outlasts_races: bool = False  # as on a GPU, only a fault ends it, even without `keep_going`
    is_sampled: bool = False  # only some of its blocks run, for the profiler
    language: Language = "cuda"  # for the advice
    stack_limit: int | None = None  # the bytes that a thread has for recursive calls, if known
    frame_bytes: tuple[tuple[str, int], ...] = ()  # by function, as on a GPU
    launched_at: Callable[[], tuple[Site, ...]] = tuple  # the host's line, in a whole program
    # Each parameter's name and the type that it points to, where debug information cannot say.
    declared: Sequence[tuple[str, np.dtype | None]] = ()

    @property
    def blocks(self) -> Dim3:
        return in_blocks(self.grid, self.cluster if self.grid_counts_clusters else None)

    def link(
        self, addresses: Sequence[int], encode: Callable[[TensorLayout, int], bytes]
    ) -> list[bytes]:
        """Given where each buffer was placed, fill the tables and return the parameters."""

        def resolve(value: Value) -> bytes:
            if isinstance(value, MapOf):
                return encode(value.layout, addresses[value.array.buffer] + value.array.offset)
            if isinstance(value, Pointer):
                return (addresses[value.buffer] + value.offset).to_bytes(8, "little")
            return b"".join(map(resolve, value)) if isinstance(value, tuple) else value

        for buffer in self.buffers:
            if buffer.table and buffer.host is not None:
                buffer.host[:] = np.frombuffer(b"".join(map(resolve, buffer.table)), np.uint8)
        return list(map(resolve, self.parameters))
