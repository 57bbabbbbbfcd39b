"""`from_triton`, with launches written as Triton's users write them."""

import inspect
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

import labkit
from tests.from_triton import test_triton as expected

triton = pytest.importorskip("triton")
tl = triton.language
libdevice = pytest.importorskip("triton.language.extra.libdevice")
pytestmark = pytest.mark.slow


@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr, GUARD: tl.constexpr = True):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.load(x + at, at < n) + tl.load(y + at, at < n)
    tl.store(out + at, total, at < n if GUARD else None)


@triton.jit
def scale(x, rows, columns, strides, factor, bias):
    row, column = tl.arange(0, 16)[:, None], tl.arange(0, 16)[None, :]
    places, inside = x + row * strides[0] + column * strides[1], (row < rows) & (column < columns)
    values = tl.load(places, inside) * factor
    if bias is not None:
        values += tl.load(bias)
    tl.store(places, values, inside)


def vectors(n=1000):
    x, y = np.random.default_rng(0).random((2, n), np.float32)
    return x.copy(), y.copy(), np.zeros(n, np.float32)


def blocks_for(meta):
    return (triton.cdiv(meta["n"], meta["BLOCK"]),)


def test_a_grid_function_sees_the_arguments(backend):
    x, y, out = vectors()
    kernel = labkit.from_triton(add, "sm_90a", backend=backend)
    run = kernel[blocks_for](x, y, out, 1000, BLOCK=256, num_warps=2)
    assert np.array_equal(out, x + y) and not run.findings
    assert run.device.emulated == (backend == "emulator") and ".reqntid 64" in kernel.module.ptx


def test_it_specialises_on_alignment_as_triton_does():
    (x, y, out), kernel = vectors(1025), labkit.from_triton(add, check=True)
    kernel[(1,)](x, y, out, 1024, 1024)
    assert "ld.global.v4" in kernel.module.ptx
    out[:] = 0
    kernel[(1,)](x[1:], y[1:], out[1:], 1024, 1024)
    assert "ld.global.v4" not in kernel.module.ptx and np.array_equal(out[1:], (x + y)[1:])


@pytest.mark.parametrize("bias", [None, np.float32([3])])
def test_strided_arrays_tuples_floats_and_none(bias, backend):
    whole = np.arange(400, dtype=np.float32).reshape(20, 20)
    wanted, part = whole.copy(), whole[2:9, 1::2].T
    wanted[2:9, 1::2] = wanted[2:9, 1::2] / 2 + (0 if bias is None else 3)
    strides = labkit.as_tensor(part).stride()
    labkit.from_triton(scale, "sm_90a")[(1,)](part, 10, 7, strides, 0.5, bias, backend=backend)
    assert np.array_equal(whole, wanted)


def test_a_finding_names_the_python_line_and_the_argument():
    with pytest.raises(labkit.KernelError) as failure:
        labkit.from_triton(add, check=True)[blocks_for](*vectors(), 1000, 256, GUARD=False)
    (finding,), (lines, first) = failure.value.findings, inspect.getsourcelines(add.fn)
    assert finding.kind == "out-of-bounds" and " out" in finding.message
    assert (finding.sites[0].file, finding.sites[0].line) == (__file__, first + len(lines) - 1)
    assert finding.sites[0].source.startswith("tl.store")


@triton.jit
def reverse(x, scratch, WAITS: tl.constexpr):
    at = tl.arange(0, 128)
    tl.store(scratch + at, tl.load(x + at))
    if WAITS:
        tl.debug_barrier()
    tl.store(x + at, tl.load(scratch + 127 - at))


def test_the_advice_is_in_tritons_words_and_mends_the_kernel():
    launch, arrays = labkit.from_triton(reverse, check=True)[(1,)], vectors(128)[1:]
    with pytest.raises(labkit.KernelError, match=r"likely fix: put tl.debug_barrier\(\) between"):
        launch(*arrays, False)
    assert not launch(*arrays, True).findings


@triton.jit
def increment(x, STEP: tl.constexpr):
    at = tl.program_id(0) * STEP + tl.arange(0, 128)
    tl.store(x + at, tl.load(x + at) + 1)


def test_programs_that_overlap_are_told_to_check_the_index_and_not_to_add_a_barrier():
    launch, x = labkit.from_triton(increment, check=True)[(2,)], vectors(256)[0]
    with pytest.raises(labkit.KernelError) as failure:
        launch(x, 64)
    (finding,) = failure.value.findings
    assert "x[64], which a thread of another program" in finding.message
    assert finding.fix.startswith("check the index first") and "barrier" not in finding.fix
    assert not launch(x, 128).findings


def test_a_load_is_at_its_line_though_its_assembly_has_several():
    x, y, out = vectors(100)
    with pytest.raises(labkit.KernelError) as failure:
        labkit.from_triton(add, check=True)[(1,)](x[:50].copy(), y, out, 100, 128)
    assert failure.value.findings[0].sites[0].source.startswith("total = tl.load")


@triton.jit
def centre(x, BLOCK: tl.constexpr):
    at = x + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(at)
    tl.store(at, values - tl.max(values))


@pytest.mark.parametrize("block", [1, 16, 32, 64])
@pytest.mark.parametrize("seed", range(3))
def test_a_tensor_smaller_than_its_block_can_be_updated_in_place(block, seed):
    (x, y, _), options = vectors(3 * block), {"check": True, "seed": seed}
    wanted = (x + y).reshape(3, block)
    assert not labkit.from_triton(add, **options)[(3,)](x, y, x, len(x), block).findings
    run = labkit.from_triton(centre, **options)[(3,)](x, block)
    assert np.array_equal(x, (wanted - wanted.max(axis=1, keepdims=True)).ravel())
    assert not run.findings


@triton.jit
def squash(x, sums, n, BLOCK: tl.constexpr):
    """libdevice's tanh branches on the value, and the sum passes it through shared memory."""
    at = tl.arange(0, BLOCK)
    values = tl.load(x + at, at < n, 0.0)
    tl.store(x + at, libdevice.tanh(values.to(tl.float32)), at < n)
    tl.store(sums, tl.sum(values * values))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("block", [8, 64])
def test_threads_that_hold_copies_of_a_row_are_one_agent(block, dtype):
    x, sums = vectors(block - 3)[0].astype(dtype), np.zeros(1, dtype)
    wanted = np.tanh(x.astype(float))
    assert not labkit.from_triton(squash, "sm_90a", check=True)[(1,)](
        x, sums, len(x), block
    ).findings
    np.testing.assert_allclose(x.astype(float), wanted, rtol=float(ml_dtypes.finfo(dtype).eps) * 4)


@triton.jit
def append(count, out, USE: tl.constexpr, MENDED: tl.constexpr):
    at, old = tl.arange(0, 128), tl.load(count)
    if MENDED:
        tl.debug_barrier()
    if USE == "clamp":
        if old > -1:
            tl.store(count, 42)
    elif USE == "address":
        tl.store(count, old + 1)
        tl.store(out + 128 * old + at, at)
    elif old == 0:
        tl.store(count, 1)
        tl.store(out + at, at)


@pytest.mark.parametrize("use", ["clamp", "address", "branch"])
def test_a_scalar_that_other_warps_go_on_to_use_needs_a_barrier_before_its_update(use):
    launch = labkit.from_triton(append, check=True)[(1,)]

    def kinds(mended):
        try:
            run = launch(np.zeros(1, np.int32), np.zeros(256, np.int32), use, mended)
        except labkit.KernelError as error:
            run = error.run
        return [each.kind for each in run.findings]

    assert kinds(mended=False) == ([] if use == "clamp" else ["race"])
    assert kinds(mended=True) == []


@triton.jit
def shift(x, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(x + at, tl.load(x + at + 1))


@pytest.mark.parametrize("block", [8, 64, 128])
def test_a_shift_in_place_is_a_race_between_elements_and_not_between_copies(block):
    with pytest.raises(labkit.KernelError, match="race"):
        labkit.from_triton(shift, check=True)[(1,)](vectors(block + 1)[0], block)


@triton.jit
def pick(x, out, INDEX: tl.constexpr):
    tl.store(x + tl.arange(0, 128), tl.arange(0, 128) + 1)
    tl.store(out, tl.load(x + INDEX, volatile=True))


def test_a_scalar_load_does_not_see_for_certain_what_another_warp_stored():
    launch = labkit.from_triton(pick, check=True)[(1,)]
    assert not launch(np.zeros(128, np.int32), np.zeros(1, np.int32), 3).findings
    with pytest.raises(labkit.KernelError, match="race"):
        launch(np.zeros(128, np.int32), np.zeros(1, np.int32), 100)


@triton.jit
def add_twice(tiles):
    corner = [8 * (tl.program_id(0) % 2), 0]
    for _ in range(2):
        tiles.store(corner, tiles.load(corner) + 1)


def test_a_program_may_load_the_tile_that_it_stored_but_another_program_may_not():
    from triton.tools.tensor_descriptor import TensorDescriptor

    x, kernel = np.zeros((16, 32), np.float32), labkit.from_triton(add_twice, check=True)
    tiles = TensorDescriptor.from_tensor(labkit.as_tensor(x), [8, 32])
    assert not kernel[(2,)](tiles).findings and (x == 2).all()
    with pytest.raises(labkit.KernelError, match="race"):
        kernel[(3,)](tiles)


@triton.jit
def swap_and_dot(x, y, out, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    left, right = tl.load(x + at), tl.load(y + at)
    if out is None:
        tl.store(x + at, right)
        tl.store(y + at, left)
    else:
        tl.store(out + tl.program_id(0), tl.sum(left * right))


@pytest.mark.parametrize("block", [64, 128, 512])
def test_a_swap_and_a_sum_whose_lanes_round_apart(block):
    (x, y, _), out = vectors(20 * block), np.zeros(20, np.float32)
    kernel, before = labkit.from_triton(swap_and_dot, check=True), x.copy()
    assert not kernel[(20,)](x, y, None, block).findings and np.array_equal(y, before)
    assert not kernel[(20,)](x, y, out, block).findings
    np.testing.assert_allclose(out, (x * y.astype(float)).reshape(20, -1).sum(axis=1), rtol=1e-6)


def test_each_configuration_starts_from_the_same_arrays():
    configs = [triton.Config({"BLOCK": 32 << n}, num_warps=1 << n) for n in range(3)]
    tuned = triton.autotune(configs, key=["n"], restore_value=["out"])(
        triton.heuristics({"GUARD": lambda args: args["n"] % args["BLOCK"] != 0})(add)
    )
    x, y, _ = vectors(192)
    wanted = x + y
    runs = labkit.from_triton(tuned, trace=True).each_config[blocks_for](x, y, x, 192)
    assert [run.trace.threads_per_block for run in runs] == [32, 64, 128]
    assert "BLOCK=64" in runs[1].kernel and np.array_equal(x, wanted)


def test_a_mistake_in_one_configuration_is_named_by_it():
    tuned = triton.autotune([triton.Config({"BLOCK": each}) for each in (64, 128)], key=[])(add)
    with pytest.raises(labkit.KernelError, match=r"add \[BLOCK=128"):
        labkit.from_triton(tuned, check=True).each_config[blocks_for](
            *vectors(192), 192, GUARD=False
        )


@pytest.mark.parametrize(
    "name",
    "sm80_attention sm90_bf16_2ctas sm90_own_maps sm90_statistics sm100_bf16_kn_3stage sm100_nvfp4 sm100_gluon_a_tmem sm120_nvfp4".split(),
)
def test_tensor_cores_clusters_scratch_and_gluon(name):
    from tools import triton_kernels

    about = expected.LAUNCHES[name]
    function = getattr(triton_kernels, about["kernel"])
    kernel = labkit.from_triton(function, f"sm_{name[2:].partition('_')[0]}", check=True)

    def launch(grid, *args):
        bits = [
            a.view(np.uint8) if getattr(a, "dtype", 0) == ml_dtypes.float8_e8m0fnu else a
            for a in args
        ]
        assert not kernel[grid](*bits, **about["constants"], num_ctas=about["blocks"]).findings

    getattr(expected, about["kernel"])(launch, about)


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a", "sm_100a"])
def test_tensor_descriptors(arch):
    from triton.tools.tensor_descriptor import TensorDescriptor

    from tools.triton_kernels import mapped_product

    a, b = (expected.whole_numbers((rows, 336), ml_dtypes.bfloat16, rows) for rows in (150, 72))
    out = np.full((150, 72), np.nan, np.float32)
    tiles = [
        TensorDescriptor.from_tensor(labkit.as_tensor(array), [rows, 64])
        for array, rows in ((a, 128), (b, 64), (out, 128))
    ]
    run = labkit.from_triton(mapped_product, arch, check=True)[2, 2](*tiles, 336, arch == "sm_100a")
    assert np.array_equal(out, a.astype(float) @ b.astype(float).T) and not run.findings


@pytest.mark.parametrize("library", ["torch", pytest.param("cupy", marks=pytest.mark.gpu)])
def test_other_libraries_arrays(library, backend):
    module = pytest.importorskip(library)
    x, y, out = vectors()
    place = {"device": "cuda"} if (library, backend) == ("torch", "gpu") else {}
    arrays = [module.asarray(each, **place) for each in (x, y, out)]
    labkit.from_triton(add, "sm_90a", backend=backend)[blocks_for](*arrays, 1000, 256)
    assert arrays[2].tolist() == (x + y).tolist()


def test_mistakes_in_a_launch_say_what_they_are():
    kernel, arrays = labkit.from_triton(add), vectors()
    with pytest.raises(TypeError, match="needs its grid"):
        kernel(*arrays, 1000, 256)
    with pytest.raises(TypeError, match=r"missing .*BLOCK"):
        kernel[(1,)](*arrays, 1000)
    with pytest.raises(labkit.CompileError, match="power of 2"):
        kernel[(1,)](*arrays, 1000, 1000)
    with pytest.raises(KeyError, match="BLOK"):
        kernel[(1,)](*arrays, 1000, 256, BLOK=3)
    with pytest.raises(TypeError, match="big-endian"):
        kernel[(1,)](arrays[0].astype(">f4"), *arrays[1:], 1000, 256)
    with pytest.raises(TypeError, match="list"):
        kernel[(1,)]([1.0], *arrays[1:], 1000, 256)
    with pytest.raises(TypeError, match=r"takes a @triton\.jit"):
        labkit.from_triton(add.fn)


def test_as_tensor_keeps_the_address_of_an_array_on_a_device():
    interface = {"data": (0x7000_0010, False), "shape": (4,), "typestr": "<f4", "version": 3}
    array = SimpleNamespace(__cuda_array_interface__=interface)
    assert labkit.as_tensor(array).data_ptr() == 0x7000_0010
