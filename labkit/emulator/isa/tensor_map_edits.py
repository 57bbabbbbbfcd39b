"""A tensor map in memory: reading one, and the instructions by which a kernel builds its own.

ISA: "Tensor-map", tensormap.replace and tensormap.cp_fenceproxy.
"""

import numpy as np

from labkit.emulator.isa.aligned import each_warp
from labkit.emulator.isa.decode import Decoder, Execute, Wait, instruction
from labkit.emulator.isa.load_store import SCOPES, store_rows
from labkit.emulator.isa.move import space_of
from labkit.emulator.state import map_format
from labkit.emulator.state.access import Access, Form
from labkit.emulator.state.address_space import SHARED_BASE
from labkit.emulator.state.footprints import Tile
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.threads import Threads
from labkit.hardware.tensor_maps import TensorLayout

_WORD = np.dtype(np.uint64)
_WORDS = np.arange(0, map_format.FORMAT.itemsize, _WORD.itemsize)
_LOAD, _STORE = Form("load", _WORD, is_traced=False), Form("store", _WORD, is_traced=False)


def _locate(machine: Machine, thread: Threads, address: int, verb: str) -> Tile:
    if address % 64:
        message = f"the tensor map at {machine.memory.describe(address)} needs 64-byte alignment"
        machine.report.fail("misaligned", message, thread)
    return machine.memory.locate_tile(thread, address + _WORDS, _WORD.itemsize, verb)


def tensor_map_at(machine: Machine, thread: Threads, address: int) -> tuple[TensorLayout, int]:
    """Its layout, and the address of its tensor."""
    tile, report = _locate(machine, thread, address, "load"), machine.report
    fix = "pass labkit.tensor_map(...) for a `const __grid_constant__ CUtensorMap` parameter"
    if tile.space not in ("param", "global", "const"):
        message = f"the TMA cannot read a tensor map in {tile.region.name}"
        report.fail("descriptor", message, thread, fix=fix)
    try:
        return map_format.decode(tile.read(_WORD).tobytes())
    except ValueError as error:
        report.fail("descriptor", f"the tensor map is illegal: {error}", thread, fix=fix)
    except NotImplementedError as gap:
        report.fail("unsupported", f"the emulator does not support {gap}", thread)


@instruction("tensormap.replace")
def replace_field(d: Decoder) -> Execute:
    """`[map], dimension (for a field that has one), value`"""
    d.ignore("tile", "b1024")
    name, space = d.one_of(*map_format.FIELDS), space_of(d)
    kind, offset = map_format.FIELDS[name]
    offset += d.immediate(1) * kind.base.itemsize if kind.shape else 0
    read_address, read_value = d.address(0, space), d.source(-1, d.type())

    def execute(machine: Machine, threads: Threads) -> None:
        values = read_value(machine, threads).astype(kind.base)[:, None]
        store_rows(machine, threads, _STORE, space, read_address(machine, threads) + offset, values)

    return execute


@instruction("tensormap.cp_fenceproxy")
def publish(d: Decoder) -> Wait:
    """A warp copies a map that it has built from shared to global memory."""
    d.ignore("global", "shared::cta", "tensormap::generic", "release", *SCOPES)
    read_to, read_from = d.address(0, "global"), d.address(1, "shared")

    def execute(machine: Machine, warp: Threads) -> None:
        thread = warp[:1]
        start = SHARED_BASE + (read_from(machine, thread).item(0) & 0xFFFF_FFFF)
        words = machine.perform(Access(_LOAD, thread, _locate(machine, thread, start, "load")))
        target = _locate(machine, thread, read_to(machine, thread).item(0), "store")
        machine.perform(Access(_STORE, thread, target, words))

    return each_warp(d, execute)
