"""How wgmma, tcgen05.mma and tcgen05.cp read a matrix from shared memory through its descriptor.

ISA: "Shared Memory Matrix Layout" (wgmma) and "Shared Memory Layout and Swizzling" (tcgen05).
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from labkit.emulator.state.access import Access, Elements, Form
from labkit.emulator.state.device import SHARED_BASE
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.operations import Operation
from labkit.emulator.state.program import SHARED_START
from labkit.emulator.state.threads import Threads
from labkit.emulator.state.tickets import Agent
from labkit.hardware.descriptors import CHUNK, MatrixDescriptor
from labkit.hardware.targets import WARP
from labkit.results import Finding

_FETCH = Form("load", np.dtype(np.uint8))
_TILES_KEPT = 1024


class MatrixOperand(NamedTuple):
    name: str
    rows: int
    depth: int
    major: str
    dtype: np.dtype
    k96: bool = False


@dataclass(frozen=True, eq=False)
class _Layout:
    descriptor: MatrixDescriptor
    addresses: np.ndarray  # [row, k]
    lowest: int
    highest: int
    chunks: np.ndarray  # generic addresses: all that the first warp reads, then the second, ...
    places: np.ndarray  # [row, k], as an index into the chunks' elements


@lru_cache(maxsize=512)
def _layout(word: int, family: str, operand: MatrixOperand, warps: int) -> _Layout:
    """A loop comes back to the same few descriptors, and so does every block."""
    size, descriptor = operand.dtype.itemsize, MatrixDescriptor.decode(word, family, operand.k96)
    if (descriptor.atom != CHUNK) != (operand.major == "MN" and size == 4):
        raise ValueError("MN-major tf32, and nothing else, takes 32-byte atoms (code 1)")
    addresses = descriptor.addresses(operand.rows, operand.depth, operand.major, size)
    # Each warp of a warpgroup reads its own rows of A, and all of B.
    shares = np.split(addresses, warps) if operand.name == "A" else [addresses] * warps
    chunks = np.concatenate([share[share % CHUNK == 0] for share in shares])
    order = chunks.argsort()
    holders = order[chunks[order].searchsorted(addresses // CHUNK * CHUNK)]
    places = (holders * CHUNK + addresses % CHUNK) // size
    lowest, highest = int(addresses.min()), int(addresses.max())
    return _Layout(descriptor, addresses, lowest, highest, SHARED_BASE + chunks, places)


def fetch(
    machine: Machine,
    operation: Operation,
    operand: MatrixOperand,
    word: int,
    slot: int | None = None,
) -> np.ndarray:
    """The operand as [row, k]. Its bytes count as being read until the operation completes."""
    issuer, warps = operation.threads, -(-operation.threads.count // WARP)
    family = "wgmma" if operation.unit is Agent.WGMMA else "tcgen05"
    try:
        layout = _layout(word, family, operand, warps)
    except ValueError as error:
        message = f"{operand.name}'s descriptor {word:#018x}: {error}"
        machine.report.fail("descriptor", message, issuer)
    _check(machine, issuer, operand, layout)
    tiles, key = machine.memory.operand_tiles, (layout, issuer.first, slot)
    if not (tile := tiles.get(key)):
        tile = machine.memory.locate_tile(issuer, layout.chunks, CHUNK, "load", slot)
        tile.ids = issuer.ids[::WARP].repeat(len(layout.chunks) // warps)
        if len(tiles) < _TILES_KEPT:
            tiles[key], tile.is_reused = tile, True

    def matrix(chunks: np.ndarray) -> np.ndarray:
        return chunks.view(operand.dtype).take(layout.places)

    def arrange(chunks: np.ndarray) -> Elements:
        element, address = np.arange(layout.places.size), layout.addresses.ravel()
        columns = {"register": operand.name, "element": element, "address": address}
        return Elements(issuer[:1], matrix(chunks).reshape(1, -1), columns)

    return matrix(machine.perform(Access(_FETCH, issuer, tile, None, operation, arrange)))


def _check(machine: Machine, issuer: Threads, operand: MatrixOperand, layout: _Layout) -> None:
    descriptor, addresses = layout.descriptor, layout.addresses
    if descriptor.phase and machine.program.may_swizzle_by_offset:
        period = 128 * descriptor.swizzle // descriptor.atom
        message = (
            f"{operand.name} starts at shared address {descriptor.start:#x}, {descriptor.phase} "
            "lines of 128 bytes into the swizzle's pattern, which follows the address and not the "
            "tile"
        )
        fix = f"align the tile to {period} bytes, or let the threads swizzle by address too"
        warning = Finding(
            "misaligned", "warning", message, (machine.report.site(issuer.first),), fix
        )
        machine.listeners.swizzle_shifted(layout.chunks - SHARED_BASE, warning)
    last = machine.memory.shared_end - operand.dtype.itemsize
    if layout.lowest < SHARED_START or layout.highest > last:
        row, k = np.argwhere((addresses < SHARED_START) | (addresses > last))[0]
        message = (
            f"{operand.name}'s descriptor (start {descriptor.start:#x}, LBO {descriptor.lbo}, SBO "
            f"{descriptor.sbo}) puts element [{row}, {k}] at shared address "
            f"{addresses[row, k]:#x}, outside {machine.memory.describe_shared()}"
        )
        fix = "the start, LBO and SBO fields count units of 16 bytes; check them against the tile"
        machine.report.fail("out-of-bounds", message, issuer, fix=fix)
