"""Where the keys lie in shared memory, and which bytes a descriptor fetches, both from a trace."""

from dataclasses import dataclass

import numpy as np

from labkit.hardware.descriptors import CHUNK, MAJORS, SWIZZLES
from labkit.results import KernelError, Trace
from labkit.topics.qk.gates import K_STEP, element_gate
from labkit.topics.qk.product import TILE_KEYS, Claim, Scores, scores
from labkit.views import Explorer
from labkit.views.grids import Cell, Grid, draw
from labkit.views.picture import Picture

HEAD = 64
LINE = 128  # bytes: one row of the picture, and the span of the 32 banks
PER_CHUNK = CHUNK // 2
OFFSETS = (0, 16, 64, 128, 256, 512, 1024, 2048)
LAYOUTS = {
    f"{major}-major, {f'{swizzle}B swizzle' if swizzle else 'no swizzle'}": (swizzle, major)
    for major in MAJORS
    for swizzle in SWIZZLES
}


def _run(swizzle: int, major: str, claim: Claim | None = None) -> Scores:
    q, k = np.split(np.random.default_rng(0).normal(size=(1 + TILE_KEYS, HEAD)), [1])
    return scores(q, k, swizzle=swizzle, major=major, claim=claim, trace=True)


@dataclass(frozen=True)
class _KeyTile:
    addresses: np.ndarray  # [key, k]
    major: str

    @classmethod
    def of(cls, trace: Trace, major: str) -> "_KeyTile":
        """Each thread stores the keys first, and in the order in which it loads them."""
        loads = trace.where(space="global", buffer="args[1]")
        stores = trace.where(space="shared", access="store", size=2)
        first_stores = stores.where(np.arange(len(stores)) < len(loads))
        addresses = np.empty(len(loads), int)
        by_thread = np.argsort(loads.thread, kind="stable")
        addresses[loads.address[by_thread] // 2] = first_stores.address[
            np.argsort(first_stores.thread, kind="stable")
        ]
        return cls(addresses.reshape(-1, HEAD), major)

    def chunks(self) -> dict[int, tuple[int, int]]:
        """The first (key, k) in each 16 bytes, by address."""
        starts = np.argwhere(self.addresses % CHUNK == 0).tolist()
        return {int(self.addresses[key, k]): (key, k) for key, k in starts}

    def grid(self, lines: int, steps: dict[int, int | None], title: str) -> Grid:
        start = int(self.addresses.min())
        rows = [f"{start + LINE * n:#x}" for n in range(lines)]
        grid = Grid(title, "address", rows, "+ bytes", range(0, LINE, CHUNK), cell_width=46)
        for address, (key, k) in self.chunks().items():
            line, column = divmod((address - start) // CHUNK, LINE // CHUNK)
            if line < lines:
                tip = f"{address:#x} holds {_describe(key, k, self.major)}"
                text = f"{key}:{k}" if address in steps else f"({key}:{k})"
                grid.cells[line, column] = Cell(text, tip, address, steps.get(address))
        return grid


def _describe(key: int, k: int, major: str) -> str:
    last = PER_CHUNK - 1
    return f"key {key}, k {k}-{k + last}" if major == "K" else f"keys {key}-{key + last}, k {k}"


def draw_tile(swizzle: int = 0, major: str = "K", lines: int = 16) -> Picture:
    """The first lines of a tile of 64 keys by 64 values."""
    result = _run(swizzle, major)
    assert result.run.trace
    tile = _KeyTile.of(result.run.trace, major)
    steps: dict[int, int | None] = {at: k // K_STEP for at, (_, k) in tile.chunks().items()}
    return Picture(
        f"The keys in shared memory: {major}-major, swizzle {swizzle or 'none'}",
        draw(tile.grid(lines, steps, "16-byte chunks, as key:k")),
        "A chunk is named by the first of its 8 values. Colours are the instructions along K.",
        f"Run on: {result.run.device}",
    )


def draw_fetch(
    stored: str = "K-major, 128B swizzle",
    lbo: int = 16,
    sbo: int = 1024,
    swizzle: int = 128,
    major: str = "K",
) -> Picture:
    """Store the keys one way, describe them as the other arguments say, and see what is fetched."""
    if stored not in LAYOUTS:
        raise ValueError(f"stored must be one of {list(LAYOUTS)}, not {stored!r}")
    title = f"Stored {stored}; described as {major}-major, LBO {lbo}, SBO {sbo}, swizzle {swizzle}"
    try:
        result = _run(*LAYOUTS[stored], Claim(lbo, sbo, swizzle, major))
    except KernelError as fault:
        return Picture(title, note=str(fault.findings[-1]), origin=f"Run on: {fault.run.device}")
    assert result.run.trace
    tile = _KeyTile.of(result.run.trace, LAYOUTS[stored][1])
    # One instruction after another, each as [key, k].
    addresses = result.run.trace.where(register="B").address
    fetched = np.hstack(list(addresses.reshape(-1, TILE_KEYS, K_STEP)))
    operand, steps = _operand_grid(tile, fetched, major)
    verdict = element_gate(result)
    errors = Grid("Error", "key", range(TILE_KEYS), "of the score", [""], cell_width=62)
    for key, (error, wrong) in enumerate(zip(verdict.error[0], verdict.wrong[0], strict=True)):
        tip = f"the score of key {key} is off by {error:.2e}"
        errors.cells[key, 0] = Cell(f"{error:.0e}", tip, ("error", key), None, wrong=bool(wrong))
    misplaced = int((fetched != tile.addresses).sum())
    note = (
        f"{misplaced} of {fetched.size} values were fetched from the wrong place. "
        f"{verdict.wrong.sum()} of {TILE_KEYS} scores are wrong; the largest error is "
        f"{verdict.error.max():.1e}.\nColours are the four instructions along K. A chunk in "
        "brackets was never fetched. Hover to follow a chunk."
    )
    memory = tile.grid(tile.addresses.size * 2 // LINE, steps, "Shared memory, as key:k")
    return Picture(title, draw(memory, operand, errors), note, f"Run on: {result.run.device}")


def _operand_grid(
    tile: _KeyTile, fetched: np.ndarray, major: str
) -> tuple[Grid, dict[int, int | None]]:
    """What the tensor core got for each chunk, and the instruction that read each address."""
    names = ("key", "k") if major == "K" else ("k", "key")
    columns = range(0, HEAD, PER_CHUNK)
    grid = Grid("What the tensor core got", names[0], range(HEAD), names[1], columns, cell_width=48)
    chunks, steps = tile.chunks(), dict[int, int | None]()
    for row, column in np.ndindex(HEAD, len(columns)):
        along = slice(columns[column], columns[column] + PER_CHUNK)
        wanted = (row, along) if major == "K" else (along, row)
        key, k = (row, along.start) if major == "K" else (along.start, row)
        address = int(fetched[key, k])
        held = chunks.get(address)
        steps[address] = k // K_STEP
        got = _describe(*held, tile.major) if held else "bytes beyond the tile"
        grid.cells[row, column] = Cell(
            "{}:{}".format(*held) if held else "other",
            f"wanted {_describe(key, k, major)}; fetched {address:#x}, which holds {got}",
            address,
            k // K_STEP,
            wrong=not np.array_equal(fetched[wanted], tile.addresses[wanted]),
        )
    return grid, steps


def fetch_explorer() -> Explorer:
    return Explorer(
        draw_fetch, stored=list(LAYOUTS), lbo=OFFSETS, sbo=OFFSETS, swizzle=SWIZZLES, major=MAJORS
    )
