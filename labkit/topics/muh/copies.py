"""Batched memcpy."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from labkit.core.buffers import ArrayInfo, is_array, pointers
from labkit.results import Run
from labkit.support.words import counted
from labkit.topics.arrays import array_module, with_stream
from labkit.topics.muh import variants
from labkit.topics.muh.fitting import runnable
from labkit.topics.muh.launches import MAX_ELEMENTS, Output, policy_for, resident_blocks, tiles
from labkit.topics.muh.names import Algorithm


def batch_memcpy(
    sources: Iterable[Any], destinations: Iterable[Any], policy: Any = None, **options: Any
) -> Output:
    """Copy the bytes of each source into its destination, which `values` then lists."""
    sources, destinations = list(sources), list(destinations)
    sizes = _checked_sizes(sources, destinations)
    policy = policy_for(Algorithm.batch_memcpy, policy)
    if sum(sizes) // policy.small_buffer.block_level_tile_size + len(sizes) > MAX_ELEMENTS:
        raise ValueError(f"the buffers make more than {MAX_ELEMENTS:,} tiles")
    xp = array_module(*sources, *destinations)
    if xp is not np and any(isinstance(each, np.ndarray) for each in sources + destinations):
        raise TypeError("the buffers must all be NumPy arrays, or all be device arrays")
    tables = pointers(sources), pointers(destinations), xp.asarray(sizes, np.int32)
    runs = copy_by_tables(*tables, sum(sizes), policy, options)
    return Output(destinations, runs, variants.batch_memcpy(policy))


def copy_by_tables(
    sources: Any, destinations: Any, sizes: Any, total: int, policy: Any, options: dict[str, Any]
) -> tuple[Run, Run]:
    """The launches alone, for tables of addresses that are already checked."""
    copy_small, copy_large = runnable(variants.batch_memcpy(policy))
    xp, count = array_module(sizes), len(sizes)
    blocks, options = tiles(count, policy), with_stream(xp, options)
    posts = xp.zeros(2 * blocks, np.uint64)
    queue = xp.empty(count + 1, np.uint32), xp.empty(count + 1, np.uint32)
    worth_starting = total // policy.small_buffer.block_level_tile_size
    large_blocks = min(worth_starting, 4 * resident_blocks(copy_large, policy))
    return (
        copy_small(blocks, (sources, destinations, sizes, count, posts, *queue), options),
        copy_large(large_blocks, (sources, destinations, sizes, *queue), options),
    )


def _checked_sizes(sources: Sequence[Any], destinations: Sequence[Any]) -> list[int]:
    if len(sources) != len(destinations):
        given = counted(len(sources), "source"), counted(len(destinations), "destination")
        raise ValueError("it was given {}, but {}".format(*given))
    sizes, spans = [], []
    for number, pair in enumerate(zip(sources, destinations, strict=True)):
        names = f"sources[{number}]", f"destinations[{number}]"
        source, destination = map(_span, names, pair)
        size, room = source[1] - source[0], destination[1] - destination[0]
        if size != room:
            raise ValueError(f"{names[0]} has {counted(size, 'byte')}, but {names[1]} has {room}")
        if size > MAX_ELEMENTS:
            raise ValueError(f"{names[0]} has {size:,} bytes, past the limit of {MAX_ELEMENTS:,}")
        sizes.append(size)
        spans += [source, destination] if size else []
    _refuse_overlaps(spans)
    return sizes


def _span(name: str, array: Any) -> tuple[int, int, str]:
    if not is_array(array):
        raise TypeError(f"{name} must be an array, not a {type(array).__name__}")
    info = ArrayInfo.of(array)
    if info.order == "A":
        raise ValueError(f"{name} is not contiguous")
    if name.startswith("destinations") and not info.writable:
        raise ValueError(f"{name} is read-only")
    return *info.bounds, name


def _refuse_overlaps(spans: list[tuple[int, int, str]]) -> None:
    """The copies run in no order, so only sources may share bytes."""
    furthest = {"sources": (0, ""), "destinations": (0, "")}
    for start, end, name in sorted(spans):
        side = name.partition("[")[0]
        rivals = furthest.values() if side == "destinations" else [furthest["destinations"]]
        reach, other = max(rivals)
        if start < reach:
            raise ValueError(f"{name} overlaps {other}")
        furthest[side] = max(furthest[side], (end, name))
