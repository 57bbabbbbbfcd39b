"""How often each machine instruction runs, worked out from how often each PTX instruction did.

ptxas merges, expands, moves and copies instructions, but notes which line of PTX each came from.
So each instruction suggests a count for its basic block, and the block takes the median.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import median_high

from labkit.ptx.syntax import Instruction
from labkit.sass import MachineInstruction

PIPES = {
    "fp32": "FADD FMUL FFMA FADD32I FMUL32I FFMA32I FADD2 FMUL2 FFMA2",
    "fp64": "DADD DMUL DFMA DSETP",
    "fp16": "HADD2 HMUL2 HFMA2 HSET2 HSETP2 HMNMX2",
    "integer multiply": "IMAD IMUL IDP VIADD",
    "special functions": "MUFU F2F F2I I2F FRND POPC FLO BREV FCHK",
    "load and store": """LD LDG LDS LDL LDSM LDGSTS ST STG STS STL STSM ATOM ATOMG ATOMS RED REDG
        SHFL""",
    "tensor": "HMMA IMMA DMMA BMMA QMMA OMMA HGMMA IGMMA QGMMA BGMMA",
    "control": """BAR BRA BRX BSSY BSYNC BREAK CALL RET EXIT WARPSYNC NOP YIELD DEPBAR LDGDEPBAR
        MEMBAR FENCE ERRBAR CCTL SYNCS WARPGROUP ELECT ENDCOLLECTIVE NANOSLEEP MATCH REDUX""",
    "constants": "LDC S2R",
    "uniform": "R2UR S2UR VOTEU LDCU",
}
_PIPE_OF = {opcode: pipe for pipe, opcodes in PIPES.items() for opcode in opcodes.split()}
_ENDS_A_BLOCK = ("BRA", "BRX", "EXIT", "RET")
# ptxas's own routines, such as 64-bit division. Some are only for special values.
_HELPER = re.compile(r"__cuda_sm|__internal_\d")
_RARELY_CALLED = re.compile(r"(slow|medium)path|_full")
# Each of these becomes one machine instruction, which ptxas seldom moves out of its block.
_STAYS_IN_PLACE = re.compile(
    r"(ld|st)\.(?!param|const)|(fma|add|sub|mul)\..*f(32|64)|bar|shfl|atom|red|w?g?mma\.(sync|mma_)"
    r"|sin|cos|ex2|lg2|tanh|r?sqrt|rcp|(min|max)\.|popc|dp[24]a"
)
_THEIR_OPCODES = re.compile(
    r"(LD|ST)[GSL]?$|[FD](FMA|ADD|MUL)|BAR|SHFL|ATOM|RED|.G?MMA|MUFU|.*MNMX|POPC|IDP"
)
_FEWEST_TRIPS = 2  # of an unrolled loop, for its leftover copies not to matter


def pipe_of(instruction: MachineInstruction) -> str:
    opcode = instruction.opcode
    if opcode.startswith("UTC") and opcode.endswith("MMA"):
        return "tensor"
    return _PIPE_OF.get(opcode, "uniform" if opcode.startswith("U") else "integer and logic")


@dataclass(frozen=True)
class PtxBlock:
    """A basic block of PTX, and how often the sampled blocks ran it."""

    positions: range
    warps: float
    threads: float
    busiest: float  # as if each thread block had only the warp that ran it most
    trips: float  # of each warp that ran it at all


@dataclass(frozen=True)
class Executed:
    instruction: MachineInstruction
    pc: int  # of the PTX instruction that it came from
    warps: float
    busiest: float
    active_threads: float  # in a warp, on average


def executed(
    code: Sequence[MachineInstruction], ptx: Sequence[Instruction], ran: Sequence[PtxBlock]
) -> list[Executed]:
    """In the order of the code, with each helper routine in the place of its call."""
    pcs = {ptx[pc].ptx_line: pc for pc in reversed(range(len(ptx)))}
    ptx_blocks = {pc: block for block in ran for pc in block.positions}
    helpers = defaultdict(list)
    for each in code:
        if _HELPER.search(each.function):
            helpers[each.function].append(each)
    own = [each for each in code if each.function not in helpers]
    blocks = [block for block in _basic_blocks(own) if not _is_rare(block)]
    # The few instructions that set a kernel up belong to the line that declares it.
    origins = {each: pcs[each.ptx_line] for each in own if each.ptx_line in pcs}
    shares = _shares(blocks, ptx, origins, ptx_blocks)

    found = []
    for number, block in enumerate(blocks):
        if not (known := [each for each in block if each in origins]):
            continue
        voters = [each for each in known if not each.guard] or known
        voters = [each for each in voters if _stays_in_place(each, ptx[origins[each]])] or voters
        votes = [ptx_blocks[origins[each]] for each in voters]
        warps = median_high(vote.warps * shares[number, vote] for vote in votes)
        busiest = median_high(vote.busiest * shares[number, vote] for vote in votes)
        for each in block if warps else ():
            pc = origins.get(each, origins[known[0]])
            origin = ptx_blocks[pc]
            active = origin.threads / origin.warps if origin.warps else 0
            for part in (each, *(helpers.get(each.target, ()) if each.opcode == "CALL" else ())):
                if part.opcode != "NOP":
                    found.append(Executed(part, pc, warps, busiest, active))
    return found


def _basic_blocks(code: Sequence[MachineInstruction]) -> Iterator[list[MachineInstruction]]:
    block: list[MachineInstruction] = []
    for each in code:
        if block and (each.labels or block[-1].opcode in _ENDS_A_BLOCK):
            yield block
            block = []
        block.append(each)
    yield block


def _is_rare(block: list[MachineInstruction]) -> bool:
    """The padding after a function, or code for special values or for a warp that has split up."""
    if not block or (block[0].opcode == "BRA" and block[0].target in block[0].labels):
        return True
    calls = (each for each in block if each.opcode == "CALL" and not each.guard)
    is_for_split_warp = any(each.name == "WARPSYNC.COLLECTIVE" for each in block)
    return is_for_split_warp or any(_RARELY_CALLED.search(each.target) for each in calls)


def _stays_in_place(instruction: MachineInstruction, origin: Instruction) -> bool:
    return bool(_STAYS_IN_PLACE.match(origin.name) and _THEIR_OPCODES.match(instruction.opcode))


def _shares(
    blocks: Sequence[list[MachineInstruction]],
    ptx: Sequence[Instruction],
    origins: Mapping[MachineInstruction, int],
    ptx_blocks: Mapping[int, PtxBlock],
) -> dict[tuple[int, PtxBlock], float]:
    """How often each block of machine code runs, for each run of a block of PTX that it holds."""
    places: dict[PtxBlock, list[tuple[int, MachineInstruction]]] = defaultdict(list)
    for number, block in enumerate(blocks):
        for each in block:
            if each in origins:
                places[ptx_blocks[origins[each]]].append((number, each))

    def copies(instructions: list[MachineInstruction]) -> int:
        """How many times over they hold their block of PTX."""
        steady = [each for each in instructions if _stays_in_place(each, ptx[origins[each]])]
        counts = Counter((origins[each], each.opcode) for each in steady or instructions)
        fewest: dict[int, int] = {}  # an instruction that ptxas expands has some opcode just once
        for (pc, _), count in counts.items():
            fewest[pc] = min(count, fewest.get(pc, count))
        is_repeated = ptx_blocks[origins[instructions[0]]].trips > 1
        return median_high(fewest.values()) if steady or is_repeated else min(fewest.values())

    shares = {}
    for ptx_block, placed in places.items():
        by_block = defaultdict(list)
        for number, each in placed:
            by_block[number].append(each)
        in_all = copies([each for _, each in placed])
        # An unrolled loop does nearly all the work, and leaves little to the copies after it.
        loops = {n: copies(own) for n, own in by_block.items() if _is_loop(blocks[n])}
        loops = {
            n: count for n, count in loops.items() if 1 < count <= ptx_block.trips / _FEWEST_TRIPS
        }
        main = max(loops, key=loops.__getitem__, default=None)
        for number in by_block:
            if main is None:
                shares[number, ptx_block] = 1 / in_all
            else:
                shares[number, ptx_block] = 1 / loops[main] if number == main else 0
    return shares


def _is_loop(block: list[MachineInstruction]) -> bool:
    return block[-1].opcode == "BRA" and block[-1].target in block[0].labels
