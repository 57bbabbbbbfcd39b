"""Which registers each instruction reads and writes, and what follows from that."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Literal, NamedTuple

from labkit.ptx.flow import COMPUTING, NAME, opcode, reach, successors
from labkit.ptx.syntax import Instruction, Register

_HAS_NO_RESULT = re.compile(r"bra|brx|call|nanosleep|stackrestore|tcgen05\.dealloc|bar(?!.*\.red)")
_TENSOR = re.compile(r"w?g?mma\.|tcgen05\.st")
_ADDS_TO_AN_ADDRESS = ("add", "mov", "cvt", "cvta", "mad", "sub", "mapa", "or", "xor")
_SEVERAL = object()  # an origin that is not known


@dataclass(slots=True, eq=False)
class Flow:
    """An instruction moves or computes its results, or else its operands matter in other ways."""

    reads: tuple[Register, ...] = ()
    writes: tuple[Register, ...] = ()
    effect: Literal["moves", "computes", "escapes"] = "escapes"
    selector: Register | None = None  # a predicate that decides which of the next two it reads too
    if_true: tuple[Register, ...] = ()
    if_false: tuple[Register, ...] = ()
    guard: "Flow | None" = None
    inputs: tuple[Register, ...] = field(init=False)
    registers: tuple[Register, ...] = field(init=False)

    def __post_init__(self) -> None:
        guard = self.guard.reads if self.guard else ()
        self.inputs = self.reads + self.if_true + self.if_false + guard
        self.registers = self.inputs + self.writes


def flow_of(instruction: Instruction) -> Flow:
    operands, name, find = instruction.operands, opcode(instruction), instruction.scope.find

    def named(*texts: str) -> tuple[Register, ...]:
        symbols = map(find, NAME.findall(" ".join(texts)))
        return tuple([each for each in symbols if isinstance(each, Register)])

    guard = Flow(named(instruction.guard)) if instruction.guard else None
    if not operands or operands[0].startswith("[") or _HAS_NO_RESULT.match(instruction.name):
        return Flow(named(*operands), guard=guard)
    results = 2 if instruction.name.startswith("tcgen05.ld.red") else 1
    reads, writes = named(*operands[results:]), named(*operands[:results])
    if name == "selp" and (selector := named(*operands[3:])):
        choices = named(operands[1]), named(operands[2])
        return Flow(selector, writes, "moves", selector[0], *choices, guard)
    if instruction.name.startswith("wgmma.mma_async"):
        adds = "".join(operands[5 if ".sp." in instruction.name else 3 :][:1])
        if selector := named(adds):
            return Flow(reads, writes, selector=selector[0], if_true=writes, guard=guard)
        return Flow(reads if adds == "0" else reads + writes, writes, guard=guard)
    if name == "mov" and len(reads) <= 1:
        return Flow(reads, writes, "moves", guard=guard)
    return Flow(reads, writes, "computes" if name in COMPUTING else "escapes", guard=guard)


class Dependents(NamedTuple):
    """The positions of the instructions that one instruction's result can affect."""

    users: set[int]
    conditional: set[int]  # those of them that run or not because of it


class Dataflow:
    """For one function's instructions."""

    def __init__(self, code: Sequence[Instruction]) -> None:
        self.code, self.flows = code, list(map(flow_of, code))

    @cached_property
    def writers(self) -> dict[Register, list[int]]:
        found = defaultdict(list)
        for position, flow in enumerate(self.flows):
            for register in flow.writes:
                found[register].append(position)
        return dict(found)

    @cached_property
    def _following(self) -> dict[int, set[int]]:
        """By position: those that can come next."""
        inside = set(range(len(self.code)))
        return {n: successors(n, each) & inside for n, each in enumerate(self.code)}

    @cached_property
    def _bit(self) -> dict[Register, int]:
        """A bit for each register, so that an integer can stand for a set of them."""
        every = dict.fromkeys(each for flow in self.flows for each in flow.registers)
        return {register: 1 << number for number, register in enumerate(every)}

    def _as_bits(self, registers: Iterable[Register]) -> int:
        return sum(self._bit[each] for each in set(registers))

    @cached_property
    def basic_blocks(self) -> dict[range, set[int]]:
        """Each straight run of positions, with the starts of those that can follow it."""
        size = len(self.code)
        jumps = [n for n, each in enumerate(self.code) if successors(n, each) != {n + 1}]
        starts = {0, *(each for n in jumps for each in (n + 1, *self._following[n]))}
        edges = sorted(starts | {size})
        return {range(start, end): self._following[end - 1] for start, end in pairwise(edges)}

    @cached_property
    def block_starts(self) -> set[int]:
        return {block.start for block in self.basic_blocks}

    @cached_property
    def _live(self) -> dict[int, int]:
        """By the start of a basic block: the registers that some path reads before it sets them."""
        live, sets = {}, {}
        for block in self.basic_blocks:
            needed, written = set[Register](), set[Register]()
            for flow in self.flows[block.start : block.stop]:
                needed |= {*flow.inputs} - written
                written.update(() if flow.guard else flow.writes)
            live[block.start], sets[block.start] = self._as_bits(needed), self._as_bits(written)
        before = None
        while before != live:
            before = dict(live)
            for block, following in reversed(self.basic_blocks.items()):
                for each in following:
                    live[block.start] |= live[each] & ~sets[block.start]
        return live

    @cached_property
    def read_before_set(self) -> list[Register]:
        """The registers that some path from the start reads before it has written them."""
        return [register for register, bit in self._bit.items() if bit & self._live.get(0, 0)]

    def is_read_after(self, block: range, register: Register) -> bool:
        return any(self._live[each] & self._bit[register] for each in self.basic_blocks[block])

    def constant(self, user: Instruction, operand: str) -> str:
        """The operand's number as PTX spells it, if it is one or only ever gets one. Or else ""."""
        register = user.scope.find(operand)
        writers = self.writers.get(register, []) if isinstance(register, Register) else []
        if len(writers) == 1 and opcode(move := self.code[writers[0]]) == "mov":
            operand = move.operands[1] if "{" not in move.operands[0] else ""
        return operand if re.match(r"-?\d", operand) else ""

    def dependents(self, source: int) -> Dependents:
        """It follows values in the order of the code, so a register can be put to another use."""
        found = Dependents(set(), set())
        affected = [0] * len(self.code)  # by position: the registers that are, as it is reached
        before = None
        while before != (affected, len(found.users)):
            before = list(affected), len(found.users)
            for position, flow in enumerate(self.flows):
                live = affected[position]
                if live and flow.guard and live & self._as_bits(flow.guard.reads):
                    found.conditional.update(self._decided_by(position))
                if position in found.conditional or (live and live & self._as_bits(flow.inputs)):
                    found.users.add(position)
                if position == source or position in found.users:
                    live |= self._as_bits(flow.writes)
                elif live and not flow.guard:
                    live &= ~self._as_bits(flow.writes)
                for each in self._following[position]:
                    affected[each] |= live
        return found

    def _decided_by(self, position: int) -> set[int]:
        """A predicated instruction and, for a branch, all that only one of its ways reaches."""
        if opcode(self.code[position]) not in ("bra", "ret", "exit"):
            return {position}
        taken = self._following[position] - {position + 1}
        edges: dict[int, set[int]] = self._following | {position: set()}
        return reach(taken, edges) ^ reach({position + 1}, edges) | {position}

    def may_linger(self, position: int) -> bool:
        """Whether it is a load whose value no tensor instruction takes, and so waits for."""
        writes = self.flows[position].writes
        return bool(writes) and self._feed_tensor_cores.isdisjoint(writes)

    @cached_property
    def _feed_tensor_cores(self) -> set[Register]:
        takers = (
            f for f, each in zip(self.flows, self.code, strict=True) if _TENSOR.match(each.name)
        )
        found = {register for flow in takers for register in flow.inputs}
        pending = list(found)
        for register in pending:
            for flow in (self.flows[n] for n in self.writers.get(register, ())):
                if flow.effect != "escapes":
                    pending += {*flow.inputs} - found
                    found.update(flow.inputs)
        return found

    def origins(
        self, origin_of: Callable[[Instruction], Hashable | None]
    ) -> dict[Register, Hashable]:
        """The registers that always hold one origin's address, plus some offset.

        `origin_of` says which origin an instruction takes an address from, if any.
        """
        roots, found = list(map(origin_of, self.code)), dict[Register, Hashable]()

        def result(position: int) -> Hashable | None:
            flow, instruction = self.flows[position], self.code[position]
            inputs = *flow.reads, *flow.if_true, *flow.if_false
            given = [found[each] for each in inputs if each in found]
            given += [roots[position]] if roots[position] else []
            name, is_root = opcode(instruction), roots[position] is not None
            if not given or not (is_root or flow.effect != "escapes" or name == "mapa"):
                return None
            if name == "selp":
                return given[0] if len(given) == 2 and given[0] == given[1] else _SEVERAL
            is_offset = len(given) == 1 and (is_root or name in _ADDS_TO_AN_ADDRESS)
            return given[0] if is_offset else _SEVERAL

        # Loops feed on themselves, so one writer is trusted until all can be compared.
        for is_strict in (False, True):
            before = None
            while before != found:
                before = dict(found)
                for register, positions in self.writers.items():
                    results = set(map(result, positions)) - (set() if is_strict else {None})
                    results |= {found[register]} if register in found else set()
                    if results - {None}:
                        found[register] = results.pop() if len(results) == 1 else _SEVERAL
        return {register: each for register, each in found.items() if each is not _SEVERAL}
