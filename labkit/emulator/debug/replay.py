"""A launch, kept with the memory that it found, so that it can be run again on copies of that."""

from dataclasses import replace
from functools import cached_property
from typing import Any

from labkit.emulator.isa.decode import Code
from labkit.emulator.schedule.launch import Launch, Plan
from labkit.emulator.state.device import DeviceMemory, Doubt
from labkit.emulator.state.program import Program
from labkit.emulator.state.region import Region
from labkit.emulator.state.sandbox import Sandbox
from labkit.emulator.state.source_names import SourceNames

MOST_BYTES = 2**26


class Replay:
    """Call `keep` before anything else changes memory, or else drop it."""

    def __init__(self, launch: Launch) -> None:
        self.original, self._snapshot = launch.plan, launch.snapshot
        self.images: dict[int, Region] = {}  # by base
        self.is_whole = False
        # This launch's reads of unwritten memory, which are errors if the host gets the result.
        self.new_doubts = self.doubts_added_to(launch.plan.memory)

    def __reduce__(self) -> tuple[Any, ...]:
        """A run can be pickled, but this belongs to one process, and comes back as None."""
        return type(None), ()

    def doubts_added_to(self, memory: DeviceMemory) -> list[Doubt]:
        return [doubt for key, doubt in memory.doubts.items() if key not in self._snapshot.doubts]

    def keep(self) -> None:
        """Copy the rest of each array that the launch has reached, unless they are too large."""
        snapshot, variables = self._snapshot, self.original.code.program.statics.regions
        regions = snapshot.arrays | {each.base: each for each in variables.values()}
        self.is_whole = sum(len(each.data) for each in regions.values()) <= MOST_BYTES
        if not self.is_whole:
            snapshot.pages.clear()
            return
        snapshot.heap = snapshot.heap.copy()
        for base, region in regions.items():
            pages = snapshot.pages_of(region)
            pages.keep(slice(0, len(region.data)))
            self.images[base] = pages.original

    @cached_property
    def debug_plan(self) -> Plan | None:
        """The same launch of the source's debug build, if the emulator can run all of that."""
        original = self.original
        if not SourceNames(original.binary, original.code.program, original.job).is_quick:
            return None
        binary = original.binary.debug_build
        if binary is original.binary:
            return original
        if not (binary and (kernel := binary.syntax.kernels.get(original.job.entry))):
            return None
        statics = original.memory.load_in_place_of(original.binary, binary)
        code = Code(Program(binary.syntax, kernel, statics, fuses=original.binary.fuses))
        if _gaps(code) - _gaps(original.code):
            return None
        return replace(original, binary=binary, code=code, unoptimised=None)

    def plan(self, seed: int | None = None, debug_build: bool = False) -> Plan:
        """With memory of its own, as the launch found it. A race does not end it."""
        original = self.debug_plan if debug_build else self.original
        memory = Sandbox(self._snapshot, is_eager=True)  # the debugger shows whole arrays
        assert original
        twin = original.unoptimised and replace(original.unoptimised, memory=memory)
        seed = original.seed if seed is None else seed
        job = replace(original.job, outlasts_races=True)
        return replace(original, memory=memory, job=job, seed=seed, unoptimised=twin)


def _gaps(code: Code) -> set[str]:
    return {gap for pc in range(len(code.program.instructions)) if (gap := code[pc].gap)}
