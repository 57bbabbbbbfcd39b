from pathlib import Path

import numpy as np

DATA = Path(__file__).parents[2] / "data" / "escha"
LINEAR = DATA / "escha_linear.safetensors"


def relative_error(values, expected):
    values, expected = (np.asarray(array).astype(np.float64) for array in (values, expected))
    assert values.shape == expected.shape
    return np.linalg.norm(values - expected) / np.linalg.norm(expected)


def same_bits(a, b):
    return a.dtype == b.dtype and a.shape == b.shape and a.tobytes() == b.tobytes()
