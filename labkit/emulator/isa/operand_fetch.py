"""How wgmma, tcgen05.mma and tcgen05.cp read a matrix from shared memory through its descriptor."""

import numpy as np

from labkit.emulator import memory
from labkit.emulator.memory import SHARED_START, shared_extent
from labkit.emulator.threads import Threads
from labkit.hardware.descriptors import CHUNK, MatrixDescriptor
from labkit.hardware.targets import WARP


def fetch(
    issuer: Threads,
    ticket: int,
    name: str,
    word: int,
    shape: tuple[int, int],
    major: str,
    dtype: np.dtype,
) -> np.ndarray:
    """Operand `name` as [row, k]. Its bytes count as being read until the ticket is waited for."""
    machine, size = issuer.machine, dtype.itemsize
    descriptor = _decoded(issuer, name, word, major, size)
    addresses = descriptor.addresses(*shape, major, size)
    outside = (addresses < SHARED_START) | (addresses + size > machine.memory.shared_end)
    if outside.any():
        row, k = np.argwhere(outside)[0]
        message = (
            f"{name}'s descriptor (start {descriptor.start:#x}, LBO {descriptor.lbo}, SBO "
            f"{descriptor.sbo}) puts element [{row}, {k}] at shared address "
            f"{addresses[row, k]:#x}, {shared_extent(machine.memory)}"
        )
        fix = "the start, LBO and SBO fields count units of 16 bytes; check them against the tile"
        machine.report.fail("out-of-bounds", message, issuer, fix=fix)

    # Each warp of a warpgroup reads its own rows of A, and all of B.
    warps = issuer.ids[::WARP]
    for number, thread in enumerate(warps):
        share = np.split(addresses, len(warps))[number] if name == "A" else addresses
        chunks = memory.base(memory.SHARED) + share[share % CHUNK == 0]
        reader = Threads(machine, np.array([thread]))
        machine.races.fetch(
            machine.memory.locate_many(reader, chunks, CHUNK, "load"), CHUNK, ticket
        )

    values = machine.memory.shared[issuer.block.slot].view(dtype)[addresses // size]
    if machine.recorder.tracing:
        machine.recorder.rows(
            Threads(machine, issuer.ids[:1]),
            values.reshape(1, -1),
            space="shared",
            access="load",
            register=name,
            element=np.arange(values.size),
            address=addresses.ravel(),
        )
    return values


def _decoded(issuer: Threads, name: str, word: int, major: str, size: int) -> MatrixDescriptor:
    machine = issuer.machine
    family = machine.program.instructions[machine.pc].name.partition(".")[0]
    try:
        descriptor = MatrixDescriptor.decode(word, family)
        if (descriptor.atom != CHUNK) != (major == "MN" and size == 4):
            raise ValueError("MN-major tf32, and nothing else, takes 32-byte atoms (code 1)")
    except ValueError as error:
        machine.report.fail("descriptor", f"{name}'s descriptor {word:#018x}: {error}", issuer)
    if descriptor.phase:
        period = 128 * descriptor.swizzle // descriptor.atom
        message = (
            f"{name} starts at shared address {descriptor.start:#x}, {descriptor.phase} lines of "
            "128 bytes into the swizzle's pattern, which follows the address and not the tile"
        )
        fix = f"align the tile to {period} bytes, unless it was stored by absolute address too"
        machine.report.warn("misaligned", message, issuer, fix=fix)
    return descriptor
