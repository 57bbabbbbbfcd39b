"""The direct transpose, profiled for a shape of block that the reader chooses."""

import re
from functools import cache

import numpy as np

from labkit.core.launch import Kernel
from labkit.core.module import compile
from labkit.profiling import profile
from labkit.profiling.profiles import Profile
from labkit.profiling.results import duration
from labkit.topics.tuning.steps import SOURCES
from labkit.views.explorer import Explorer
from labkit.views.picture import BadInput, Picture, table

SIDE = 4096
LOAD_LINE, STORE_LINE = 7, 8
_MOST_THREADS = 1024


@cache
def _direct() -> Kernel:
    return compile(SOURCES / "transpose.cu", "sm_90a")["direct"]


def profile_with_block(across: int, down: int, card: str) -> Profile:
    if min(across, down) < 1 or across * down > _MOST_THREADS:
        raise BadInput(f"a block has 1 to {_MOST_THREADS:,} threads, and not {across} x {down}")
    if SIDE % across or SIDE % down:
        raise BadInput(f"each side of the block must divide {SIDE}, so use powers of two")
    args = np.zeros(SIDE**2, np.float32), np.zeros(SIDE**2, np.float32), SIDE
    launch = (SIDE // across, SIDE // down), (across, down), args
    found: Profile = profile(_direct(), *launch, card=card, blocks=8, backend="emulator")
    return found


def block_explorer(card: str) -> Explorer:
    def draw(block_shape: str) -> Picture:
        if not (sides := re.fullmatch(r"\W*(\d{1,9})\s*[x,*\s]\s*(\d{1,9})\W*", block_shape)):
            raise BadInput("give blockDim.x and blockDim.y, as in 32 x 8")
        found = profile_with_block(int(sides[1]), int(sides[2]), card)
        load, store = (found.lines[line].counts for line in (LOAD_LINE, STORE_LINE))
        note = (
            f"A request of the load touches {load.sectors / load.global_requests:g} sectors, and "
            f"one of the store touches {store.sectors / store.global_requests:g}."
        )
        rows: list[list[object]] = [[unit, duration(each)] for unit, each in found.units.items()]
        body = table(["unit", "its time, by itself"], rows[:5])
        return Picture(found.headline(), body, note, found.origin())

    return Explorer(draw, block_shape="32 x 32")
