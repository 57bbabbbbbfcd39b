import numpy as np
import pytest

from labkit.topics import qk
from tests import cute
from tests.sweeps import sweep

LAYOUTS = [(swizzle, major) for major in ("K", "MN") for swizzle in (0, 32, 64, 128)]


@pytest.fixture(params=["sm_100a", "sm_90a", pytest.param("gpu", marks=pytest.mark.gpu)])
def path(request):
    if request.param == "gpu":
        return {"arch": "sm_90a", "backend": "gpu"}
    return {"arch": request.param, "backend": "emulator"}


def operands(queries, keys, head):
    rng = np.random.default_rng(0)
    return rng.normal(size=(queries, head)), rng.normal(size=(keys, head))


@pytest.mark.parametrize(("swizzle", "major"), sweep(LAYOUTS, quick=[(0, "K"), (128, "MN")]))
@pytest.mark.parametrize("shape", [(1, 128, 64), (130, 77, 128)])
def test_every_element_matches_float64(path, swizzle, major, shape):
    result = qk.scores(*operands(*shape), swizzle=swizzle, major=major, **path)
    exact = result.q.astype("f8") @ result.k.astype("f8").T / np.sqrt(shape[2])
    np.testing.assert_allclose(result.values, exact, rtol=0, atol=1e-5)
    assert qk.element_gate(result).passed and not result.run.findings


@pytest.mark.parametrize("arch", ["sm_100a", "sm_90a"])
def test_the_result_does_not_depend_on_the_schedule(arch):
    runs = [qk.scores(*operands(40, 70, 64), arch=arch, seed=n, check=True) for n in range(4)]
    assert all(np.array_equal(each.values, runs[0].values) for each in runs)
    assert not any(each.run.findings for each in runs)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "claim",
    [
        None,
        qk.Claim(16, 512, 128),
        qk.Claim(16, 1024, 64),
        qk.Claim(128, 256),
        qk.Claim(1024, 2048, 128, "MN"),
    ],
)
def test_the_h100_fetches_what_the_tcgen05_path_does_right_or_wrong(claim):
    inputs = operands(128, 64, 64)
    on_gpu = qk.scores(*inputs, swizzle=128, claim=claim, arch="sm_90a", backend="gpu")
    emulated = qk.scores(*inputs, swizzle=128, claim=claim, arch="sm_100a", check=True)
    assert np.array_equal(on_gpu.values, emulated.values)
    assert qk.element_gate(on_gpu).passed == (claim is None)


@pytest.mark.parametrize(("arch", "key"), [("sm_100a", "desc_sm100"), ("sm_90a", "desc_sm90")])
@pytest.mark.parametrize("case", cute.TILES[:8], ids=cute.tile_name)
def test_the_kernel_stores_and_describes_q_as_cute_does(case, arch, key):
    options = {"swizzle": cute.SWIZZLES[case["swizzle"]], "major": case["major"]}
    result = qk.scores(*operands(128, 64, 64), arch=arch, trace=True, **options)
    start = (result.q_descriptor & 0x3FFF) * 16
    assert result.q_descriptor - (start - case["base"]) // 16 == int(case[key][0][0], 16)
    stored = result.run.trace.shared().view(np.uint16)[(start + cute.offsets(case)) // 2]
    assert np.array_equal(stored, result.q.view(np.uint16))


def test_the_one_query_case_and_what_the_cosine_gate_lets_through():
    q, k = qk.one_query_case()
    unrounded = q @ k.T / 8
    np.testing.assert_allclose(
        unrounded[0, :4], [0.115813, 0.047807, -0.130606, -0.033781], atol=1e-6
    )
    result = qk.scores(qk.truncate_to_bf16(q), qk.truncate_to_bf16(k))
    assert np.abs(result.values - unrounded).max() == pytest.approx(0.00175, abs=5e-6)
    assert qk.element_gate(result).error.max() == pytest.approx(4.5e-8, abs=5e-10)

    last_missing = result.values * (np.arange(128) < 127)
    assert qk.cosine(last_missing, unrounded) == pytest.approx(0.9916, abs=5e-5)
    for wrong in (result.values * 8, result.values * 2, last_missing):
        assert qk.cosine_gate(wrong, unrounded) and not qk.element_gate(result, wrong)
    assert not qk.cosine_gate(result.values * np.nan, unrounded)
    assert qk.element_gate(result, result.values * np.nan).wrong.all()


@pytest.mark.parametrize(
    ("shapes", "options", "message"),
    [
        (((1, 32), (8, 32)), {}, "head size"),
        (((1, 64), (8, 128)), {}, r"\(1, 64\) and \(8, 128\)"),
        (((0, 64), (8, 64)), {}, "empty"),
        (((1, 64), (8, 64)), {"swizzle": 16}, "swizzle"),
        (((1, 64), (8, 64)), {"major": "N"}, "major"),
        (((1, 64), (8, 64)), {"arch": "sm_80"}, "arch"),
        (((1, 64), (8, 64)), {"claim": qk.Claim(1, 64)}, "lbo must be a multiple of 16"),
    ],
)
def test_unsupported_input_is_refused(shapes, options, message):
    with pytest.raises(ValueError, match=message):
        qk.scores(*map(np.ones, shapes), **options)
