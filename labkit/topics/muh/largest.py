"""Top k."""

import math
from typing import Any

import numpy as np

from labkit.core.options import whole_number
from labkit.hardware.targets import WARP
from labkit.topics.arrays import array_module, with_stream
from labkit.topics.muh import variants
from labkit.topics.muh.fitting import runnable
from labkit.topics.muh.launches import Output, flat, policy_for, resident_blocks, tiles
from labkit.topics.muh.names import Algorithm

MAX_SORTED = 2**14  # the sort's work is k squared
_SELECTION_WORDS = 6  # the size of `Selection` in topk.cuh


def topk(
    values: Any,
    k: int,
    policy: Any = None,
    *,
    largest: bool = True,
    sorted: bool = True,
    **options: Any,
) -> Output:
    """The `k` largest of `values`, or all if there are fewer, with their flat `indices`.

    NaN counts as largest. Of the keys that tie for the last places, any may be chosen.
    """
    xp = array_module(values)
    values = flat(xp, values)
    k = min(whole_number("k", k), values.size)
    if sorted and k > MAX_SORTED:
        raise ValueError(f"k is {k:,}, but at most {MAX_SORTED:,} are sorted; pass sorted=False")
    policy = policy_for(Algorithm.topk, policy, key_size=values.itemsize)
    variant = variants.topk(policy, values.dtype)
    count_digits, gather, sort_winners = runnable(variant)

    keys, options = values.view(f"u{values.itemsize}"), with_stream(xp, options)
    common = (keys, keys.size, _order(values.dtype, largest), k)
    blocks = min(tiles(keys.size, policy), resident_blocks(count_digits, policy))
    tops, bins = range(8 * keys.itemsize, 0, -policy.bits_per_pass), 2**policy.bits_per_pass
    zeros = xp.zeros(_SELECTION_WORDS + len(tops) * bins, np.uint32)
    selection, counts = zeros[:_SELECTION_WORDS], zeros[_SELECTION_WORDS:].reshape(-1, bins)
    runs = []
    for top, histogram in zip(tops, counts, strict=True):
        width = min(top, policy.bits_per_pass)
        digit = (top - width, width, histogram)
        runs.append(count_digits(blocks, (*common, *digit, selection), options))

    winners, indices = xp.empty(k, keys.dtype), xp.empty(k, np.int64)
    runs.append(gather(blocks, (*common, selection, winners, indices), options))
    if sorted and k > 1:
        unsorted = winners, indices
        winners, indices = map(xp.empty_like, unsorted)
        grid, block = math.ceil(k / variants.SORTING_WARPS), (WARP, variants.SORTING_WARPS)
        args = (*unsorted, *common[2:], winners, indices)
        runs.append(sort_winners.kernel(grid, block, args, **options))
    return Output(winners.view(values.dtype), tuple(runs), variant, indices)


def _order(dtype: np.dtype, largest: bool) -> np.void:
    bits, unsigned = 8 * dtype.itemsize, f"u{dtype.itemsize}"
    sign = 0 if dtype.kind == "u" else 2 ** (bits - 1)
    infinity = 0 if dtype.kind in "iu" else np.array(np.inf, dtype).view(unsigned)
    fields = [(name, unsigned) for name in ("sign", "infinity", "reverse")]
    return np.array([(sign, infinity, 2**bits - 1 if largest else 0)], fields)[0]
