"""1.5, 2.5 and 3.5 bits a weight. The expected windows are from exllamav3's own kernel."""

import numpy as np
import pytest

from labkit.topics import escha
from labkit.topics.escha import codec
from labkit.topics.escha.layer import Linear
from tests.sweeps import sweep
from tests.topics.escha import DATA, relative_error, same_bits

pytestmark = pytest.mark.parametrize("bits", sweep([1.5, 2.5, 3.5], quick=[2.5]))


def test_both_decoders_equal_exllamav3s(bits, backend):
    with np.load(DATA / "half_bits.npz") as recorded:
        code, states = recorded[f"{bits}_code"], recorded[f"{bits}_windows"]
    expected = codec.to_matrix(codec.codebook_values("mul1")[states])
    assert same_bits(escha.decode(code, "mul1"), expected)
    assert same_bits(escha.run_decode(code, "mul1", backend=backend).values, expected)
    drawn = escha.weight_explorer(code, "mul1").picture.body
    assert f">bit {256 * bits - 1:.0f}," in drawn and f">bit {256 * bits:.0f}," not in drawn


def test_a_layer_runs(bits, backend):
    rng = np.random.default_rng(0)
    scales = rng.normal(size=256).astype("f4") / 16, rng.normal(size=128).astype("f4")
    layer = Linear(codec.random_code(bits, (16, 8)), *scales, 256, 128, "mul1")
    for rows in (1, 8):
        result = layer.run(x := rng.normal(size=(rows, 256)).astype("f2"), backend=backend)
        assert relative_error(result.values, layer.reference(x)) < 1e-3 and not result.run.findings
    assert f"{bits} bits" in repr(layer)
