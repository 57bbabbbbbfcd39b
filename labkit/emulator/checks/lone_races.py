"""The race check's part in a lone thread's shortcut, for accesses that race with nothing."""

import math

from labkit.emulator.checks.shadow import (
    GlobalShadow,
    Shadow,
    SharedShadow,
    note_global_read,
    note_shared_read,
)
from labkit.emulator.state.ordering import Ordering
from labkit.emulator.state.shortcuts import Shortcut
from labkit.emulator.state.tickets import TIME


def follow_lone_thread(
    shortcut: Shortcut, shadow: Shadow, ordering: Ordering, is_clustered: bool
) -> None:
    size, me, is_store = shortcut.size, shortcut.thread, shortcut.form.verb == "store"
    if size != shadow.cell or shadow.skew or is_clustered:
        shortcut.refuse()  # a piece's index is not its cell, or to know a ticket is not enough
        return
    if isinstance(shadow, GlobalShadow):
        shadow.catch_up()
    shadow.include(0, shadow.size)  # which is quicker than to follow each access
    identity, is_noncoherent = ordering.known.identity.item(me), shortcut.form.is_noncoherent
    written, reads = shadow.written[0].data, [row.data for row in shadow.reads]
    fetches = shadow.fetches if isinstance(shadow, SharedShadow) else {}
    # An earlier block's reads stay in shared memory's shadow.
    floor = ordering.started_at.item(me) if shadow.is_shared else 0
    note_read = note_shared_read if shadow.is_shared else note_global_read
    shadow.latest_weak = math.inf

    def knows(ticket: int) -> bool:
        return ticket ^ identity <= TIME or ordering.knows(me, ticket)

    def is_safe(cell: int) -> bool:
        if shadow.cell != size:
            return False
        if (ticket := written[cell]) and (is_noncoherent or not knows(ticket)):
            return False
        if not is_store:
            return True
        if fetches or shadow.any_stored_by_several:
            return False
        for row in reads if shadow.any_reads else ():
            if (ticket := row[cell]) and ticket & TIME > floor and not knows(ticket):
                return False
        return True

    def note(cell: int, changes: bool) -> None:
        """As in `Races._store`, a store of the value that is there is kept among the reads."""
        time = ordering.tick()
        if changes or (is_store and shadow.is_shared and not written[cell]):
            written[cell] = identity | time
            if shadow.latest_write < time:
                shadow.latest_write = time
        else:
            shadow.any_reads = True
            note_read(reads, cell, identity | time)

    shortcut.conditions.append(is_safe)
    shortcut.notes.append(note)
