import tracemalloc
from itertools import product

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from labkit.topics import escha
from tests.sweeps import sweep
from tests.topics.escha import DATA, LINEAR, relative_error

TENSORS = load_file(LINEAR)
K2 = {name.removeprefix("k2."): value for name, value in TENSORS.items() if name.startswith("k2.")}
ESCHA = {name: value for name, value in K2.items() if name.startswith("escha") or name == "bias"}
MARKERS = {"mcg": np.array(-877912083, np.int32), "mul1": np.array(0x83DCD12D - 2**32, np.int32)}
EXLLAMA = {
    "trellis": K2["escha_code"],
    "suh": K2["escha_rin"] * K2["escha_s_in"],
    "svh": K2["escha_rout"] * K2["escha_s_out"],
    "mcg": MARKERS["mcg"],
    "bias": K2["bias"],
}


def saved(folder, tensors, file="model.safetensors"):
    save_file({f"a.b.{k}": v.copy() for k, v in tensors.items() if v is not None}, folder / file)
    return folder / file


def sylvester(blocks):
    matrix = np.ones((1, 1))
    for _ in range(7):
        matrix = np.block([[matrix, matrix], [matrix, -matrix]]) / np.sqrt(2)
    return np.kron(np.eye(blocks), matrix)


@pytest.mark.parametrize("prefix", sweep(["k2", "k3."], quick=["k3."]))
@pytest.mark.parametrize("rows", sweep([1, 2, 8, 13, 70], quick=[1, 13]))
def test_layers_give_eschalabs_outputs(prefix, rows, backend):
    x, y, y_bias = (
        TENSORS[f"{prefix[:2]}.{name}"][np.arange(rows) % 8] for name in ("x", "y", "y_bias")
    )
    result = escha.load_linear(LINEAR, prefix).run(x, backend=backend)
    assert result.values.dtype == np.float16 and not result.run.findings
    assert relative_error(result.values, y) < 1e-3
    assert relative_error(escha.load_linear(LINEAR, prefix, bias=True)(x, backend), y_bias) < 1e-3


def test_the_numpy_reference_gives_eschalabs_outputs():
    layer = escha.load_linear(LINEAR, "k2", bias=True)
    assert relative_error(layer.reference(K2["x"]), K2["y_bias"]) < 1e-3


def test_x_may_have_any_leading_axes():
    layer = escha.load_linear(LINEAR, "k2")
    assert relative_error(layer(K2["x"][0]), K2["y"][0]) < 1e-3
    assert relative_error(layer(K2["x"].reshape(2, 4, 256)), K2["y"].reshape(2, 4, 128)) < 1e-3
    with pytest.raises(ValueError, match=r"\[\.\.\., 256\]"):
        layer(K2["y"])


def test_exllamav3_applies_its_bias_unless_told_not_to(tmp_path):
    path = saved(tmp_path, EXLLAMA)
    assert relative_error(escha.load_linear(path, "a.b")(K2["x"]), K2["y_bias"]) < 1e-3
    assert relative_error(escha.load_linear(path, "a.b", bias=False)(K2["x"]), K2["y"]) < 1e-3


@pytest.mark.parametrize(
    ("bits", "codebook"),
    sweep(
        product(range(1, 9), ["3inst", "mcg", "mul1"]),
        quick=[(1, "3inst"), (2, "mcg"), (4, "mul1")],
    ),
)
def test_every_rate_and_codebook_with_old_style_signs(bits, codebook, tmp_path, backend):
    with np.load(DATA / "codec_vectors.npz") as vectors:
        code = np.tile(vectors[f"k{bits}_code"], (4, 3, 1))[:, :8]
        inner = np.tile(vectors[f"k{bits}_{codebook}"], (4, 3))[:, :128]
    su, sv = np.random.default_rng(0).integers(-(2**15), 2**15, (2, 8), np.int16)
    signs = [
        np.array([-1 if word >> b & 1 else 1 for word in s.tolist() for b in range(16)])
        for s in (su, sv)
    ]
    path = saved(tmp_path, {"trellis": code, "su": su, "sv": sv, codebook: MARKERS.get(codebook)})
    x = TENSORS["k3.x"]
    expected = x * signs[0] @ sylvester(1) @ inner @ sylvester(1) * signs[1]
    assert relative_error(escha.load_linear(path, "a.b")(x, backend), expected) < 1e-3


def test_shards_experts_padding_and_a_bf16_bias(tmp_path):
    stacked = {k: np.stack([np.zeros_like(v), v]) for k, v in ESCHA.items() if k != "escha_config"}
    stacked["bias"] = stacked["bias"].astype(ml_dtypes.bfloat16)
    config = np.array([16, 2, 2, 1, 2, 250, 100, 256, 128], np.int32)
    saved(tmp_path, {"escha_code": stacked.pop("escha_code")}, "1.safetensors")
    saved(tmp_path, stacked | {"escha_config": config}, "2.safetensors")
    x = K2["x"] * (np.arange(256) < 250)
    whole = escha.load_linear(LINEAR, "k2")(x) + stacked["bias"][1].astype("f4")
    assert (
        relative_error(
            escha.load_linear(tmp_path, "a.b", True, expert=1)(x[:, :250]), whole[:, :100]
        )
        < 1e-3
    )
    for expert in (None, 2):
        with pytest.raises(ValueError, match="has 2 experts"):
            escha.load_linear(tmp_path, "a.b", expert=expert)


def test_an_moe_keeps_its_fine_scales_and_its_bias_at_the_models_own_sizes(tmp_path):
    cut = {"escha_s_in": K2["escha_s_in"][:200], "escha_s_out": K2["escha_s_out"][:100]}
    tensors = ESCHA | cut | {"bias": None, "escha_bias": K2["bias"][:100]}
    stacked = {k: np.stack([v, v]) for k, v in tensors.items() if v is not None}
    config = np.array([16, 2, 2, 1, 2, 200, 100, 256, 128], np.int32)
    layer = escha.load_linear(
        saved(tmp_path, stacked | {"escha_config": config}), bias=True, expert=1
    )
    whole = escha.load_linear(LINEAR, "k2", bias=True).reference(K2["x"] * (np.arange(256) < 200))
    assert relative_error(layer(K2["x"][:, :200]), whole[:, :100]) < 1e-3


def test_an_exllamav3_layer_takes_the_models_own_width(tmp_path):
    layer, x = escha.load_linear(saved(tmp_path, EXLLAMA)), K2["x"] * (np.arange(256) < 129)
    assert np.array_equal(layer(x[:, :129]), layer(x))
    with pytest.raises(ValueError, match="only padding"):
        layer(x[:, :128])
    assert np.array_equal(layer.reference(x[:, :129].tolist()), layer.reference(x))
    with pytest.raises(ValueError, match="only padding"):
        layer.reference(x[:, :128])


def test_a_tensor_in_two_shards_must_be_the_same_in_both(tmp_path):
    saved(tmp_path, EXLLAMA), saved(tmp_path, {"suh": EXLLAMA["suh"]}, "more.safetensors")
    assert relative_error(escha.load_linear(tmp_path)(K2["x"]), K2["y_bias"]) < 1e-3
    saved(tmp_path, {"suh": -EXLLAMA["suh"]}, "more.safetensors")
    with pytest.raises(ValueError, match=r"model\.safetensors and more\.safetensors .* a\.b\.suh"):
        escha.load_linear(tmp_path)


@pytest.mark.parametrize(
    "key", ["7.up_proj.shared_suh", "up_proj.shared_suh", "shared_suh", "shared_h.up_proj.suh"]
)
def test_experts_may_share_a_scale(key, tmp_path):
    own = {f"mlp.experts.7.up_proj.{k}": v for k, v in EXLLAMA.items() if k != "suh"}
    save_file(own | {f"mlp.experts.{key}": EXLLAMA["suh"]}, tmp_path / "model.safetensors")
    assert relative_error(escha.load_linear(tmp_path)(K2["x"]), K2["y_bias"]) < 1e-3


def test_the_rest_of_the_file_is_not_loaded(tmp_path):
    path = saved(tmp_path, ESCHA | {"other.weight": np.zeros(2**25, np.uint8)})
    tracemalloc.start()
    escha.load_linear(path, "a.b")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**20


def test_a_wrong_prefix_lists_the_layers():
    with pytest.raises(KeyError, match=r"no layer 'k4'\. It has: k2, k3"):
        escha.load_linear(LINEAR, "k4")


@pytest.mark.parametrize(
    ("tensors", "options", "message"),
    [
        (ESCHA | {"escha_rin": None}, {}, "has no escha_rin"),
        (ESCHA | {"escha_s_in": K2["escha_s_out"]}, {}, r"escha_s_in is \(128,\)"),
        (ESCHA | {"escha_config": np.array([16, 3, 2, 1, 256, 128])}, {}, "does not describe"),
        (ESCHA | {"escha_config": np.array([16, 2, 2, 7, 256, 128])}, {}, "codebook 7"),
        (ESCHA | {"bias": None}, {"bias": True}, "has no bias"),
        (ESCHA, {"expert": 0}, "has no experts"),
        (EXLLAMA | {"svh": EXLLAMA["suh"]}, {}, r"output scale is \(256,\)"),
        (EXLLAMA | {"trellis": K2["escha_code"][:, :, :20]}, {}, "1 to 8 bits"),
        (EXLLAMA | {"trellis": K2["escha_code"].view(np.int32)}, {}, "trellis is I32, not I16"),
        (EXLLAMA | {"suh": EXLLAMA["suh"].astype(np.int16)}, {}, "suh is I16, not F16"),
        (EXLLAMA | {"svh": EXLLAMA["svh"].astype(ml_dtypes.float8_e4m3fn)}, {}, "svh is F8_E4M3"),
        (EXLLAMA | {"trellis": K2["escha_code"][:3]}, {}, "multiples of 128"),
        (EXLLAMA | MARKERS, {}, "both mcg and mul1"),
        (EXLLAMA | {"mcg": np.array(5)}, {}, "not the standard one"),
    ],
)
def test_a_layer_that_makes_no_sense_is_refused(tensors, options, message, tmp_path):
    with pytest.raises(ValueError, match=rf"layer 'a\.b'.*{message}"):
        escha.load_linear(saved(tmp_path, tensors), "a.b", **options)


def test_a_layer_says_which_it_is_and_the_first_is_the_default(tmp_path):
    assert "'k2' of escha_linear.safetensors: 256 x 128" in repr(escha.load_linear(LINEAR))
    save_file({"weight": np.zeros(1)}, tmp_path / "plain.safetensors")
    with pytest.raises(ValueError, match="not in this format"):
        escha.load_linear(tmp_path)
    with pytest.raises(FileNotFoundError, match=r"no file or folder /.*absent"):
        escha.load_linear("absent")


def test_a_truncated_or_absent_file_is_refused(tmp_path):
    with pytest.raises(FileNotFoundError):
        escha.load_linear(tmp_path, "k2")
    (tmp_path / "cut.safetensors").write_bytes(LINEAR.read_bytes()[:-1])
    with pytest.raises(ValueError, match="not a whole safetensors file"):
        escha.load_linear(tmp_path / "cut.safetensors", "k2")


@pytest.mark.gpu
def test_a_layer_on_device_arrays_can_be_called_again_and_timed():
    import cupy

    import labkit

    layer, x = escha.load_linear(LINEAR, "k2", bias=True), cupy.asarray(K2["x"])
    for rows in (1, 8, 1):
        assert relative_error(layer(x[:rows], splits=2).get(), K2["y_bias"][:rows]) < 1e-3
    assert labkit.benchmark(layer, (x,), rotate=False).median > 0
