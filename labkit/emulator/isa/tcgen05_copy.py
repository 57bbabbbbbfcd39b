"""tcgen05.cp: a K-major matrix goes from shared memory to TMEM, in order with the MMAs.

ISA: "TensorCore 5th Generation Family Instructions: tcgen05.cp".
"""

import numpy as np

from labkit.emulator.isa.aligned import each_thread
from labkit.emulator.isa.decode import Decoder, Execute, instruction
from labkit.emulator.isa.matrix import padded_bits
from labkit.emulator.isa.operand_fetch import MatrixOperand, fetch
from labkit.emulator.isa.pairs import group_size, slots_of
from labkit.emulator.isa.tcgen05_operands import CELL, corner_of
from labkit.emulator.isa.tcgen05_tmem import tmem_of
from labkit.emulator.state.access import Access, Form
from labkit.emulator.state.footprints import TmemShape
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.threads import Threads
from labkit.emulator.state.tickets import Agent
from labkit.hardware import narrow, tmem

_WRITE = Form("store", CELL, ["D"])


@instruction("tcgen05.cp")
def copy(d: Decoder) -> Execute:
    """`[TMEM address], descriptor`. In a pair, each block copies from its own shared memory."""
    blocks, narrow_bits = group_size(d), padded_bits(d)
    size = d.one_of("128x256b", "128x128b", "64x128b", "32x128b", "4x256b")
    rows, bits = map(int, size.removesuffix("b").split("x"))
    lanes, sources = tmem.copy_lanes(rows, d.choice("warpx2::02_13", "warpx2::01_23", "warpx4"))
    shape = TmemShape.of(lanes[:, None], np.arange(bits // 32))
    source = MatrixOperand("source", rows, bits // 32, "K", CELL)
    read_address, read_descriptor = d.address(0), d.source(1, "u64")

    def issue(machine: Machine, thread: Threads) -> None:
        operation, word = machine.issue(Agent.MMA, thread), read_descriptor(machine, thread).item(0)
        address = read_address(machine, thread).item(0)
        for slot in slots_of(machine, thread, blocks):
            cells = fetch(machine, operation, source, word, slot)
            if narrow_bits:
                codes = narrow.from_padded(cells.view(np.uint8), narrow_bits)
                cells = narrow.to_containers(codes, narrow_bits).view(CELL)
            corner = corner_of(machine, thread, "the copy", address, tmem.LANES)
            tile = tmem_of(machine, thread, slot).locate(thread, shape, *corner)
            machine.perform(Access(_WRITE, thread, tile, cells[sources], operation))

    return each_thread(issue)
