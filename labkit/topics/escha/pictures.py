"""One tile from its bits to its registers, and shared memory's banks. All are drawn from runs."""

import itertools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from labkit.hardware.banks import BANK_BYTES, BANKS
from labkit.hardware.targets import WARP
from labkit.topics.escha import codec, kernels
from labkit.topics.escha.codec import CODEBOOKS, SYMBOLS, TILE, WINDOW_BITS
from labkit.topics.escha.vectors import GateRow
from labkit.views import Explorer
from labkit.views.grids import Cell, Detail, Grid, draw
from labkit.views.picture import Picture, table

_PER_THREAD = SYMBOLS // WARP
_A_REGISTERS = (0, 2, 1, 3)  # which register of the MMA's A operand each pair of symbols is
_PADS = (0, 4, 8)


def random_code(bits: int, tiles: tuple[int, int] = (1, 1), seed: int = 0) -> np.ndarray:
    """Every bit string is a valid code."""
    return np.random.default_rng(seed).integers(-(2**15), 2**15, (*tiles, TILE * bits), np.int16)


def flip_bit(code: np.ndarray, bit: int) -> np.ndarray:
    """A copy with one bit of the first tile's ring inverted."""
    if not 0 <= bit < SYMBOLS * codec.bits_per_weight(code):
        raise ValueError(
            f"the ring has bits 0 to {SYMBOLS * codec.bits_per_weight(code) - 1}, not {bit}"
        )
    flipped = code.copy()
    flipped.view(np.uint32)[0, 0, bit // 32] ^= 1 << 31 - bit % 32
    return flipped


@dataclass(frozen=True, eq=False)
class _Tile:
    """What the decode kernel did with each symbol of a code's first tile."""

    bits: int
    windows: np.ndarray
    values: np.ndarray
    places: list[tuple[int, int]]
    origin: str

    @classmethod
    def traced(cls, code: np.ndarray, codebook: str) -> "_Tile":
        bits, windows = codec.bits_per_weight(code), np.zeros(SYMBOLS, np.uint32)
        run = kernels.run_decode(code[:1, :1], codebook, windows, trace=True).run
        assert run.trace
        stores = run.trace.where(buffer="args[1]")
        order = np.argsort(stores.thread, kind="stable")  # each thread stores its symbols in order
        places = [divmod(int(address) // 2, TILE) for address in stores.address[order]]
        values = stores.value[order].astype(np.uint16).view(np.float16)
        return cls(bits, windows, values, places, f"Run on: {run.device}")

    def grids(self) -> tuple[Grid, Grid]:
        starts = range(0, SYMBOLS, _PER_THREAD)
        ring = Grid(
            "The ring of bits", "symbol", starts, "+", range(_PER_THREAD), 10 + 6 * self.bits
        )
        return ring, Grid("The tile", "row", range(TILE), "column", range(TILE), 33)

    def digits(self, t: int) -> str:
        return f"{self.windows[t] % 2**self.bits:0{self.bits}b}"

    def story(self, t: int, codebook: str) -> list[str]:
        window, (row, column) = self.windows[t : t + 1], self.places[t]
        hashed, earlier = codec.hashes(window, codebook), f"{window[0]:016b}"[: -self.bits]
        if codebook == "mul1":
            recipe = (
                f"its bytes add up to {hashed.view(np.uint8).sum()}, which is shifted and scaled to"
            )
        else:
            recipe = "its halves, masked, are {:.4f} and {:.4f}, which add up to".format(
                *codec.two_numbers(hashed)[0]
            )
        thread, j = divmod(t, _PER_THREAD)
        return [
            f"Symbol {t} ends the window {earlier} {self.digits(t)} = {window[0]:#06x}.",
            f"Its {codebook} hash is {hashed[0]:#010x}; {recipe} {self.values[t]:.4f}.",
            f"That is row {row}, column {column}, and the {('low', 'high')[j % 2]} half of "
            f"register {_A_REGISTERS[j // 2]} of thread {thread}.",
        ]


def draw_weight(code: np.ndarray, codebook: str = "mcg", symbol: int = 7) -> Picture:
    """A code's first tile, with one symbol marked. Each can be followed by hovering or clicking."""
    if symbol not in range(SYMBOLS):
        raise ValueError(f"a tile has symbols 0 to {SYMBOLS - 1}, not {symbol}")
    tile = _Tile.traced(code, codebook)
    ring, matrix = tile.grids()
    halves = [f"a{register} {half}" for register in range(4) for half in ("lo", "hi")]
    registers = Grid("The MMA's A operand", "thread", range(WARP), "register", halves, 33)
    details: dict[Hashable, Detail] = {}
    for t in range(SYMBOLS):
        (thread, j), value, story = (
            divmod(t, _PER_THREAD),
            f"{tile.values[t]:.2f}",
            tile.story(t, codebook),
        )
        places = (thread, j), tile.places[t], (thread, 2 * _A_REGISTERS[j // 2] + j % 2)
        for grid, place, text in zip(
            (ring, matrix, registers), places, (tile.digits(t), value, value), strict=True
        ):
            grid.cells[place] = Cell(
                text, f"symbol {t}", t, _A_REGISTERS[j // 2], marked=t == symbol
            )
        window = [
            divmod((t - back) % SYMBOLS, _PER_THREAD)
            for back in range(-(-WINDOW_BITS // tile.bits))
        ]
        details[t] = Detail(story, [(0, row, column, 1) for row, column in window])
    note = "\n".join(
        [*tile.story(symbol, codebook), "Hover over any other cell, or click it to keep it."]
    )
    title = f"One tile at {tile.bits} bits a weight. Colours are registers"
    return Picture(title, draw(ring, matrix, registers, details=details), note, tile.origin)


def draw_flip(code: np.ndarray, bit: int, codebook: str = "mcg") -> Picture:
    before, after = (_Tile.traced(each, codebook) for each in (code, flip_bit(code, bit)))
    ring, matrix = after.grids()
    changed = before.values != after.values
    for t in range(SYMBOLS):
        tip = f"symbol {t}: {before.values[t]:.4f} became {after.values[t]:.4f}"
        place, colour = divmod(t, _PER_THREAD), 1 if changed[t] else None
        ring.cells[place] = Cell(after.digits(t), tip, t, colour, marked=t == bit // after.bits)
        matrix.cells[after.places[t]] = Cell(
            f"{after.values[t]:.2f}" if changed[t] else "=", tip, t, colour
        )
    note = (
        f"It is in symbol {bit // after.bits}. {changed.sum()} weights changed: those of symbols "
        f"{', '.join(map(str, np.flatnonzero(changed)))}. The others are shown as =."
    )
    return Picture(
        f"Bit {bit} flipped, at {after.bits} bits a weight", draw(ring, matrix), note, after.origin
    )


def weight_explorer() -> Explorer:
    def follow(bits: int = 2, codebook: str = "mcg", symbol: int = 7) -> Picture:
        return draw_weight(random_code(bits), codebook, symbol)

    return Explorer(follow, bits=range(1, 9), codebook=CODEBOOKS, symbol=(0, 1, 7, 8, 100, 255))


def flip_explorer() -> Explorer:
    def flip(bits: int = 2, symbol: int = 100) -> Picture:
        return draw_flip(random_code(bits), symbol * bits)

    return Explorer(flip, bits=range(1, 9), symbol=range(SYMBOLS))


def draw_gate(rows: Sequence[GateRow]) -> Picture:
    settings = sorted({row.in_flight for row in rows})
    lines: list[list[object]] = [
        [*sizes, *(f"{row.error:.2e} {'ok' if row.passed else 'FAIL'}" for row in group)]
        for sizes, group in itertools.groupby(
            rows, lambda r: (r.bits, r.rows, r.inputs, r.outputs, r.splits)
        )
    ]
    header = ["bits", "M", "IC", "OC", "splits", *(f"{n} in flight" for n in settings)]
    title = f"Relative error: {sum(row.passed for row in rows)} of {len(rows)} pass"
    return Picture(title, table(header, lines), origin=f"Run on: {rows[0].device}")


def read_rows(tiles: int, pad: int) -> tuple[np.ndarray, int, str]:
    """Sixteen threads each read 8 bytes of a staged row: their addresses, and the conflicts."""
    if tiles not in range(1, 9) or pad not in _PADS:
        raise ValueError(f"tiles must be 1 to 8 and pad one of {_PADS}, not {tiles} and {pad}")
    stride, kernel = TILE * tiles + pad, kernels.module("lessons.cu")["read_rows"]
    run = kernel(1, TILE, (np.zeros(TILE, np.uint64), stride), 2 * TILE * stride, trace=True)
    assert run.trace and run.counters
    loads = run.trace.where(space="shared", access="load")
    return loads.address, run.counters[loads.file[0], loads.line[0]].bank_conflicts, str(run.device)


def draw_banks(tiles: int = 4, pad: int = 0) -> Picture:
    addresses, conflicts, device = read_rows(tiles, pad)
    grid = Grid(
        "Which thread each bank serves", "pass", range(1, conflicts + 2), "bank", range(BANKS), 24
    )
    served = np.zeros(BANKS, int)
    for (thread, address), word in itertools.product(enumerate(addresses), range(2)):
        bank = int(address // BANK_BYTES + word) % BANKS
        tip = f"thread {thread} reads address {address:#x}"
        grid.cells[int(served[bank]), bank] = Cell(f"t{thread}", tip, thread, thread)
        served[bank] += 1
    title = f"Rows of {TILE * tiles} + {pad} halves: {conflicts + 1} pass{'es' * bool(conflicts)}"
    return Picture(
        title,
        draw(grid),
        origin=f"Run on: {device}. The passes are a model, not a profiler's count.",
    )


def bank_explorer() -> Explorer:
    return Explorer(draw_banks, tiles=(1, 2, 4, 8), pad=_PADS)
