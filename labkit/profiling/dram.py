"""The bytes that a whole grid moves to and from DRAM, judging by what neighbouring blocks share."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from labkit.profiling.caches import bytes_in, halves_of, merged
from labkit.profiling.sampling import Sampled
from labkit.profiling.tally import Stream

Rounding = Callable[[np.ndarray], np.ndarray]  # of masks of words, up to what is moved together
_MARGIN = 1.1  # within which two extrapolated sizes count as equal


def dram_bytes(
    sample: Sampled, scale: float, l2_bytes: int, rounded: Rounding
) -> dict[int, list[float]]:
    """By PTX position, the bytes that the sampled blocks read and those that they write."""
    traffic = sample.spread.traffic
    new: dict[Stream, float] = defaultdict(float)  # to one block or another, in the whole grid
    for each in traffic.values():
        for stream, size in each.new_bytes.items():
            new[stream] += scale * size
    # Neighbouring blocks run at about the same time, so L2 keeps whatever they share. Blocks that
    # each take one word of a sector seem to share it all, but their words are still new.
    words = {each: size * _unshared(sample, each, np.asarray) for each, size in new.items()}
    wanted = {
        each: max(
            size * _unshared(sample, each, rounded), words[each], _seen(sample, each, rounded)
        )
        for each, size in new.items()
    }
    # More than an array's size is read again much later, and is then in L2 only if there is room.
    read_again = {each.base: each.size for each in new if wanted[each] > _MARGIN * each.size}
    missing = max(1 - l2_bytes / sum(read_again.values()), 0) if read_again else 1

    found: dict[int, list[float]] = defaultdict(lambda: [0, 0])
    for pc, each in traffic.items():
        for stream, size in (+each.new_bytes).items():
            first_time = min(wanted[stream], stream.size)
            moved = (first_time + missing * (wanted[stream] - first_time)) * size / new[stream]
            found[pc][stream.writes] += moved
            has_gaps = _MARGIN * words[stream] < first_time
            if stream.writes and has_gaps and stream._replace(writes=False) not in new:
                found[pc][0] += moved  # what is not written has to be read first
    return found


def _seen(sample: Sampled, stream: Stream, rounded: Rounding) -> int:
    """Distant blocks may share less than neighbours do, but the grid moves at least these bytes."""
    parts = sample.spread.new_lines[stream]
    numbers = np.concatenate([each.numbers for each in parts])
    return bytes_in(rounded(merged(numbers, np.concatenate([each.words for each in parts]))[1]))


def _unshared(sample: Sampled, stream: Stream, rounded: Rounding) -> float:
    """A block's bytes that no earlier neighbour has touched, as a share of its halves of lines."""
    tally = sample.neighbours
    if not (parts := tally.new_lines.get(stream)):
        return 1
    owners = np.concatenate([each.owners for each in parts])
    numbers = np.concatenate([each.numbers for each in parts])
    words = np.concatenate([each.words for each in parts])

    def together(blocks: int) -> int:
        return bytes_in(rounded(merged(numbers[owners < blocks], words[owners < blocks])[1]))

    apart = bytes_in(halves_of(merged(numbers * tally.blocks + owners, words)[1]))
    if not sample.weights:
        return together(tally.blocks) / apart
    added = np.diff([together(blocks) for blocks in range(tally.blocks + 1)])
    return float(np.average(added, weights=sample.weights)) * tally.blocks / apart
