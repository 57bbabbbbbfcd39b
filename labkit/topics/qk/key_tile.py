"""Where a tile of keys was stored, and where the tensor core looked for it, both from a trace."""

from dataclasses import dataclass

import numpy as np

from labkit.hardware.descriptors import CHUNK
from labkit.results import Run
from labkit.topics.qk.gates import K_STEP
from labkit.topics.qk.product import TILE_KEYS, Claim, Scores, scores

HEAD = 64


def traced_scores(swizzle: int, major: str, claim: Claim | None = None) -> Scores:
    """One query against one tile of keys."""
    q, k = np.split(np.random.default_rng(0).normal(size=(1 + TILE_KEYS, HEAD)), [1])
    return scores(q, k, swizzle=swizzle, major=major, claim=claim, trace=True)


def fetched_addresses(run: Run) -> np.ndarray:
    """Indexed [key, k]. The trace has one instruction after another."""
    assert run.trace
    addresses = run.trace.where(register="B").address
    return np.hstack(list(addresses.reshape(-1, TILE_KEYS, K_STEP)))


@dataclass(frozen=True)
class KeyTile:
    addresses: np.ndarray  # [key, k]
    swizzle: int
    major: str

    @classmethod
    def of(cls, run: Run, swizzle: int, major: str) -> "KeyTile":
        """Each thread stores the keys first, and in the order in which it loads them."""
        assert run.trace
        loads = run.trace.where(space="global", buffer="args[1]")
        stores = run.trace.where(space="shared", access="store", size=2)
        first_stores = stores.where(np.arange(len(stores)) < len(loads))
        addresses = np.empty(len(loads), int)
        by_thread = np.argsort(loads.thread, kind="stable")
        addresses[loads.address[by_thread] // 2] = first_stores.address[
            np.argsort(first_stores.thread, kind="stable")
        ]
        return cls(addresses.reshape(-1, HEAD), swizzle, major)

    def chunks(self) -> dict[int, tuple[int, int]]:
        """The first (key, k) in each 16 bytes, by address."""
        starts = np.argwhere(self.addresses % CHUNK == 0).tolist()
        return {int(self.addresses[key, k]): (key, k) for key, k in starts}
