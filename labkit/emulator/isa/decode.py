"""Turn one instruction into a function of the machine and the threads that stand at it.

An instruction family registers a builder with `@instruction`. The builder takes the modifiers that
it understands from the `Decoder`; any that it leaves make the instruction unsupported, as does a
`NotImplementedError`. Any other exception is a bug in the builder.
"""

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from labkit.emulator.isa.formulas import Formula, Stretch, stretch_of
from labkit.emulator.isa.operands import Action, Operand, Operands, Reader
from labkit.emulator.isa.operands import Execute as Execute
from labkit.emulator.state.literals import DTYPES
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.program import Program
from labkit.emulator.state.threads import Threads
from labkit.ptx.dataflow import Flow
from labkit.results.findings import Obstacle

TypedOperand = tuple[Operand, str]
Moves = Sequence[tuple[int, Threads]]  # where each thread goes
Passes = np.ndarray | None  # which threads may go on; None is all of them
_NO_FLOW = Flow()
LEFT_OUT = {
    **dict.fromkeys(("tex", "tld4", "txq", "istypep"), "textures"),
    **dict.fromkeys(("suld", "sust", "sured", "suq"), "surfaces"),
    "multimem": "multicast memory that spans several GPUs",
}


@dataclass(frozen=True)
class Stall:
    reason: str
    missing: Sequence[int] = ()  # the threads of the block that a collective lacks
    on_other_blocks: bool = False  # whether a block that has not started could end it
    held_up: bool = False  # whether the missing threads may only wait for something else first
    obstacle: Obstacle = Obstacle.COLLECTIVE


class Wait:
    """An instruction that can hold threads back. They try it again in the next round."""

    pc: int
    joins_warps = False  # with a seed, their order is drawn again afterwards
    twin_name = ""  # if it can meet threads at another instruction of this name

    def attempt(self, machine: Machine, threads: Threads) -> Passes:
        raise NotImplementedError

    def attempt_with_twins(
        self, machine: Machine, parties: Sequence[tuple["Wait", Threads]]
    ) -> Sequence[Passes]:
        return [self.attempt(machine, threads) for _, threads in parties]

    def explain(self, machine: Machine, threads: Threads) -> Stall:
        """What these threads of one block are waiting for."""
        raise NotImplementedError


@dataclass(slots=True)
class Step:
    """One of three: threads `execute` it and go on, it makes them `jump`, or they may `wait`."""

    execute: Execute | None = None
    jump: Callable[[Machine, Threads], Moves] | None = None
    wait: Wait | None = None
    guard: Reader | None = None
    flow: Flow = _NO_FLOW
    gap: str = ""  # what the emulator lacks, if to execute it only says so
    formula: Formula | None = None  # if that is all that it does, in every thread that comes
    bind: Callable[[Machine, Threads], Action] | None = None  # a quicker way for a lone thread
    destination: int = -1  # of a jump that always has the same one
    stretch: Stretch | None = None  # it and the formulas that follow it, all at once


Built = Execute | Step | Wait
Builder = TypeVar("Builder", bound="Callable[[Decoder], Built]")
BUILDERS: dict[str, list[tuple[Collection[str], Callable[["Decoder"], Built]]]] = {}


def instruction(*names: str, types: Collection[str] = ()) -> Callable[[Builder], Builder]:
    """Register a builder. Of those that share a name, one whose `types` occur goes first."""

    def register(builder: Builder) -> Builder:
        for name in names:
            BUILDERS.setdefault(name, []).append((types, builder))
            BUILDERS[name].sort(key=lambda each: not each[0])
        return builder

    return register


class Decoder(Operands):
    def __init__(self, program: Program, pc: int, name: str) -> None:
        super().__init__(program, pc)
        self.name = name
        self.modifiers = self.instruction.name.split(".")[name.count(".") + 1 :]
        self.formula: Formula | None = None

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

    def _expect_operands(self, count: int) -> None:
        if len(self.operands) != count:
            raise NotImplementedError(f"the form with {len(self.operands)} operands")

    def elementwise(self, function: Callable[..., Any], result: str, *sources: str) -> Execute:
        """`d = function(a, b, ...)` for each thread, with operands of these types."""
        return self._with_operands_in_order(function, result, sources, takes_scalars=False)

    def arithmetic(self, function: Callable[..., Any], result: str, *sources: str) -> Execute:
        """As `elementwise`, for a function that also takes NumPy's scalars, which are quicker."""
        return self._with_operands_in_order(function, result, sources, takes_scalars=True)

    def _with_operands_in_order(
        self, function: Callable[..., Any], result: str, types: Sequence[str], takes_scalars: bool
    ) -> Execute:
        self._expect_operands(1 + len(types))
        sources = list(enumerate(types, 1))
        return self.computes(function, [(0, result)], sources, takes_scalars=takes_scalars)

    def computes(
        self,
        function: Callable[..., Any],
        results: Sequence[TypedOperand],
        sources: Sequence[TypedOperand],
        *,
        variant: Hashable = None,
        takes_scalars: bool = False,
        peek: bool = False,
    ) -> Execute:
        """`results = function(*sources)` for each thread.

        If `function` depends on more than the instruction's name and its constant operands, the
        `variant` must say on what. Instructions that agree in all three may share one function.
        """
        writers = [self.target(*each) for each in results]
        readers = [self.source(*each, peek) for each in sources]

        def execute(machine: Machine, threads: Threads) -> None:
            computed = function(*[read(machine, threads) for read in readers])
            columns = computed if len(writers) > 1 else [computed]
            for write, values in zip(writers, columns, strict=True):
                write(machine, threads, values)

        views = [view for each in results if (view := self.plain_register(*each))]
        plain = [source for each in sources if (source := self.plain_source(*each)) is not None]
        if len(views) < len(results) or len(plain) < len(sources):
            return execute
        numbers = [each[:1].tobytes() if isinstance(each, np.ndarray) else b"" for each in plain]
        kind = self.instruction.name, variant, len(results), *numbers
        self.formula = Formula(function, views, plain, kind, takes_scalars, execute)
        return self.formula.execute


@lru_cache(4096)
def name_of(full_name: str) -> str:
    """The longest start of an instruction that has a builder."""
    starts = (full_name.rsplit(".", dropped)[0] for dropped in range(full_name.count(".")))
    return next((start for start in starts if start in BUILDERS), full_name.partition(".")[0])


class Code(dict[int, Step]):
    """A program's instructions by position, each decoded when a thread first reaches it."""

    def __init__(self, program: Program) -> None:
        self.program = program

    def __missing__(self, pc: int) -> Step:
        """Threads that come to a formula will run those after it too, so they are decoded now."""
        program, formulas = self.program, list[Formula]()
        self[pc] = _decode(program, pc)
        while formula := self[pc + len(formulas)].formula:
            formulas.append(formula)
            following = pc + len(formulas)
            if following in self or program.starts_basic_block(following):
                break
            self[following] = _decode(program, following)
        self[pc].stretch = stretch_of(formulas, program.register_layout)
        return self[pc]


def _decode(program: Program, pc: int) -> Step:
    full_name = program.instructions[pc].name
    parts, name = full_name.split("."), name_of(full_name)
    decoder = Decoder(program, pc, name)
    try:
        if left_out := LEFT_OUT.get(parts[0]):
            raise NotImplementedError(left_out)
        builders = [b for types, b in BUILDERS.get(name, ()) if not types or set(types) & {*parts}]
        if not builders:
            raise NotImplementedError(f"this form of {name}" if name in BUILDERS else full_name)
        built = builders[0](decoder)
        if decoder.modifiers:
            raise NotImplementedError(f"the modifier .{decoder.modifiers[0]}")
    except NotImplementedError as gap:
        where = "" if str(gap) == full_name else f", in {full_name}"
        message = f"the emulator does not support {gap}{where}"
        built = Step(lambda m, threads: m.report.fail("unsupported", message, threads), gap=message)
    if isinstance(built, Wait):
        built = Step(wait=built)
    step = built if isinstance(built, Step) else Step(built)
    step.flow = program.flow_at(pc)
    if decoder.instruction.guard:
        step.guard = decoder.source(decoder.instruction.guard, "pred")
        if decoder.instruction.lacks_other and name == "ld":
            step.guard = _announcing_mask(step.guard)
    elif decoder.formula and decoder.formula.execute is step.execute:  # the builder added nothing
        step.formula = decoder.formula
    return step


def _announcing_mask(read_guard: Reader) -> Reader:
    def read(machine: Machine, threads: Threads) -> np.ndarray:
        enabled = read_guard(machine, threads)
        if not enabled.all():
            machine.listeners.load_masked_off(threads.where(~enabled))
        return enabled

    return read
