"""A ticket for each cell of TMEM, kept as a few rectangles, so that a tile is checked whole."""

import numpy as np

from labkit.emulator.state.footprints import TmemTile

Patch = tuple[int, int, int]  # a bit for each of its lanes, one for each of its columns, a ticket


class Patchwork:
    def __init__(self, *patches: Patch) -> None:
        self._patches = list(patches)  # they do not overlap
        self._lanes = -1 if patches else 0  # a bit for each that a patch may have

    def under(self, lanes: int, columns: int) -> list[Patch]:
        if not self._lanes & lanes:
            return []
        return [patch for patch in self._patches if patch[1] & columns and patch[0] & lanes]

    def erase(self, lanes: int, columns: int) -> None:
        kept = []
        for patch in self._patches:
            its_lanes, its_columns, ticket = patch
            if not (its_columns & columns and its_lanes & lanes):
                kept.append(patch)
                continue
            if other_lanes := its_lanes & ~lanes:
                kept.append((other_lanes, its_columns, ticket))
            if other_columns := its_columns & ~columns:
                kept.append((its_lanes & lanes, other_columns, ticket))
        self._patches = kept

    def paint(self, lanes: int, columns: int, ticket: int) -> None:
        for n, (its_lanes, its_columns, _) in enumerate(self._patches):
            if its_columns == columns and its_lanes == lanes:  # as in a loop, or a series of MMAs
                del self._patches[n]
                break
        else:
            self.erase(lanes, columns)
            self._lanes |= lanes
        self._patches.append((lanes, columns, ticket))


def cells_under(tile: TmemTile, patch: Patch) -> np.ndarray:
    """Which of the tile's values lie in the patch."""
    lanes, columns = tile.coordinates()
    rows, width = tile.memory.shape
    return _as_array(patch[0], rows)[lanes] & _as_array(patch[1], width)[columns]


def first_cell(tile: TmemTile, among: np.ndarray) -> tuple[int, int]:
    lanes, columns = (np.broadcast_to(axis, among.shape) for axis in tile.coordinates())
    return int(lanes[among][0]), int(columns[among][0])


def _as_array(bits: int, length: int) -> np.ndarray:
    packed = np.frombuffer(bits.to_bytes(length // 8, "little"), np.uint8)
    return np.unpackbits(packed, bitorder="little").view(bool)
