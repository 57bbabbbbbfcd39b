import numpy as np
import pytest
from safetensors.numpy import load_file

from labkit.topics import escha
from labkit.topics.escha import codec
from tests.topics.escha import DATA, LINEAR, relative_error, same_bits

VECTORS = dict(np.load(DATA / "codec_vectors.npz"))


@pytest.mark.parametrize("codebook", codec.CODEBOOKS)
def test_every_window_has_exllamav3s_value(codebook):
    assert same_bits(codec.codebook_values(codebook), VECTORS[f"codebook_{codebook}"])


@pytest.mark.parametrize("codebook", codec.CODEBOOKS)
@pytest.mark.parametrize("bits", range(1, 9))
def test_both_decoders_equal_exllamav3s(bits, codebook, backend):
    code, expected = VECTORS[f"k{bits}_code"], VECTORS[f"k{bits}_{codebook}"]
    assert same_bits(escha.decode(code, codebook), expected)
    result = escha.run_decode(code, codebook, backend=backend)
    assert same_bits(result.values, expected) and not result.run.findings


@pytest.mark.parametrize("codebook", codec.CODEBOOKS)
def test_the_kernel_has_every_windows_value(codebook, backend):
    """At 8 bits, a ring of all pairs of bytes has every window at an odd symbol."""
    code = (
        np.arange(2**16, dtype=">u2")
        .view(">u4")
        .astype(np.uint32)
        .view(np.int16)
        .reshape(8, 64, 128)
    )
    values = codec.to_symbol_order(escha.run_decode(code, codebook, backend=backend).values)
    assert same_bits(values.ravel()[1::2], VECTORS[f"codebook_{codebook}"])


def test_eschalabs_tiles_and_a_code_with_gaps():
    tensors = load_file(LINEAR)
    for prefix in ("k2.", "k3."):
        code, inner = tensors[prefix + "escha_code"], tensors[prefix + "inner"]
        assert same_bits(escha.decode(code), inner)
        assert same_bits(escha.decode(np.asfortranarray(code)), inner)
        assert same_bits(escha.run_decode(code[:, 2:5]).values, inner[:, 32:80])


def test_real_qwen_blocks(shared, backend):
    path = shared / "data" / "escha" / "real_qwen38_k5.safetensors"
    tensors = load_file(path)
    assert len(escha.list_layers(path)) == 4
    for name in escha.list_layers(path):
        layer, x = escha.load_linear(path, name), tensors[name.split(".")[0] + ".x"]
        assert same_bits(escha.decode(layer.code), tensors[name + ".inner"])
        assert same_bits(
            escha.run_decode(layer.code, backend=backend).values, tensors[name + ".inner"]
        )
        assert relative_error(layer.weight(), tensors[name + ".weight_q"]) < 5e-4
        for rows in (1, 16):
            assert (
                relative_error(layer(x[:rows], backend), x[:rows] @ tensors[name + ".weight_q"])
                < 1e-3
            )


@pytest.mark.parametrize("bits", range(1, 9))
def test_packing_gives_back_the_code(bits):
    code = VECTORS[f"k{bits}_code"]
    assert same_bits(codec.pack(codec.windows_of(code), bits), code)


@pytest.mark.parametrize(
    ("code", "codebook", "error", "message"),
    [
        (np.zeros((1, 1, 32), np.int32), "mcg", TypeError, "int16, not int32"),
        ([[[0] * 32]], "mcg", TypeError, "not list"),
        (np.zeros((1, 32), np.int16), "mcg", ValueError, r"not \(1, 32\)"),
        (np.zeros((1, 1, 20), np.int16), "mcg", ValueError, "1 to 8 bits"),
        (np.zeros((0, 1, 32), np.int16), "mcg", ValueError, r"not \(0, 1, 32\)"),
        (np.zeros((1, 1, 32), np.int16), "MCG", ValueError, "3inst, mcg, mul1"),
    ],
)
@pytest.mark.parametrize("decoder", [escha.decode, escha.run_decode])
def test_what_is_no_code_is_refused(decoder, code, codebook, error, message):
    with pytest.raises(error, match=message):
        decoder(code, codebook)
