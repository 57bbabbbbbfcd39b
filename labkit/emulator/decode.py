"""Turn one instruction into a function of the threads that stand at it.

An instruction family registers a builder with `@instruction`. The builder takes the modifiers that
it understands from the `Decoder`; any that it leaves make the instruction unsupported.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from labkit.emulator.literals import DTYPES
from labkit.emulator.operands import Operands, Reader
from labkit.emulator.threads import Threads

if TYPE_CHECKING:
    from labkit.emulator.program import Program

Execute = Callable[[Threads], None]
Moves = Sequence[tuple[int, Threads]]  # where each thread goes; to stay is to wait


@dataclass
class Step:
    """Either `execute`, after which all threads go on, or `route`, which says where they go."""

    execute: Execute | None = None
    route: Callable[[Threads], Moves] | None = None
    guard: Reader | None = None
    # For an instruction that can make threads wait: what a stuck thread is waiting for.
    explain: Callable[[Threads], Stall] | None = None
    joins_warps: bool = False  # with a seed, their order is drawn again afterwards
    meeting: Any = None  # see isa/warp.py


@dataclass(frozen=True)
class Stall:
    reason: str
    missing: Sequence[int] = ()  # the threads of the block that a collective lacks
    on_other_blocks: bool = False  # whether a block that has not started could end it
    held_up: bool = False  # whether the missing threads only wait for something else first


Builder = TypeVar("Builder", bound="Callable[[Decoder], Execute | Step]")
BUILDERS: dict[str, list[tuple[Collection[str], Callable[[Decoder], Execute | Step]]]] = {}


def instruction(*names: str, types: Collection[str] = ()) -> Callable[[Builder], Builder]:
    """Register a builder. `types` tells apart those that share a name, such as `add`."""

    def register(builder: Builder) -> Builder:
        for name in names:
            BUILDERS.setdefault(name, []).append((types, builder))
        return builder

    return register


class Decoder(Operands):
    def __init__(self, program: Program, pc: int, name: str) -> None:
        super().__init__(program, pc)
        self.name = name
        self.modifiers = self.instruction.name.split(".")[name.count(".") + 1 :]

    def choice(self, *names: str, default: str = "") -> str:
        """Take the first of the instruction's modifiers that is among `names`."""
        for modifier in self.modifiers:
            if modifier in names:
                self.modifiers.remove(modifier)
                return modifier
        return default

    def flag(self, *names: str) -> bool:
        return bool(self.choice(*names))

    def ignore(self, *names: str) -> None:
        """Take modifiers that change neither a value nor the order of events."""
        self.modifiers = [modifier for modifier in self.modifiers if modifier not in names]

    def refuse(self, *names: str) -> None:
        """Name these as unsupported at once, where they also change the operands."""
        if modifier := self.choice(*names):
            raise NotImplementedError(f"the modifier .{modifier}")

    def one_of(self, *names: str) -> str:
        chosen = self.choice(*names)
        if not chosen:
            raise NotImplementedError(f"any form but .{' or .'.join(names)}")
        return chosen

    def type(self) -> str:
        chosen = self.choice(*DTYPES)
        if not chosen:
            raise NotImplementedError(f"the type .{self.instruction.name.rpartition('.')[2]}")
        return chosen

    def elementwise(
        self, function: Callable[..., np.ndarray], result: str, *sources: str
    ) -> Execute:
        """`d = function(a, b, ...)` for each thread, with operands of these types."""
        if len(self.operands) != 1 + len(sources):
            raise NotImplementedError(f"the form with {len(self.operands)} operands")
        write = self.target(0, result)
        readers = [self.source(1 + n, ptx_type) for n, ptx_type in enumerate(sources)]
        return lambda threads: write(threads, function(*[read(threads) for read in readers]))


def name_of(full_name: str) -> str:
    """The longest start of an instruction that has a builder."""
    starts = (full_name.rsplit(".", dropped)[0] for dropped in range(full_name.count(".")))
    return next((start for start in starts if start in BUILDERS), full_name.partition(".")[0])


def decode(program: Program, pc: int) -> Step:
    full_name = program.instructions[pc].name
    parts = full_name.split(".")
    name = name_of(full_name)
    decoder = Decoder(program, pc, name)
    try:
        builders = [b for types, b in BUILDERS.get(name, ()) if not types or set(types) & {*parts}]
        if not builders:
            raise NotImplementedError(f"this form of {name}" if name in BUILDERS else full_name)
        built = builders[0](decoder)
        if decoder.modifiers:
            raise NotImplementedError(f"the modifier .{decoder.modifiers[0]}")
    except NotImplementedError as gap:
        where = "" if str(gap) == full_name else f", in {full_name}"
        message = f"the emulator does not support {gap}{where}"
        built = Step(lambda threads: threads.machine.report.fail("unsupported", message, threads))
    except (
        AssertionError,
        LookupError,
        TypeError,
        ValueError,
    ):  # ptxas took it, so the gap is ours
        message = f"the emulator does not support these operands of {full_name}"
        built = Step(lambda threads: threads.machine.report.fail("unsupported", message, threads))
    step = built if isinstance(built, Step) else Step(built)
    if decoder.instruction.guard:
        step.guard = decoder.source(decoder.instruction.guard, "pred")
    return step
