"""`put` and `get` from Python: the checks, and the launch of `kernels/rma/transfer.cu`."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from labkit.core.launch import Kernel
from labkit.core.module import compile
from labkit.core.options import whole_number
from labkit.hardware.targets import MAX_THREADS, WARP
from labkit.results import Run
from labkit.support.paths import KERNELS
from labkit.support.watching import kept_until_edited
from labkit.support.words import counted
from labkit.topics.rma.symmetric import Symmetric

SOURCES = KERNELS / "rma"
SCOPES = ("thread", "warp", "block")
DEFAULT_THREADS = {"thread": WARP, "warp": 2 * WARP, "block": 8 * WARP}
_INT_MAX = 2**31 - 1


def put(
    to: Symmetric,
    source: Symmetric,
    start: Any = None,
    boundary: Any = None,
    *,
    pe: int,
    by: int = 0,
    scope: str = "block",
    threads: int | None = None,
    **options: Any,
) -> Run:
    """PE `by` copies the box of its `source` into the same box of `pe`'s `to`.

    The box is the whole tile by default. A leading dimension beyond the box's counts tiles.
    """
    return Transfer.checked("put", to, source, start, boundary, pe, by, scope, threads).run(options)


def get(
    to: Symmetric,
    source: Symmetric,
    start: Any = None,
    boundary: Any = None,
    *,
    pe: int,
    by: int = 0,
    scope: str = "block",
    threads: int | None = None,
    **options: Any,
) -> Run:
    """PE `by` copies the box of `pe`'s `source` into the same box of its own `to`."""
    return Transfer.checked("get", to, source, start, boundary, pe, by, scope, threads).run(options)


@kept_until_edited
def _kernels(size: int, dimensions: int, operation: str, repeat: bool) -> dict[str, Kernel]:
    """By scope, compiled together."""
    flags = f"{operation == 'put'}, {repeat}".lower()
    names = {scope: f"transfer<{size}, {dimensions}, rma::{scope}, {flags}>" for scope in SCOPES}
    module = compile(SOURCES / "transfer.cu", instantiate=names.values())
    return {scope: module[name] for scope, name in names.items()}


@dataclass(frozen=True)
class Transfer:
    operation: str
    to: Symmetric  # both with a leading dimension of tiles
    source: Symmetric
    start: tuple[int, ...]
    boundary: tuple[int, ...]
    pe: int
    by: int
    scope: str
    threads: int

    @classmethod
    def checked(
        cls,
        operation: str,
        to: Any,
        source: Any,
        start: Any,
        boundary: Any,
        pe: int,
        by: int,
        scope: str,
        threads: int | None,
    ) -> "Transfer":
        for array in (to, source):
            if not isinstance(array, Symmetric):
                raise TypeError(
                    f"a tile must be on the symmetric heap, not a {type(array).__name__}"
                )
            to.heap.check(array, pe, by)
        if to.dtype != source.dtype:
            raise TypeError(
                f"the destination holds {to.dtype}, but the source holds {source.dtype}"
            )
        if scope not in SCOPES:
            raise ValueError(f"scope must be one of {', '.join(SCOPES)}, not {scope!r}")
        threads = DEFAULT_THREADS[scope] if threads is None else threads
        if whole_number("threads", threads, 1, MAX_THREADS) % WARP and scope == "warp":
            raise ValueError(f"warp scope needs whole warps, not {counted(threads, 'thread')}")
        start, boundary = _box(to, source, start, boundary)
        to, source = (_as_tiles(each, len(start)) for each in (to, source))
        if to.shape[0] != source.shape[0]:
            tiles = counted(source.shape[0], "tile")
            raise ValueError(f"the source has {tiles}, but the destination has {to.shape[0]}")
        transfer = cls(operation, to, source, start, boundary, pe, by, scope, threads)
        transfer._check_layout()
        return transfer

    @property
    def extents(self) -> tuple[int, ...]:
        return tuple(end - begin for begin, end in zip(self.start, self.boundary, strict=True))

    @property
    def tiles(self) -> int:
        return self.to.shape[0]

    def _check_layout(self) -> None:
        box = (slice(None), *map(slice, self.start, self.boundary))
        written, read = self.to[box], self.source[box]
        spans = [high - low for low, high in (written[:1].reach, read[:1].reach)]
        numbers = (*written.strides[1:], *read.strides[1:], *self.boundary, *spans, self.tiles)
        if max(*map(abs, numbers), math.prod(self.extents)) > _INT_MAX:
            raise ValueError("a tile's size, span and strides, and the tiles, must be below 2^31")
        if 0 not in written.shape and _folds_onto_itself(written.shape[1:], written.strides[1:]):
            raise ValueError(
                f"with strides {written.strides[1:]}, two elements of the box share an address"
            )
        if self.pe == self.by and written.allocation is read.allocation and _share(written, read):
            raise ValueError("the source and the destination overlap, on one PE")

    def launch(self, rounds: int = 0) -> tuple[Kernel, int, int, tuple[Any, ...]]:
        """The kernel, grid, block and arguments. With `rounds`, it repeats and quiets."""
        n = len(self.start)
        kernel = _kernels(self.to.dtype.itemsize, n, self.operation, rounds > 0)[self.scope]
        teams = {"thread": self.threads, "warp": self.threads // WARP, "block": 1}[self.scope]
        layout = np.dtype([("spacings", "i8", 2), ("numbers", "i4", 4 * n + 3)], align=True)
        strides = (*self.to.strides[1:], *self.source.strides[1:])
        numbers = (*strides, *self.start, *self.boundary, self.tiles, self.pe, rounds)
        struct = np.array([((self.to.strides[0], self.source.strides[0]), numbers)], layout)[0]
        args = (self.to.heap.world, self.to, self.source, struct)
        return kernel, max(math.ceil(self.tiles / teams), 1), self.threads, args

    def run(self, options: dict[str, Any]) -> Run:
        return self.to.heap.launch(self.by, *self.launch(), **options)


def _box(
    to: Symmetric, source: Symmetric, start: Any, boundary: Any
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    given = [
        None if corner is None else tuple(corner) if np.iterable(corner) else (corner,)
        for corner in (start, boundary)
    ]
    n = next((len(corner) for corner in given if corner is not None), min(len(source.shape), 2))
    if n not in (1, 2) or len(to.shape) != len(source.shape) or len(to.shape) - n not in (0, 1):
        raise ValueError(
            f"a box has 1 or 2 dimensions, and both arrays have as many or one more, but this has "
            f"{n}, for the shapes {to.shape} and {source.shape}"
        )
    if boundary is None and to.shape[-n:] != source.shape[-n:]:
        raise ValueError(f"the shapes {to.shape} and {source.shape} differ, so give a boundary")
    start = tuple(whole_number("start", each) for each in given[0] or (0,) * n)
    boundary = tuple(whole_number("boundary", each) for each in given[1] or source.shape[-n:])
    if len(start) != len(boundary):
        raise ValueError(f"start {start} and boundary {boundary} differ in length")
    if any(begin > end for begin, end in zip(start, boundary, strict=True)):
        raise ValueError(f"the box is inverted: start {start} is past boundary {boundary}")
    for name, array in (("destination", to), ("source", source)):
        if any(end > size for end, size in zip(boundary, array.shape[-n:], strict=True)):
            raise ValueError(f"boundary {boundary} is outside the {name}'s shape {array.shape}")
    return start, boundary


def _as_tiles(array: Symmetric, dimensions: int) -> Symmetric:
    if len(array.shape) > dimensions:
        return array
    return array.strided((1, *array.shape), (0, *array.strides))


def _folds_onto_itself(extents: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    steps = [(size, abs(stride)) for size, stride in zip(extents, strides, strict=True) if size > 1]
    if len(steps) < 2 or 0 in (stride for _, stride in steps):
        return any(stride == 0 for _, stride in steps)
    (rows, down), (columns, along) = steps
    common = math.gcd(down, along)  # i rows equal j columns first at their least common multiple
    return along // common < rows and down // common < columns


def _share(a: Symmetric, b: Symmetric) -> bool:
    """NumPy solves this from the strides alone, so its stand-in memory is never touched."""
    memory = np.empty(a.allocation.size // a.dtype.itemsize, np.uint8)
    x, y = (np.ndarray(each.shape, np.uint8, memory, each.first, each.strides) for each in (a, b))
    return bool(np.shares_memory(x, y))
