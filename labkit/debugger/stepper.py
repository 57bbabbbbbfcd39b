"""A stopped launch: where its warps are, and what its registers and memories hold."""

import math
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from labkit import emulator
from labkit.debugger.arrays import Array, arrays_in, checked_dtype
from labkit.debugger.motion import Motion, linear, position_name
from labkit.debugger.variables import Values, variables_in
from labkit.emulator import TMEM, Look, MBarrierState
from labkit.hardware.targets import WARP
from labkit.hardware.tmem import COLUMNS, LANES
from labkit.ptx.dataflow import flow_of
from labkit.ptx.syntax import Instruction
from labkit.results import Finding, Site
from labkit.results.findings import linear_index

VIEWS = "variables", "registers", "mbarriers", "in flight"
_LARGEST_COMPARED = 2**22  # bytes of an array


@dataclass(frozen=True)
class Write:
    step: int  # `go_to(step - 1)` stands just before it
    site: Site

    def __str__(self) -> str:
        return str(self.site)


@dataclass(frozen=True)
class Before:
    """What the block held before the latest move, to tell what that changed."""

    variables: dict[int, Values] = field(default_factory=dict)  # by thread, of the chosen warp
    memories: dict[str, np.ndarray] = field(default_factory=dict)
    mbarriers: list[MBarrierState] = field(default_factory=list)


class Stepper(Motion):
    """docs/debugging.md describes it. Each move returns the stepper."""

    before = Before()
    showing = "variables"

    def show(self, view: str) -> Self:
        """Choose the view that its widget opens with."""
        arrays = arrays_in(Look(self._walk)) if self.is_resident else {}
        by_memory = {each.memory: name for name, each in reversed(arrays.items())}
        if view not in (views := (*VIEWS, *arrays)):
            if view not in by_memory:
                raise ValueError(f"there is no {view!r} to show. There are: {', '.join(views)}")
            view = by_memory[view]
        self.showing = view
        return self

    def select(self, warp: int | None = None, block: Any = None) -> Self:
        was = self.block
        super().select(warp, block)
        self.before = self.before if self.block == was else Before()
        return self

    def _begin_move(self) -> None:
        super()._begin_move()
        self.before = Before()
        if self.is_resident:
            look, threads = Look(self._walk), self.warp_threads * self.has_names
            memories = look.memories().items()
            self.before = Before(
                dict(zip(threads, self.variables_of(threads), strict=True)),
                {name: data.copy() for name, data in memories if data.size <= _LARGEST_COMPARED},
                look.mbarriers(),
            )

    def _focus(self, step: int, block: int, thread: int) -> None:
        super()._focus(step, block, thread)
        self.before = Before()  # after such a jump, all would be marked

    def __repr__(self) -> str:
        return "\n".join(filter(None, (self.headline, self.message, str(self.finding or ""))))

    @property
    def headline(self) -> str:
        who, site = f"warp {self.warp} of block {self.block_name}", self.site
        if self.finished:
            return f"{self._job.name} has finished"
        if not site:
            fate = "has exited" if self._walk.has_exited(self.warp) else "has not started"
            return f"{self._job.name}: {who} {fate}"
        return f"{self._job.name}: {who} is at line {site.line}: {site.source}"

    @property
    def site(self) -> Site | None:
        return place.site if (place := self.place) else None

    @property
    def line(self) -> int | None:
        return site.line if (site := self.site) else None

    @property
    def active(self) -> tuple[int, ...]:
        return place.threads if (place := self.place) else ()

    @property
    def callers(self) -> list[Site]:
        """The calls that the active threads are in, from the innermost out to the kernel's."""
        if not (place := self.place):
            return []
        frames = filter(self._is_own, Look(self._walk).frames(place.threads[0], place.pc))
        return [self._walk.site(each.thread, each.pc) for each in frames][1:]

    @property
    def warp_threads(self) -> list[int]:
        return list(range(math.prod(self._job.block))[self.warp * WARP :][:WARP])

    @property
    def thread_of_finding(self) -> int | None:
        """The thread that makes the mistake, if it is in the chosen warp."""
        if not (self.finding and self.finding.sites):
            return None
        site = self.finding.sites[0]
        thread = linear_index(site.thread, self._job.block)
        is_chosen = linear_index(site.block, self._job.blocks) == self.block
        return thread if is_chosen and thread // WARP == self.warp else None

    def thread_name(self, thread: int) -> str:
        """Its number, or in a block of several dimensions its (x, y, z)."""
        return position_name(thread, self._job.block)

    @property
    def ran_latest_line(self) -> list[int]:
        moments = self._on_last_line(self.warp)
        return [n for n in self.warp_threads if any(each.threads >> n & 1 for each in moments)]

    @property
    def instruction(self) -> str:
        """The PTX that the active threads execute next."""
        return _text(self._lines.instructions[place.pc]) if (place := self.place) else ""

    @property
    def findings(self) -> list[Finding]:
        """So far."""
        return self._walk.findings

    @property
    def stdout(self) -> str:
        return self._walk.stdout

    def source(self, file: str) -> str:
        return self._binary.text(file)

    def variables(self, thread: Any = None) -> Values:
        """By name. Where there are no names, the registers that its warp's latest line wrote."""
        if thread is None:
            thread = self.thread_of_finding
        if thread is None:
            thread = (*self.active, self.warp * WARP)[0]
        return self.variables_of([linear("thread", thread, self._job.block)])[0]

    def variables_of(self, threads: list[int]) -> list[Values]:
        """As `variables`, for several threads of the block."""
        look = Look(self._walk)
        if not (info := self._binary.debug_info if self.has_names else None):
            return [self._as_variables(thread) for thread in threads]
        pcs = {thread: each.pc for each in look.places() for thread in each.threads}
        found = []
        for thread in threads:
            if thread in pcs:
                innermost = next(filter(self._is_own, look.frames(thread, pcs[thread])), None)
                found.append(variables_in(info, look, innermost, self._lines.files))
            else:
                found.append(Values(f"gone, since thread {thread} has exited"))
        return found

    @property
    def why_no_names(self) -> str:
        if self._job.language in ("triton", "gluon"):
            return "Triton spreads a variable over the registers of many threads"
        if self._walk.is_too_large_for_debug_build:
            return "a kernel from a large template library is too slow with no optimisation"
        if self._walk.could_take_debug_build:
            return "this is the optimised code, where a variable has no register of its own"
        if self._binary.compile_for_debugging:
            return "this kernel cannot be built and emulated with its optimisation turned off"
        return "the compiler left no names in this kernel's PTX"

    def pointed_to(self, address: int) -> str | None:
        """The element at an address, such as `out[3]`, if it lies in one of the arrays."""
        return Look(self._walk).pointed_to(address)

    def _is_own(self, frame: emulator.Frame) -> bool:
        """A function of CUDA's counts as the line that called it, but has none of its variables."""
        return self._lines.of[frame.pc] is not None and not frame.function.is_library_copy

    def _as_variables(self, thread: int) -> Values:
        registers = self.registers(warp=thread // WARP)
        values = Values(
            f"not known by name, because {self.why_no_names}. Step past the line that computes "
            "it, and registers() has the values that this line wrote"
        )
        values |= {name: row[thread] for name, row in registers.items()}
        return values

    def registers(self, dtype: Any = None, warp: int | None = None) -> dict[str, np.ndarray]:
        """Those that the warp's latest line wrote, with a value for each of the block's threads.

        `dtype` is how to read the ones of its size.
        """
        look, wanted = Look(self._walk), [] if dtype is None else [checked_dtype(dtype)]
        found = {}
        for moment in self._on_last_line(self.warp if warp is None else warp):
            instruction = self._lines.instructions[moment.pc]
            for register in flow_of(instruction).writes:
                bits = look.register(register)
                fitting = [each for each in wanted if each.itemsize == bits.itemsize]
                found[register.name] = bits.view((*fitting, _natural(instruction, bits))[0])
        return found

    @property
    def arrays(self) -> list[str]:
        """The names that `memory` takes: shared arrays, arguments, variables and "tmem"."""
        return list(arrays_in(Look(self._walk))) if self.is_resident else []

    def array(self, name: str, dtype: Any = None) -> Array:
        """An argument also answers to its position, as in "args[0]"."""
        arrays = arrays_in(Look(self._walk))
        by_memory = {each.memory: each for each in reversed(arrays.values())}
        if not (array := (by_memory | arrays).get(name)):
            raise ValueError(f"there is no array {name!r}. There are: {', '.join(arrays)}")
        return array.read_as(dtype)

    def memory(self, name: str, dtype: Any = None) -> np.ndarray:
        """A copy of an array, in its own shape. TMEM is indexed [lane, column]."""
        array = self.array(name, dtype)
        return array.by_element(self._bytes(array)).copy().view(array.dtype)[..., 0]

    def changed(self, name: str, dtype: Any = None) -> np.ndarray:
        """Which of those elements the latest move changed."""
        array = self.array(name, dtype)
        data = self._bytes(array)
        differs = data != self.before.memories.get(array.memory, data)
        return np.asarray(array.by_element(differs).any(axis=-1))

    def is_blank(self, name: str, dtype: Any = None) -> np.ndarray:
        """Which of those have never been written. An array from Python has no such elements."""
        array = self.array(name, dtype)
        blank = np.broadcast_to(Look(self._walk).unwritten(array.memory), self._bytes(array).shape)
        return np.asarray(array.by_element(blank).all(axis=-1))

    def who_wrote(self, name: str, index: Any, dtype: Any = None) -> Write | None:
        """The latest store to an element of `memory(name, dtype)`, or to a TMEM (lane, column).

        `index` is a tuple with a number for each dimension, or one number that counts through all.
        """
        array = self.array(name, dtype)
        if name == TMEM:
            if not (isinstance(index, tuple) and len(index) == 2):
                raise ValueError(f"a TMEM cell is (lane, column), not {index!r}")
            place = range(
                linear("lane", index[0], (LANES, 1, 1)), linear("column", index[1], (COLUMNS, 1, 1))
            )
        else:
            start = array.start + _flat_index(index, array.shape) * array.dtype.itemsize
            place = range(start, start + array.dtype.itemsize)
        found = Look(self._walk).last_write(array.memory, place)
        return Write(*found) if found else None

    def mbarriers(self) -> list[MBarrierState]:
        return Look(self._walk).mbarriers()

    def in_flight(self) -> list[Site]:
        """The asynchronous operations that no thread has waited for. Each note says which kind."""
        return Look(self._walk).in_flight()

    def _bytes(self, array: Array) -> np.ndarray:
        return Look(self._walk).memories()[array.memory]


def _flat_index(index: Any, shape: tuple[int, ...]) -> int:
    if not isinstance(index, tuple):
        return linear("element", index, (math.prod(shape), 1, 1))
    if len(index) != len(shape):
        raise ValueError(f"the index {index} does not fit an array of shape {shape}")
    checked = [linear("index", n, (size, 1, 1)) for n, size in zip(index, shape, strict=True)]
    return int(np.ravel_multi_index(checked, shape))


def _natural(instruction: Instruction, bits: np.ndarray) -> np.dtype:
    """The first type of the register's size that the instruction names."""
    for name in instruction.name.split("."):
        if name[1:] == str(8 * bits.itemsize) and name[0] in "fs":
            return np.dtype(f"{'f' if name[0] == 'f' else 'i'}{bits.itemsize}")
    return bits.dtype


def _text(instruction: Instruction) -> str:
    guard = f"@{instruction.guard} " * bool(instruction.guard)
    return f"{guard}{instruction.name} {', '.join(instruction.operands)}".strip()
