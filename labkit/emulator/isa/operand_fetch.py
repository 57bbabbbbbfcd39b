"""How wgmma and tcgen05.mma read a matrix from shared memory through its descriptor."""

import numpy as np

from labkit.emulator.memory import SHARED_START, shared_extent
from labkit.emulator.ordering import thread_of
from labkit.emulator.threads import Threads
from labkit.hardware.descriptors import CHUNK, MatrixDescriptor
from labkit.hardware.numbers import FORMATS
from labkit.hardware.targets import WARP

DEPTH = 16  # the K of one instruction on 16-bit operands


def fetch(
    issuer: Threads, ticket: int, name: str, word: int, rows: int, major: str, element: str
) -> np.ndarray:
    """Operand `name` as [row, k]. Its bytes count as being read until the ticket is waited for."""
    machine, block = issuer.machine, issuer.block
    family = machine.program.instructions[machine.pc].name.partition(".")[0]
    try:
        descriptor = MatrixDescriptor.decode(word, family)
    except ValueError as error:
        machine.report.fail("descriptor", f"{name}'s descriptor {word:#018x}: {error}", issuer)
    except NotImplementedError as gap:
        machine.report.fail("unsupported", f"the emulator does not support {gap}", issuer)

    addresses = descriptor.addresses(rows, DEPTH, major)
    outside = (addresses < SHARED_START) | (addresses + 2 > machine.memory.shared_end)
    if outside.any():
        row, k = np.argwhere(outside)[0]
        message = (
            f"{name}'s descriptor (start {descriptor.start:#x}, LBO {descriptor.lbo}, SBO "
            f"{descriptor.sbo}) puts element [{row}, {k}] at shared address "
            f"{addresses[row, k]:#x}, {shared_extent(machine.memory)}"
        )
        machine.report.fail("out-of-bounds", message, issuer)

    assert block.clocks
    block.clocks.fetched[thread_of(ticket) // WARP][addresses // CHUNK] = ticket
    values = machine.memory.shared[block.slot].view(FORMATS[element].dtype)[addresses // 2]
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
