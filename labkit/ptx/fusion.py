"""Which products ptxas fuses with a sum or a scaling, so that the two are rounded only once.

The ISA allows that for a `mul` and an `add` or `sub` that have no rounding modifier. This is the
rule that ptxas 13.0 follows, as learnt from its machine code:

- Both must be in one straight run of code, with the same type and the same `.ftz`.
- A product is fused only if nothing but such sums uses it. A `mov` or a `neg` may lie between.
- First, each sum takes a product that has no other use. Then each remaining sum takes the one of
  its products that has fewer uses. In a tie, it takes its first operand.
- The product that a sum does not take has to be rounded, so no later sum can take it either.

The GPU's f32 multiplication can also scale its result by 2, 4 or 8, or by the reciprocal of one of
those. So a scaling that no sum has taken is fused with the product that it scales, wherever that
lies, if the product has no other use and is not itself such a fused scaling.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from labkit.ptx.constants import evaluate
from labkit.ptx.dataflow import Dataflow
from labkit.ptx.flow import COMPUTING, opcode
from labkit.ptx.syntax import Instruction, Register

# ptxas ignores `.rn` on f32x2. It ends an approximate division with a multiplication.
_KIND = r"(?:\.rn(?=.*f32x2))?(?P<flush>\.ftz)?{}\.(?P<type>(?:b?f16|f32|f64)(?:x2)?)"
_PRODUCT = re.compile(r"(?:mul|div\.approx|div\.full|rcp\.approx(?=\.f32))" + _KIND.format(""))
_SUM = re.compile("(?:add|sub)" + _KIND.format(r"(?:\.sat)?"))
# These end a straight run, mostly because ptxas makes a branch or a call of them.
_ENDS_A_RUN = re.compile(
    r"call|membar|fence\.(?!proxy)|(div|rcp|sqrt)\.r[nzmp]|rsqrt\.approx\.f64|(div|rem)\.(?!u32)[su]"
)
_ONES = {"0f3F800000": False, "0d3FF0000000000000": False}
_ONES |= {"0fBF800000": True, "0dBFF0000000000000": True}  # and whether each is negative
_SCALING = re.compile(r"(?:mul(?:\.rn)?|div\.approx|div\.full)(?:\.ftz)?(?:\.sat)?\.f32")
_SCALES = (1 / 8, 1 / 4, 1 / 2, 2, 4, 8)


@dataclass(frozen=True)
class Fusion:
    product: int  # its position
    operand: int  # of the sum: 1 or 2
    is_negated: bool  # on its way there


@dataclass(frozen=True)
class Scaling:
    product: int  # its position
    scale: float


@dataclass(eq=False)
class _Product:
    position: int
    run: int
    kind: tuple[str, str]  # its `.ftz`, if any, and its type
    uses: int = 0
    must_be_rounded: bool = False


@dataclass(frozen=True)
class _Term:
    """What a register holds."""

    product: _Product
    is_negated: bool = False


_Sum = tuple[int, dict[int, _Term]]  # its position, and by operand the products that it could take


def fusions(dataflow: Dataflow) -> dict[int, Fusion | Scaling]:
    """By the position of the sum or the scaling."""
    sums = _fused_sums(dataflow)
    return {**sums, **_fused_scalings(dataflow, {each.product for each in sums.values()})}


def _fused_sums(dataflow: Dataflow) -> dict[int, Fusion]:
    sums = [each for block in dataflow.basic_blocks for each in _sums_in(dataflow, block)]
    found: dict[int, Fusion] = {}
    for most_uses in (1, math.inf):
        for position, terms in sums:
            choices = [
                operand
                for operand, term in terms.items()
                if term.product.uses <= most_uses and not term.product.must_be_rounded
            ]
            if choices and position not in found:
                _, taken = min((terms[operand].product.uses, operand) for operand in choices)
                found[position] = Fusion(
                    terms[taken].product.position, taken, terms[taken].is_negated
                )
                for operand in terms.keys() - {taken}:
                    terms[operand].product.must_be_rounded = True
    return found


def _sums_in(dataflow: Dataflow, block: range) -> Iterator[_Sum]:
    """It counts the uses of the block's products as it goes."""
    held: dict[Register, _Term] = {}
    run = 0
    for position in block:
        instruction, flow = dataflow.code[position], dataflow.flows[position]
        run += _ends_a_run(dataflow, instruction)
        result = _passed_on(dataflow, instruction, held)
        if not result:
            terms = _fusable_terms(instruction, held, run)
            fusable = [term.product for term in terms.values()]
            # A predicated instruction may leave the old value in its result's register.
            for register in (*flow.inputs, *(flow.writes if flow.guard else ())):
                if term := held.get(register):
                    term.product.uses += 1
                    term.product.must_be_rounded |= fusable.count(term.product) != 1
            if terms:
                yield position, terms
            if kind := _kind_of_product(dataflow, instruction):
                result = _Term(_Product(position, run, kind))
        for register in flow.writes:
            held.pop(register, None)
            if result:
                held[register] = result
    for register, term in held.items():
        term.product.must_be_rounded |= dataflow.is_read_after(block, register)


def _ends_a_run(dataflow: Dataflow, instruction: Instruction) -> bool:
    may_be_skipped = instruction.guard and not dataflow.constant(instruction, instruction.guard)
    only_computes = opcode(instruction) in COMPUTING
    return bool(_ENDS_A_RUN.match(instruction.name) or (may_be_skipped and not only_computes))


def _kind_of_product(dataflow: Dataflow, instruction: Instruction) -> tuple[str, str] | None:
    """ptxas works out a product of constants, and drops a factor of one, before it fuses."""
    if instruction.guard or not (match := _PRODUCT.fullmatch(instruction.name)):
        return None
    constants = [dataflow.constant(instruction, each) for each in instruction.operands[1:]]
    has_no_scaling = instruction.name.startswith(("mul", "div.approx.ftz"))
    if all(constants) or (has_no_scaling and _ONES.keys() & constants):
        return None
    return match["flush"], match["type"]


def _passed_on(
    dataflow: Dataflow, instruction: Instruction, held: dict[Register, _Term]
) -> _Term | None:
    """The product that an instruction only copies or negates, if it does."""
    name, sources = opcode(instruction), instruction.operands[1:]
    if instruction.guard or name not in ("mov", "neg", "mul") or "{" in instruction.operands[0]:
        return None
    register = instruction.scope.find(sources[0])
    if not (isinstance(register, Register) and (term := held.get(register))):
        return None
    flushes_more = ".ftz" in instruction.name and not term.product.kind[0]
    if flushes_more or instruction.name == "neg.bf16x2":  # which ptxas makes an fma of
        return None
    if name != "mul":
        return replace(term, is_negated=term.is_negated ^ (name == "neg"))
    factor = dataflow.constant(instruction, sources[1])
    if factor in _ONES and _PRODUCT.fullmatch(instruction.name):
        return replace(term, is_negated=term.is_negated ^ _ONES[factor])
    return None


def _fusable_terms(
    instruction: Instruction, held: dict[Register, _Term], run: int
) -> dict[int, _Term]:
    terms = {}
    if match := _SUM.fullmatch(instruction.name):
        for operand in (1, 2):
            register = instruction.scope.find(instruction.operands[operand])
            term = held.get(register) if isinstance(register, Register) else None
            if term and (term.product.run, term.product.kind) == (
                run,
                match.group("flush", "type"),
            ):
                terms[operand] = term
    return terms


def _fused_scalings(dataflow: Dataflow, taken_by_sums: set[int]) -> dict[int, Scaling]:
    scalings = [each for each in _scalings_in(dataflow) if each[0] not in taken_by_sums]
    uses = Counter(each for flow in dataflow.flows for each in flow.inputs) if scalings else {}
    found: dict[int, Scaling] = {}
    for position, operand, scale in scalings:
        product = _only_source(dataflow, dataflow.code[position], operand, uses)
        if product is None or product in found:
            continue
        kind = _kind_of_product(dataflow, dataflow.code[product])
        if kind and kind[1] == "f32":
            found[position] = Scaling(product, scale)
    return found


def _scalings_in(dataflow: Dataflow) -> Iterator[tuple[int, int, float]]:
    """The position of each, the operand that it scales, and the scale."""
    for position, instruction in enumerate(dataflow.code):
        if _SCALING.fullmatch(instruction.name):
            divides = opcode(instruction) == "div"
            for operand in (2,) if divides else (1, 2):
                constant = dataflow.constant(instruction, instruction.operands[operand])
                if constant and (number := evaluate(constant)) in _SCALES:
                    yield position, 3 - operand, 1 / number if divides else number


def _only_source(
    dataflow: Dataflow, user: Instruction, operand: int, uses: Mapping[Register, int]
) -> int | None:
    """The position of the instruction whose result goes to that operand and nowhere else."""
    register = user.scope.find(user.operands[operand])
    if not (isinstance(register, Register) and uses.get(register) == 1):
        return None
    if len(writers := dataflow.writers.get(register, [])) != 1:
        return None
    source = dataflow.code[writers[0]]
    if opcode(source) == "mov" and not source.guard:
        return _only_source(dataflow, source, 1, uses)
    return writers[0]
