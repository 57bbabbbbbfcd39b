"""Hopper's warpgroup MMA, whose result arrives in registers some time after it is issued."""

import re

import numpy as np

from labkit.emulator.clocks import Agent, Clock
from labkit.emulator.decode import Decoder, Step, instruction
from labkit.emulator.isa.aligned import agreed, together
from labkit.emulator.isa.matrix import Fragment, mma_types, run_of
from labkit.emulator.isa.operand_fetch import fetch
from labkit.emulator.threads import Threads
from labkit.hardware import tensor_core
from labkit.hardware.descriptors import MAJORS
from labkit.hardware.fragments import warpgroup_fragment
from labkit.hardware.targets import WARPGROUP
from labkit.hardware.tensor_core import ELEMENTS, multiply_accumulate, values_of
from labkit.ptx.syntax import Register

ROWS = 64


@instruction("wgmma.mma_async")
def multiply(d: Decoder) -> Step:
    """`d, a, b, scale-d`, then for floats `scale-a, scale-b`, then for 16 bits the transposes."""
    d_type, a_type, b_type = mma_types(d, 3)
    depth, saturate = tensor_core.depth_of(a_type), d.flag("satfinite")
    shape = d.one_of(*(f"m64n{n}k{depth}" for n in range(8, 257, 8)))
    columns = int(re.findall(r"\d+", shape)[1])
    accumulator = Fragment(d, 0, d_type, warpgroup_fragment(columns))
    read_d, write_d = accumulator.reader(peek=True), accumulator.writer()
    registers = [r for r in map(d.symbol, accumulator.names) if isinstance(r, Register)]
    a_in_registers = d.text(1).startswith("{")
    if a_in_registers:
        read_a = Fragment(d, 1, a_type, warpgroup_fragment(depth, run_of(a_type))).reader()
    else:
        read_a = d.source(1, "u64")
    read_b, read_accumulate = d.source(2, "u64"), d.source(3, "pred")
    sign = 1 if d_type == "s32" else d.immediate(4) * d.immediate(5)
    a_major, b_major = (["K", "K"] + [MAJORS[d.immediate(each)] for each in d.operands[6:]])[-2:]
    kept_bits = tensor_core.WGMMA_FP8_BITS if a_type in tensor_core.FP8 else tensor_core.KEPT_BITS

    def operand(group: Threads, ticket: int, name: str, words: np.ndarray) -> np.ndarray:
        rows, major, element = (
            (ROWS, a_major, a_type) if name == "A" else (columns, b_major, b_type)
        )
        word = agreed(group, words, f"descriptor for {name}")
        return fetch(group, ticket, name, word, (rows, depth), major, ELEMENTS[element])

    def execute(threads: Threads) -> None:
        for _, group in threads.split(np.arange(threads.count) // WARPGROUP):
            ticket = threads.machine.ordering.issue(Agent.WGMMA, group.first)
            a = read_a(group)[0] if a_in_registers else operand(group, ticket, "A", read_a(group))
            b = operand(group, ticket, "B", read_b(group))
            accumulates = agreed(group, read_accumulate(group).astype(int), "scale-d")
            c = read_d(group)[0] if accumulates else np.zeros((ROWS, columns))
            a, b, types = (
                sign * values_of(a, a_type),
                values_of(b, b_type),
                (d_type, a_type, b_type),
            )
            write_d(group, multiply_accumulate(a, b, c, types, kept_bits, saturate)[None])
            for register in registers:
                threads.machine.accumulators.tickets[register][group.index] = ticket

    return together(d, execute, WARPGROUP)


@instruction("wgmma.fence")
def fence(d: Decoder) -> Step:
    return together(d, lambda threads: None)


@instruction("wgmma.commit_group")
def commit(d: Decoder) -> Step:
    def execute(threads: Threads) -> None:
        for _, warp in threads.split(threads.warps):
            issuer = warp.first - int(warp.in_block[0]) % WARPGROUP
            ticket = threads.machine.ordering.issue(Agent.WGMMA, issuer)
            warp.block.groups.setdefault(("wgmma", warp.first), []).append(ticket)

    return together(d, execute)


@instruction("wgmma.wait_group")
def wait(d: Decoder) -> Step:
    may_be_pending = d.immediate(0)

    def execute(threads: Threads) -> None:
        for _, warp in threads.split(threads.warps):
            groups = warp.block.groups.get(("wgmma", warp.first), [])
            while len(groups) > may_be_pending:
                ticket = threads.machine.accumulators.waited_for[warp.index] = groups.pop(0)
                threads.machine.ordering.acquire(warp.ids, Clock(ticket))

    return together(d, execute)
