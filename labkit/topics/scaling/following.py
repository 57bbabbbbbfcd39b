"""Where a scale goes, found by changing it and watching what else changes."""

from dataclasses import dataclass, replace

import numpy as np

from labkit.hardware.scales import TILE_BYTES, TILE_ROWS, TILE_SCALES
from labkit.results import Run, Trace
from labkit.support.watching import kept_until_edited
from labkit.topics.scaling import kernels
from labkit.topics.scaling.formats import Format, Quantized
from labkit.views.outcomes import trace_of

OPERANDS = ("A", "B")
Place = tuple[int, int, int]  # in TMEM: a lane, a column, and a byte of that cell


def _multiply_as(operand: str, matrix: Quantized, other: Quantized) -> tuple[np.ndarray, Run]:
    """The product as [row of `matrix`, row of `other`], whichever operand `matrix` is."""
    if operand not in OPERANDS:
        raise ValueError(f"the operand must be 'A' or 'B', not {operand!r}")
    a, b = (matrix, other) if operand == "A" else (other, matrix)
    product = kernels.multiply(a, b, trace=True)
    return (product.values if operand == "A" else product.values.T), product.run


def _bytes(rows: Trace) -> np.ndarray:
    """Their values, as [row of the trace, byte]."""
    return rows.value[:, None].view(np.uint8)[:, : rows.size[0]]


def _copied_to_tmem(trace: Trace) -> Trace:
    return trace.where(instruction="tcgen05.cp.cta_group::1.32x128b.warpx4").where(space="tmem")


@dataclass(frozen=True, eq=False)
class TileMap:
    """Which byte of a tile of scales is where."""

    of_weight: np.ndarray  # [row, k]: the byte that multiplied that weight
    in_tmem: np.ndarray  # [lane, column, byte], in the columns that the tile was copied to
    columns: range
    run: Run

    def weights_of(self, byte: int) -> tuple[int, range]:
        rows, ks = np.nonzero(self.of_weight == byte)
        return int(rows[0]), range(ks.min(), ks.max() + 1)


@kept_until_edited
def map_tile(form: Format, operand: str) -> TileMap:
    """Every weight is 1, so its product with the identity is its scale.

    A scale cannot count to 512. So each of three runs gives it one octal digit of its own address.
    """
    ones = kernels.exactly(np.ones((TILE_ROWS, form.tile_depth)), form)
    identity = kernels.exactly(np.eye(form.tile_depth), form)
    of_weight, in_tmem = [], []
    for place_value in (1, 8, 64):
        digits = np.arange(TILE_BYTES) // place_value % 8
        marked = replace(ones, scales=form.scale_bytes(2.0**digits))
        values, run = _multiply_as(operand, marked, identity)
        copies = _copied_to_tmem(trace_of(run))
        copy = copies.where(step=np.unique(copies.step)[OPERANDS.index(operand)])
        held = form.scale_values(_cells(copy))
        of_weight.append(place_value * np.log2(values).astype(int))
        in_tmem.append(place_value * np.log2(held).astype(int))
    return TileMap(np.sum(of_weight, axis=0), np.sum(in_tmem, axis=0), _columns(copy), run)


def _columns(copy: Trace) -> range:
    return range(copy.column.min(), copy.column.max() + 1)


def _cells(copy: Trace) -> np.ndarray:
    """What one tcgen05.cp wrote, as [lane, column, byte]."""
    in_order = _bytes(copy)[np.lexsort((copy.column, copy.lane))]
    return in_order.reshape(-1, len(_columns(copy)), TILE_SCALES)


@dataclass(frozen=True, eq=False, repr=False)
class Journey:
    """All that one byte of the scales reached."""

    format: Format
    operand: str
    offset: int  # in global memory
    shared_address: int
    copies: list[Place]  # that tcgen05.cp wrote
    reads: list[Place]  # those of them that an MMA read
    mma: int  # which one that was, counting from the first after the copy
    row: int
    ks: range
    weights: np.ndarray  # that it multiplied, as they are with it
    partners: np.ndarray  # [row of the other operand, k]: what those are multiplied by
    lost: np.ndarray  # [row, row of the other operand]: what the result lost without it
    tile: np.ndarray  # its tile's bytes, as they were read from global memory
    staged: np.ndarray  # and as they were written to shared memory
    tmem: np.ndarray  # and to TMEM, as [lane, column, byte]
    columns: range
    run: Run


def follow(matrix: Quantized, other: Quantized, offset: int, operand: str = "A") -> Journey:
    """Multiply twice, once with byte `offset` of the scales cleared, and compare the traces."""
    if offset not in range(matrix.scales.size):
        raise ValueError(f"the scales have bytes 0 to {matrix.scales.size - 1}, not {offset}")
    if not matrix.scales[offset]:
        raise ValueError(f"byte {offset} is 0 already: its group is padding, or all zeros")
    if other.shape[0] > TILE_ROWS:
        raise ValueError(f"the other operand may have up to {TILE_ROWS} rows, unlike {other}")
    cleared = np.where(np.arange(matrix.scales.size) == offset, 0, matrix.scales)
    values, run = _multiply_as(operand, matrix, other)
    without, second_run = _multiply_as(operand, replace(matrix, scales=cleared), other)

    # The schedule does not depend on the data, so the two traces match row for row.
    trace = trace_of(run)
    differences = trace.value ^ trace_of(second_run).value
    reached = replace(trace, columns=trace.columns | {"value": differences}).where(differences != 0)
    fetched = reached.where(space="global", access="load")
    staged = reached.where(space="shared", access="store")
    copied, read = _copied_to_tmem(reached), reached.where(register=f"{operand} scale")
    whole_copy = trace.where(step=copied.step[0])
    mmas = trace.where(trace.step > copied.step[0], register=read.register[0], block=read.block[0])

    form, (tile, byte) = matrix.format, divmod(int(offset), TILE_BYTES)
    down, across = divmod(tile, matrix.scales_in_row // TILE_SCALES)
    row, ks = map_tile(form, operand).weights_of(byte)
    row, first = row + down * TILE_ROWS, ks.start + across * form.tile_depth
    ks = range(first, min(first + len(ks), matrix.shape[1]))
    return Journey(
        format=form,
        operand=operand,
        offset=int(fetched.address[0] + _bytes(fetched).argmax()),
        shared_address=int(staged.address[0] + _bytes(staged).argmax()),
        copies=_places(copied, _bytes(copied).argmax(axis=1)),
        reads=_places(read, read.element),
        mma=int(np.unique(mmas.step).searchsorted(read.step[0])),
        row=row,
        ks=ks,
        weights=matrix.values()[row, ks],
        partners=other.values()[:, ks],
        lost=values.astype(float) - without,
        tile=_bytes(trace.where(step=fetched.step[0])).ravel(),
        staged=_bytes(trace.where(step=staged.step[0])).ravel(),
        tmem=_cells(whole_copy),
        columns=_columns(whole_copy),
        run=run,
    )


def _places(rows: Trace, byte: np.ndarray) -> list[Place]:
    return sorted(zip(rows.lane.tolist(), rows.column.tolist(), byte.tolist(), strict=True))
