"""1.5, 2.5 and 3.5 bits a weight. The expected windows are read from the ring a bit at a time."""

import numpy as np
import pytest

from labkit.topics import escha
from labkit.topics.escha import codec
from labkit.topics.escha.layer import Linear
from tests.topics.escha import relative_error, same_bits

pytestmark = pytest.mark.parametrize("bits", [1.5, 2.5, 3.5])


def windows(tile, bits):
    ring = "".join(f"{word:032b}" for word in tile.view(np.uint32))
    ends = np.cumsum([int(bits), int(bits) + 1] * 128) + len(ring)
    return [int((ring + ring)[end - 16 : end], 2) for end in ends]


def test_both_decoders_follow_the_definition(bits, backend):
    code = codec.random_code(bits, (2, 3))
    states = np.array([[windows(tile, bits) for tile in row] for row in code])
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
