"""What the core hands to either back end: compiled code, memory and parameters."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from labkit.ptx.parser import parse
from labkit.ptx.syntax import Instruction, Location, PtxModule
from labkit.results.findings import Dim3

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
    identity: str = field(default_factory=lambda: uuid.uuid4().hex)

    @cached_property
    def syntax(self) -> PtxModule:
        return parse(self.ptx)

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
        text = self.ptx if file == PTX_FILE else self.sources.get(file, "")
        lines = [each.strip() for each in text.split("\n", line)[:line]]
        first = line - 1
        while 0 < first < len(lines) and lines[first].startswith((":", '"')):
            first -= 1
        return " ".join(lines[first:])


@dataclass(frozen=True)
class Pointer:
    buffer: int  # an index into `Job.buffers`
    offset: int


@dataclass
class Buffer:
    """A stretch of the caller's memory. Arrays that overlap share one."""

    name: str
    size: int
    skew: int  # how far past an allocation boundary it begins
    writable: bool = True
    host: np.ndarray | None = None  # its bytes, in place; None for device memory
    device_address: int = 0
    table: Sequence[Pointer | None] = ()  # for `labkit.pointers`: what `host` is to hold
    uploads: dict[bytes, Any] = field(default_factory=dict)  # keeps a table alive on the GPU


@dataclass
class Job:
    name: str  # as the user wrote it
    entry: str  # as the PTX has it
    grid: Dim3
    block: Dim3
    shared_mem: int
    timeout: float
    buffers: list[Buffer]
    parameters: list[bytes | Pointer]

    def link(self, addresses: Sequence[int]) -> list[bytes]:
        """Given where each buffer was placed, fill the pointer tables and return the parameters."""

        def resolve(pointer: Pointer | None) -> int:
            return addresses[pointer.buffer] + pointer.offset if pointer else 0

        for buffer in self.buffers:
            if buffer.table and buffer.host is not None:
                buffer.host.view(np.uint64)[:] = [resolve(pointer) for pointer in buffer.table]
        return [
            resolve(parameter).to_bytes(8, "little")
            if isinstance(parameter, Pointer)
            else parameter
            for parameter in self.parameters
        ]
