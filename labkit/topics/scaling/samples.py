"""What the lesson multiplies: real weights, and made-up activations."""

import numpy as np

from labkit.topics import escha


def sample_weights(rows: int = 128, depth: int = 128) -> np.ndarray:
    """[outputs, inputs] of MiniLM. Only 128 x 128 are shipped, so more are shuffled copies."""
    real, rng = escha.sample_weights().T, np.random.default_rng(0)
    down, across = -(-rows // len(real)), -(-depth // len(real))
    copies = [
        [rng.permutation(real) if i or j else real for j in range(across)] for i in range(down)
    ]
    return np.block(copies)[:rows, :depth]


def sample_activations(tokens: int = 8, depth: int = 128) -> np.ndarray:
    return np.random.default_rng(1).normal(size=(tokens, depth))
