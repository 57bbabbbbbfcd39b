"""Hopper's warpgroup MMA, whose result arrives in registers some time after it is issued."""

import re

import numpy as np

from labkit.emulator.decode import Decoder, Step, instruction
from labkit.emulator.isa.aligned import agreed, together
from labkit.emulator.isa.matrix import Fragment, sixteen_bit_types
from labkit.emulator.isa.operand_fetch import DEPTH, fetch
from labkit.emulator.ordering import Stream
from labkit.emulator.threads import Threads
from labkit.hardware.descriptors import MAJORS
from labkit.hardware.fragments import warpgroup_fragment
from labkit.hardware.numbers import FORMATS
from labkit.hardware.targets import WARP, WARPGROUP
from labkit.hardware.tensor_core import multiply_accumulate
from labkit.ptx.syntax import Register

ROWS = 64


@instruction("wgmma.mma_async")
def multiply(d: Decoder) -> Step:
    """`d, a, b, scale-d, scale-a, scale-b, [transpose-a,] transpose-b`"""
    d_type, a_type, b_type = sixteen_bit_types(d, 3)
    shape = d.one_of(*(f"m64n{n}k16" for n in range(8, 257, 8)))
    columns = int(re.findall(r"\d+", shape)[1])
    accumulator = Fragment(d, 0, d_type, warpgroup_fragment(columns))
    read_d, write_d = accumulator.reader(peek=True), accumulator.writer()
    registers = [r for r in map(d.symbol, accumulator.names) if isinstance(r, Register)]
    a_in_registers = d.text(1).startswith("{")
    if a_in_registers:
        read_a = Fragment(d, 1, a_type, warpgroup_fragment(DEPTH)).reader()
    else:
        read_a = d.source(1, "u64")
    read_b, read_accumulate = d.source(2, "u64"), d.source(3, "pred")
    sign = d.immediate(4) * d.immediate(5)
    a_major, b_major = MAJORS[not a_in_registers and d.immediate(6)], MAJORS[d.immediate(-1)]

    def operand(group: Threads, ticket: int, name: str, words: np.ndarray) -> np.ndarray:
        rows, major = (ROWS, a_major) if name == "A" else (columns, b_major)
        word = agreed(group, words, f"descriptor for {name}")
        return fetch(group, ticket, name, word, rows, major, a_type if name == "A" else b_type)

    def execute(threads: Threads) -> None:
        for _, group in threads.split(np.arange(threads.count) // WARPGROUP):
            assert group.block.clocks
            ticket = group.block.clocks.issue(Stream.WGMMA, int(group.in_block[0]))
            a = read_a(group)[0] if a_in_registers else operand(group, ticket, "A", read_a(group))
            b = operand(group, ticket, "B", read_b(group))
            accumulates = agreed(group, read_accumulate(group).astype(int), "scale-d")
            c = read_d(group)[0] if accumulates else np.zeros((ROWS, columns))
            a = sign * a.astype(np.float64)
            write_d(group, multiply_accumulate(a, b, c, FORMATS[a_type], FORMATS[d_type])[None])
            for register in registers:
                threads.machine.accumulators.tickets[register][group.index] = ticket

    return together(d, execute, WARPGROUP)


@instruction("wgmma.fence")
def fence(d: Decoder) -> Step:
    return together(d, lambda threads: None)


def _first_of_warpgroup(warp: int) -> int:
    return warp - warp % (WARPGROUP // WARP)


@instruction("wgmma.commit_group")
def commit(d: Decoder) -> Step:
    def execute(threads: Threads) -> None:
        for _, warp in threads.split(threads.warps):
            clocks, index = warp.block.clocks, warp.warp_in_block
            assert clocks
            latest = clocks.issued[Stream.WGMMA, _first_of_warpgroup(index)]
            clocks.wgmma_groups[index].append(int(latest))

    return together(d, execute)


@instruction("wgmma.wait_group")
def wait(d: Decoder) -> Step:
    may_be_pending = d.immediate(0)

    def execute(threads: Threads) -> None:
        for _, warp in threads.split(threads.warps):
            clocks, index = warp.block.clocks, warp.warp_in_block
            assert clocks
            groups = clocks.wgmma_groups[index]
            while len(groups) > may_be_pending:
                ticket = threads.machine.accumulators.waited_for[warp.index] = groups.pop(0)
                known = clocks.known[index, Stream.WGMMA]
                known[_first_of_warpgroup(index)] = max(known[_first_of_warpgroup(index)], ticket)

    return together(d, execute)
