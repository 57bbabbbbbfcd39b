"""The Triton kernel of `labkit bench emulator`. Run as a program, it times Triton's interpreter."""

import json

import triton
import triton.language as tl

from labkit.cli.speed import attention as sizes

KEYS, HEAD, M, N = map(tl.constexpr, (sizes.KEYS, sizes.HEAD, sizes.TILE_QUERIES, sizes.TILE_KEYS))


@triton.jit
def attention(q: tl.tensor, k: tl.tensor, v: tl.tensor, out: tl.tensor) -> None:
    """A tile of queries at a time, with a running maximum."""
    # Tensors go on the left: the interpreter takes a constexpr times a tensor for a constexpr.
    query, channel = tl.program_id(0) * M + tl.arange(0, M), tl.arange(0, HEAD)[None, :]
    queries = tl.load(q + query[:, None] * HEAD + channel)
    highest, weight = tl.full([M], -float("inf"), tl.float32), tl.zeros([M], tl.float32)
    total = tl.zeros((M, HEAD), tl.float32)
    for first in range(0, KEYS, N):
        key = first + tl.arange(0, N)
        scores = tl.dot(queries, tl.load(k + key[:, None] * HEAD + channel).T) * HEAD**-0.5
        higher = tl.maximum(highest, tl.max(scores, 1))
        powers, decay = tl.exp(scores - higher[:, None]), tl.exp(highest - higher)
        values = tl.load(v + key[:, None] * HEAD + channel)
        total = tl.dot(powers.to(values.dtype), values, total * decay[:, None])
        highest, weight = higher, weight * decay + tl.sum(powers, 1)
    tl.store(out + query[:, None] * HEAD + channel, total / weight[:, None])


if __name__ == "__main__":
    import torch

    work = sizes.work()
    timing = work.time(lambda *args: attention[work.grid](*map(torch.from_numpy, args)), 3, 1)
    print(json.dumps(timing.samples))
