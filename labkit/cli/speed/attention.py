"""The attention of `labkit bench emulator`, as Triton compiled it for sm_100."""

from pathlib import Path

import numpy as np

from labkit.cli.speed.work import Work

QUERIES, KEYS, HEAD = 512, 768, 64
TILE_QUERIES, TILE_KEYS = 128, 64
NAME = f"Triton's attention, {QUERIES} x {KEYS}"
PTX = Path(__file__).with_name("attention_sm100.ptx")  # of `triton_work.attention`
SHARED_BYTES = 49184


def work() -> Work:
    rng = np.random.default_rng(0)
    q, k, v = (rng.normal(size=(rows, HEAD)).astype(np.float16) for rows in (QUERIES, KEYS, KEYS))
    weights = np.exp(q.astype(float) @ k.astype(float).T / np.sqrt(HEAD))
    weights /= weights.sum(axis=1, keepdims=True)
    # The kernel rounds each weight to fp16, which is a relative 2^-11 at most.
    tolerance = 2**-10 * weights @ np.abs(v)
    expected = (weights @ v).astype(np.float32)
    return Work((QUERIES // TILE_QUERIES,), (128,), (q, k, v), expected, tolerance)
