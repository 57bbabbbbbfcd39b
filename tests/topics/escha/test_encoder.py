import numpy as np
import pytest

from labkit.topics import escha
from tests.topics.escha import relative_error, same_bits

SPREAD = 1.2437


@pytest.mark.parametrize(("bits", "known_error"), [(2, 0.0687), (3, 0.0176)])
def test_the_error_on_gaussian_weights_is_the_formats(bits, known_error):
    weights = np.random.default_rng(0).normal(size=(128, 128))
    decoded = escha.decode(escha.encode(weights * SPREAD, bits)).astype(np.float64) / SPREAD
    assert np.mean((decoded - weights) ** 2) == pytest.approx(known_error, rel=0.03)


@pytest.mark.parametrize("codebook", ["3inst", "mcg", "mul1"])
@pytest.mark.parametrize("bits", [1, 3, 5, 8])
def test_weights_that_a_ring_can_hold_are_found_exactly_seam_included(bits, codebook):
    weights = escha.decode(escha.random_code(bits, (1, 2)), codebook)
    assert same_bits(escha.decode(escha.encode(weights, bits, codebook), codebook), weights)


def test_a_quantised_layer_is_near_its_weights_and_keeps_pruned_channels():
    weight = np.vstack([escha.sample_weights()[:, ::-1], escha.sample_weights().T * 5])
    weight[:, 7] = 0
    layer, x = escha.quantize(weight, 4), np.random.default_rng(0).normal(size=(3, 256))
    assert relative_error(layer.weight(), weight) < 1.15 * 2.0**-4
    assert relative_error(layer(x), x @ weight) < 0.1 and not layer(x)[:, 7].any()


@pytest.mark.parametrize(
    ("matrix", "bits", "message"),
    [
        (np.zeros((16, 17)), 2, "multiples of 16"),
        (np.zeros((16, 16)), 9, "from 1 to 8"),
        (np.full((16, 16), np.nan), 2, "not finite"),
        (np.full((16, 16), 1e20), 2, "scale the matrix"),
        (np.broadcast_to(0.0, (2**16, 2**16)), 2, "past the limit"),
    ],
)
def test_bad_input_is_refused(matrix, bits, message):
    with pytest.raises(ValueError, match=message):
        escha.encode(matrix, bits)
