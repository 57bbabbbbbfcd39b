"""A lone thread's load or store in a loop, described by one number in place of an `Access`.

With one thread, nearly all of an access's time goes on arrays of one element. So after an ordinary
access, the listeners are asked what they need for the next ones by that instruction. Each says when
it would find nothing, and what it would note. Any other access is made in the ordinary way, so a
shortcut never makes a finding.
"""

from collections.abc import Callable

from labkit.emulator.state.access import Form
from labkit.emulator.state.footprints import Scattered

# Both are given the access's index into `Region.pieces`.
Condition = Callable[[int], bool]
Note = Callable[[int, bool], None]  # and this one, whether the access changed memory


class Shortcut:
    def __init__(self, form: Form, piece: Scattered) -> None:
        """`piece` is the ordinary access that has just been made."""
        self.form, self.region, self.size = form, piece.region, piece.size
        self.thread: int = piece.ids.item(0)
        self.is_refused = False
        self.addresses = range(len(self.region.data))  # that it may touch, as `Pieces` has them
        self.conditions: list[Condition] = []
        self.notes: list[Note] = []

    def keep_within(self, addresses: range) -> None:
        start = max(self.addresses.start, addresses.start)
        self.addresses = range(start, min(self.addresses.stop, addresses.stop))

    def refuse(self) -> None:
        self.is_refused = True
