"""What a whole program did, piece by piece, and what each piece waited for."""

from dataclasses import dataclass, field

from labkit.results.findings import Finding, Site

HOST = "the host"  # the name of its row
MOST_PIECES = 500


@dataclass(frozen=True)
class Piece:
    """A launch, a copy, an event, a wait or any other piece of work."""

    serial: int  # they are numbered in the order in which they were submitted
    name: str
    row: str  # its stream
    after: tuple[int, ...]  # the serials of those that it waited for
    site: Site | None  # the host's line
    touches_memory: bool

    @property
    def is_on_host(self) -> bool:
        return self.row == HOST


@dataclass
class Timeline:
    """It keeps only the first `MOST_PIECES`, since a program can make millions."""

    pieces: list[Piece] = field(default_factory=list)
    races: list[Finding] = field(default_factory=list)  # between two of those pieces

    @property
    def is_full(self) -> bool:
        return len(self.pieces) >= MOST_PIECES

    def add(self, piece: Piece, findings: list[Finding]) -> None:
        self.pieces.append(piece)
        self.races += (each for each in findings if each.pieces)

    def clear(self) -> None:
        self.pieces, self.races = [], []
