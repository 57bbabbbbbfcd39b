"""One tile on one pair, traced: where each score and its two operands were."""

from dataclasses import dataclass

import numpy as np

from labkit.results import Run, Trace
from labkit.support.watching import kept_until_edited
from labkit.topics.clusters.copies import Copy, copies
from labkit.topics.clusters.kernels import PAIR_HEAD, pair_scores
from labkit.views.outcomes import trace_of

_ROW_BYTES, _SCORE_BYTES = 2 * PAIR_HEAD, 4


@dataclass(frozen=True)
class Row:
    """A query or a key in shared memory."""

    block: int
    address: int
    counted_in: int  # the block whose mbarrier got its bytes
    copy_bytes: int  # of the copy that brought it


@dataclass(frozen=True, eq=False, repr=False)
class PairTile:
    a: list[Row]  # by query
    b: list[Row]  # by key
    d: np.ndarray  # [query, key] is (block, TMEM lane, column)
    scores: np.ndarray
    issuer: int  # the block that issued the MMAs
    device: str

    def score_in(self, block: int, lane: int, column: int) -> tuple[int, int] | None:
        """The query and key whose score is in that TMEM cell."""
        found = np.argwhere((self.d == (block, lane, column)).all(axis=-1))
        return (int(found[0, 0]), int(found[0, 1])) if len(found) else None


def _rows(trace: Trace, loads: list[Copy], buffer: str) -> list[Row]:
    deliveries = [event for event in trace.barrier_events if event.action == "deliver"]
    counted_in = {(event.site.block[0], event.site.line): event.block for event in deliveries}
    rows = []
    for copy in sorted(loads, key=lambda copy: copy.source.start):
        if copy.buffer == buffer:
            ((block, start),), size = copy.receivers.items(), len(copy.source)
            addresses = range(start, start + size, _ROW_BYTES)
            rows += [Row(block, at, counted_in[copy.issuer, copy.line], size) for at in addresses]
    return rows


def _cells(trace: Trace, shape: tuple[int, ...]) -> np.ndarray:
    """A thread stores the bits that it loaded from TMEM, so they lead from a score to its cell."""
    loads, stores = (
        trace.where(space="tmem", access="load"),
        trace.where(space="global", access="store"),
    )
    loaded, stored = (np.lexsort((rows.value, rows.thread, rows.block)) for rows in (loads, stores))
    cells = np.empty((len(stores), 3), np.int16)
    places = np.c_[loads.owner, loads.lane, loads.column]
    cells[stores.address[stored] // _SCORE_BYTES] = places[loaded]
    return cells.reshape(*shape, 3)


def _read_trace(run: Run, scores: np.ndarray) -> PairTile:
    trace, loads = trace_of(run), copies(run)
    a, b = (_rows(trace, loads, buffer) for buffer in ("args[0]", "args[1]"))
    issuer = int(trace.block[trace.register == "D"][0])
    return PairTile(a, b, _cells(trace, scores.shape), scores, issuer, str(run.device))


@kept_until_edited
def pair_tile(queries: int = 256, keys: int = 128) -> PairTile:
    """Run a tile of that shape on random operands."""
    q, k = np.split(np.random.default_rng(0).normal(size=(queries + keys, PAIR_HEAD)), [queries])
    result = pair_scores(q, k, queries, keys, trace=True)
    return _read_trace(result.run, result.values)
