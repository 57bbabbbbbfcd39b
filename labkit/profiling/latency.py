"""How long one warp would take with the SM to itself, waiting for each result that it needs."""

import re
from collections import defaultdict
from collections.abc import Sequence

from labkit.profiling.cards import Rates
from labkit.profiling.machine_code import pipe_of
from labkit.profiling.workload import Workload
from labkit.sass import MachineInstruction

_REGISTER = re.compile(r"\b(U?[RP])(\d+)")
_PREDICATE = re.compile(r"\s*!?U?P(T|\d+)$")
COPIES = ("LDGSTS", "UTMALDG", "UBLKCP")  # they write no register, and are waited for later
_WAITS_FOR_COPIES = ("DEPBAR", "SYNCS.PHASECHK")
_FROM_GLOBAL = ("LDG", "LD", "ATOM", "ATOMG", *COPIES)
_BRANCH_CYCLES = 10


def waits(work: Workload, rates: Rates) -> dict[int, float]:
    """By PTX position, the cycles that a block's busiest warp spends on that instruction's account.

    The code is walked once from top to bottom, and each loop twice, so that a value that is
    loaded for the next trip is waited for too. Each wait then counts as often as it happens.
    """
    code = work.code
    places = {label: n for n, each in enumerate(code) for label in each.instruction.labels}
    ready: dict[str, tuple[float, int]] = {}  # by register: when, and from which instruction
    stalls: dict[int, tuple[float, int]] = {}  # by instruction: how long, and for which other
    clock, n, loops_taken = 0.0, 0, set()
    while n < len(code):
        instruction = code[n].instruction
        results, sources = _registers(instruction)
        until, cause = max((ready[each] for each in sources if each in ready), default=(clock, n))
        stall = max(until - clock, 0)
        if "copies" in sources:  # with so many groups left in flight, each has that long to arrive
            stall /= 1 + _groups_in_flight(instruction)
        stalls[n], clock = (stall, cause), clock + stall + _own_cycles(instruction, rates)
        ready |= dict.fromkeys(results, (clock + _latency(work, n, rates) - 1, n))
        start = places.get(instruction.target, len(code)) if instruction.opcode == "BRA" else n + 1
        if start <= n and n not in loops_taken:
            loops_taken.add(n)
            n = start
        else:
            n += 1

    sampled_blocks, cycles = work.blocks / work.scale, defaultdict[int, float](float)
    for n, (stall, cause) in stalls.items():
        own = _own_cycles(code[n].instruction, rates)
        cycles[code[n].pc] += own * code[n].busiest / sampled_blocks
        cycles[code[cause].pc] += stall * min(code[n].busiest, code[cause].busiest) / sampled_blocks
    return cycles


def _registers(instruction: MachineInstruction) -> tuple[Sequence[str], Sequence[str]]:
    """Those that it writes, and those that it reads. "copies" stands for any that are under way."""
    operands = instruction.operands.split(",")
    has_two_results = len(operands) > 2 and any(map(_PREDICATE.match, operands[:2]))
    count = 0 if "[" in operands[0] else 2 if has_two_results else 1
    if instruction.opcode in ("BRA", "BAR", "EXIT", "WARPSYNC"):
        count = 0
    words = max(instruction.width // 4, 1) if instruction.opcode.startswith("LD") else 1
    written = _REGISTER.findall(" ".join(operands[:count]))
    results = [f"{kind}{int(first) + n}" for kind, first in written for n in range(words)]
    read = _REGISTER.findall(" ".join([instruction.guard, *operands[count:]]))
    sources = ["".join(each) for each in read]
    if instruction.opcode in COPIES:
        results = ["copies"]
    elif instruction.name.startswith(_WAITS_FOR_COPIES):
        sources.append("copies")
    return results, sources


def _groups_in_flight(wait: MachineInstruction) -> int:
    return int(wait.operands.rpartition(",")[2], 16) if wait.opcode == "DEPBAR" else 1


def _own_cycles(instruction: MachineInstruction, rates: Rates) -> float:
    """Before the warp can go on to an instruction that needs nothing from this one."""
    if instruction.opcode == "BAR":
        return rates.barrier_latency
    return _BRANCH_CYCLES if instruction.opcode == "BRA" else 1


def _latency(work: Workload, n: int, rates: Rates) -> float:
    instruction, pc = work.code[n].instruction, work.code[n].pc
    pipe, levels, counts = pipe_of(instruction), rates.memory_latency, work.counts[pc]
    if pipe != "load and store" and instruction.opcode not in COPIES:
        return rates.pipe_latency.get(pipe, rates.pipe_latency["fp32"])
    requests = counts.global_requests or counts.shared_requests or counts.local_requests
    passes = counts.l1_passes / requests if requests else 1
    traffic = work.traffic.get(pc)
    if not (instruction.opcode in _FROM_GLOBAL and traffic and traffic.runs):
        return levels["shared"] + passes
    new_bytes = work.scale * sum(
        size for each, size in traffic.new_bytes.items() if not each.writes
    )
    from_dram = counts.dram_read_bytes / new_bytes if new_bytes else 0
    return (
        levels["L1"]
        + passes
        + (levels["L2"] - levels["L1"]) * traffic.runs_past_l1 / traffic.runs
        + (levels["DRAM"] - levels["L2"]) * traffic.runs_with_new_data / traffic.runs * from_dram
    )
