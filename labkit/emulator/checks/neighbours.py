"""An access that leaves its own array, and lands in another.

An address cannot show that where arrays lie side by side, as a block's shared ones do, or arguments
that overlap. So the code is read to see which array each address was computed from.
"""

import numpy as np

from labkit.emulator.state.access import Access
from labkit.emulator.state.events import Listener
from labkit.emulator.state.footprints import Pieces
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.program import Program
from labkit.emulator.state.shortcuts import Shortcut
from labkit.hardware.tensor_maps import MAP_BYTES
from labkit.job import Job, Part, Pointer
from labkit.ptx.origins import Root
from labkit.results import Finding


def parts_of(program: Program, job: Job) -> dict[Root, Part]:
    """The pointers among the arguments whose arrays overlap others."""
    found = {}
    for variable, value in zip(program.kernel.parameters, job.parameters, strict=False):
        offset = 0
        for each in value if isinstance(value, tuple) else (value,):
            if isinstance(each, Pointer) and each.part:
                found[variable, offset] = each.part
            offset += (
                len(each)
                if isinstance(each, bytes)
                else 8
                if isinstance(each, Pointer)
                else MAP_BYTES
            )
    return found


class Neighbours(Listener):
    def __init__(self, machine: Machine, arguments: dict[Root, Part]) -> None:
        self._program, self._cursor, self._report = machine.program, machine.cursor, machine.report
        self._memory, self._parts = machine.memory, dict(arguments)
        called = {span: name for name, span in machine.memory.shared_arrays.items()}
        for variable in self._program.shared_offsets:
            span = self._program.shared_span(variable, machine.job.shared_mem)
            self._parts[variable, 0] = Part(called[span], span, writable=True)
        self._owners: dict[tuple[int, str], Part | None] = {}  # by instruction and verb

    def before_access(self, access: Access) -> None:
        pieces, verb = access.footprint, access.form.verb
        if not isinstance(pieces, Pieces):
            return
        if (key := (self._cursor.pc, verb)) not in self._owners:
            self._owners[key] = self._owner(*key, pieces.space)
        if not (part := self._owners[key]):
            return
        (low, high), span = pieces.extent, part.span
        # A compiler may widen a load of the last elements, and ignore the rest.
        reach = 1 if verb == "load" else pieces.size
        if low < span.start or high - pieces.size + reach > span.stop:
            outside = (pieces.addresses < span.start) | (pieces.addresses + reach > span.stop)
            self._refuse(access, pieces, part, outside)
        elif verb != "load" and not part.writable:
            self._refuse(access, pieces, part, np.ones(len(pieces.ids), bool), is_read_only=True)

    def shortcut_offered(self, shortcut: Shortcut) -> None:
        if part := self._owners[self._cursor.pc, shortcut.form.verb]:
            shortcut.keep_within(part.span)
            if shortcut.form.verb == "store" and not part.writable:
                shortcut.refuse()

    def _owner(self, pc: int, verb: str, space: str) -> Part | None:
        if not (root := self._program.origin_of(pc, verb, frozenset(self._parts))):
            return None
        return (
            self._parts[root]
            if {"param": "global"}.get(root[0].space, root[0].space) == space
            else None
        )

    def _refuse(
        self,
        access: Access,
        pieces: Pieces,
        part: Part,
        culprits: np.ndarray,
        is_read_only: bool = False,
    ) -> None:
        row = int(culprits.argmax())
        address = int(pieces.addresses[row])
        places, region = self._memory.places, pieces.region
        if is_read_only:
            place = f"{places.element(region, address, pieces.size, part)}, which is read-only"
        else:
            place = places.past_the_end(region, address, pieces.size, part)
        message = f"{access.form.verb} of {pieces.size} bytes at {place}"
        if pieces.space == "shared":
            message += f". It lands at {places.element(region, address)}"
        site, count = self._report.site(pieces.ids[row]), len(np.unique(pieces.ids[culprits]))
        self._report.add_error(Finding("out-of-bounds", "error", message, (site,), count=count))
