"""What the source calls a launch's arrays and variables, and which types it gives them.

The answers come from the compiler's debug information. The first question may compile the source
again with -G, so ask only when there is something to show.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from labkit.emulator.state.program import Program
from labkit.emulator.state.region import Region
from labkit.job import Binary, Job, Part, Pointer
from labkit.ptx.dataflow import Dataflow
from labkit.ptx.syntax import Function, Location
from labkit.results.arrays import SourceArray
from labkit.support.mangling import variable_name

_UNSET_WARNING = 'variable "{}" is used before its value is set'
_DEEPEST_INLINING = 12


class SourceNames:
    """Each method returns None, or nothing, where the compiler does not say."""

    def __init__(self, binary: Binary, program: Program, job: Job) -> None:
        self._binary, self._program, self._job = binary, program, job

    @cached_property
    def is_quick(self) -> bool:
        """Deep inlining means a template library such as CUTLASS, which is slow to compile."""
        code = (each for f in self._binary.syntax.functions.values() for each in f.instructions)
        return all(len(each.locations) <= _DEEPEST_INLINING for each in code)

    def shared_array(self, name: str) -> SourceArray | None:
        """`name` is a key of `Program.shared_arrays`."""
        span = self._program.shared_arrays(self._job.shared_mem)[name]
        offsets = self._program.shared_offsets
        variable = next(each for each in offsets if offsets[each] == span.start)
        dtype = self._binary.type_of_variable(variable.name)
        return None if dtype is None else SourceArray.declared(name, dtype, len(span))

    def global_array(self, region: Region) -> SourceArray | None:
        """An argument, an allocation of a whole program, or a variable of the module.

        What a parameter points to has that parameter's name.
        """
        if region.name in self._program.statics.regions:
            dtype, name = self._binary.type_of_variable(region.name), variable_name(region.name)
            return None if dtype is None else SourceArray.declared(name, dtype, len(region.data))
        name, pointee = self._parameter_for(region) or (region.name, None)
        buffer = next((each for each in self._job.buffers if each.name == region.name), None)
        if buffer and buffer.dtype is not None:
            return SourceArray(name, buffer.dtype, buffer.shape, self._job.language != "numba")
        if pointee is None:
            return None
        rows = np.dtype((pointee.base, (0, *pointee.shape)))
        return SourceArray.declared(name, rows, len(region.data))

    def indexed_array(
        self, region: Region, byte: int, part: Part | None = None
    ) -> tuple[SourceArray | None, int]:
        """As the kernel indexes it, and the byte of the region at which it starts.

        Its elements are of the parameter's type, which for a `float4*` is not the argument's. Where
        arguments overlap, it is that `part`, or else the one that is nearest to the byte.
        """
        whole = self.global_array(region)
        parts = {
            each.part: number
            for number, each in enumerate(self._job.parameters)
            if isinstance(each, Pointer) and each.part
            if self._job.buffers[each.buffer].name == region.name
        }
        if parts and not part:
            part = min(
                parts, key=lambda each: max(each.span.start - byte, byte + 1 - each.span.stop, 0)
            )
        if part:
            is_declared = part in parts and self._parameters
            name, pointee = self._parameters[parts[part]] if is_declared else (part.name, None)
            name, span = name or part.name, part.span
        elif declared := self._parameter_for(region):
            (name, pointee), span = declared, range(len(region.data))
        elif inner := self._pointer_into(region):
            name, pointee, span = inner
        else:
            return whole, 0
        if pointee is not None and pointee.itemsize:
            rows = np.dtype((pointee.base, (0, *pointee.shape)))
            return SourceArray.declared(name, rows, len(span)), span.start
        if whole and len(span) != whole.size:
            return SourceArray(name, whole.dtype, (len(span) // whole.dtype.itemsize,)), span.start
        return whole and replace(whole, name=name), span.start

    def _pointer_into(self, region: Region) -> tuple[str, np.dtype, range] | None:
        """A whole program's parameter that points into its middle, and the bytes from there on."""
        for value, (name, pointee) in zip(self._job.parameters, self._parameters, strict=False):
            if name and pointee is not None and isinstance(value, bytes):
                offset = int.from_bytes(value, "little") - region.base
                if 0 < offset < len(region.data):
                    return name, pointee, range(offset, len(region.data))
        return None

    def _parameter_for(self, region: Region) -> tuple[str, np.dtype | None] | None:
        """The name of the parameter that points to its start, and the type that it points to."""
        for number, value in enumerate(self._job.parameters):
            if isinstance(value, Pointer):
                buffer = self._job.buffers[value.buffer]
                points_there = buffer.name == region.name and not value.offset
            else:
                points_there = value == region.base.to_bytes(8, "little")
            if points_there and self._parameters and self._parameters[number][0]:
                return self._parameters[number]
        return None

    @cached_property
    def _parameters(self) -> list[tuple[str, np.dtype | None]]:
        if self._job.language != "cuda" or not (info := self._binary.debug_info):
            return list(self._job.declared)  # or else each array has its parameter's name
        declared = info.parameters(self._job.entry)
        is_complete = len(declared) == len(self._job.parameters)
        return [(each.name, each.pointee) for each in declared] if is_complete else []

    def local_array(self, size: int) -> SourceArray | None:
        """The thread's own array of that many bytes, if the source has only one."""
        build, info = self._binary.debug_build, self._binary.debug_info
        if not (build and info):
            return None
        found = set()
        for function in build.syntax.functions.values():
            if function.is_kernel and function.name != self._job.entry:
                continue
            frames = {each.name for each in function.variables if each.space == "local"}
            lines = {each.locations: n for n, each in enumerate(function.instructions)}
            for position in lines.values() if frames else ():
                found |= {
                    SourceArray.declared(each.name, each.dtype, size)
                    for each in info.variables_at(function.name, position)
                    if each.dtype.itemsize == size and frames & {h.symbol for h in each.homes}
                }
        return found.pop() if len(found) == 1 else None

    def unset_variables(self, line: Location) -> list[str]:
        """The variables that this line reads, although some path to it gives them no value."""
        build, info = self._binary.debug_build, self._binary.debug_info
        if not (build and info):
            return []
        names: list[str] = []
        for function in build.syntax.functions.values():
            code = enumerate(function.instructions)
            if not (positions := [n for n, each in code if build.locate(each)[0] == line]):
                continue
            for position, registers in _unset_reads(function, positions).items():
                variables = info.variables_at(function.name, position)
                named = [v.name for v in variables if registers & {h.symbol for h in v.homes}]
                # A variable that is never set has no register, but the compiler warns of it.
                warned = [v.name for v in variables if _UNSET_WARNING.format(v.name) in build.log]
                names += named or warned
        return list(dict.fromkeys(names))


def _unset_reads(function: Function, positions: list[int]) -> dict[int, set[str]]:
    """By position, the registers that are read there and may have no value."""
    dataflow = Dataflow(function.instructions)
    unset = set(dataflow.read_before_set)
    moves = [flow for flow in dataflow.flows if flow.effect == "moves"]
    while copies := {r for flow in moves if unset & {*flow.reads} for r in flow.writes} - unset:
        unset |= copies
    reads = {n: {r.name for r in dataflow.flows[n].inputs if r in unset} for n in positions}
    return {position: registers for position, registers in reads.items() if registers}
