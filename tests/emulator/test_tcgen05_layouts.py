"""Executed tcgen05 kernels against CuTe's tables."""

import functools

import ml_dtypes
import numpy as np
import pytest

import labkit
from labkit.hardware.descriptors import InstructionDescriptor
from labkit.topics import tmem
from labkit.topics.tmem.maps import LaneMap
from tests import cute
from tests.emulator.helpers import kernel
from tests.sweeps import sweep

DTYPES = {"bf16": ml_dtypes.bfloat16, "f16": np.float16, "f32": np.float32}
IMAGE_START = 1024


@pytest.mark.parametrize("entry", sweep(cute.TMEM_MAPS, cute.TMEM_MAPS[::7]), ids=cute.map_name)
def test_loads_and_stores_reach_the_cells_that_cute_says(entry):
    table = np.array(entry["map"])
    offset = 0 if entry["shape"] == "32x32b" else 16
    for warp, lane_offset in ((0, 0), (3, offset)):
        probe = tmem.probe(
            entry["shape"], entry["num"], entry["pack16"], warp, lane_offset, trace=True
        )
        # The warp's third store is the one under test, and the trace must agree with the probe.
        steps = probe.run.trace.where(space="tmem", access="store", thread=32 * warp).step
        number = np.unique(probe.run.trace.where(space="tmem", access="store").step).tolist()
        traced = LaneMap.from_run(probe.run, "store", number.index(np.unique(steps)[2]))
        for seen in (probe.stores, probe.loads, traced):
            assert np.array_equal(seen.lanes[..., 0], table[..., 0] + 32 * warp + lane_offset)
            assert np.array_equal(seen.columns, table[..., 1:])
        assert not probe.run.findings


@pytest.mark.parametrize(
    ("shape", "repeat"),
    [("32x32b", 128), ("16x64b", 128), ("16x128b", 64), ("16x256b", 32), ("16x32bx2", 128)],
)
def test_the_largest_repeats_continue_cutes_pattern(shape, repeat):
    names = ", ".join(f"%r{n}" for n in range(128))
    split = "200, " * (shape == "16x32bx2")
    run = labkit.load_ptx(f""".version 8.6
        .target sm_100a
        .address_size 64
        .entry widest() {{
            .reg .b32 %r<128>;
            .shared .b32 slot;
            tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [slot], 512;
            mov.b32 %r0, 0;
            tcgen05.st.sync.aligned.{shape}.x{repeat}.b32 [%r0], {split} {{{names}}};
            tcgen05.wait::st.sync.aligned;
            tcgen05.dealloc.cta_group::1.sync.aligned.b32 %r0, 512;
        }}""")["widest"](1, 32, trace=True)
    (four,) = (np.array(e["map"]) for e in cute.TMEM_MAPS if cute.map_name(e) == f"{shape}.x4")
    width = four[:16, :, 1].max() + 1
    expected = np.concatenate([four + np.array([0, width * n]) for n in range(repeat // 4)], axis=1)
    expected[16:, :, 1] += 196 * bool(split)  # CuTe's second half is 4 columns on
    seen = LaneMap.from_run(run)
    assert np.array_equal(np.concatenate([seen.lanes, seen.columns], axis=2), expected)


@functools.cache
def multiplier(a_operand="%1", tail="p"):
    """Copies an image to shared memory and another to TMEM, issues one MMA, and reads TMEM back."""
    return kernel(
        f"""extern __shared__ uint4 shared[];
        MBarrier& done = reinterpret_cast<MBarrier&>(shared[chunks + 1]);
        unsigned& slot = shared[chunks].x;
        if (shared_address(shared) != {IMAGE_START}) __trap();
        for (int i = threadIdx.x; i < chunks; i += 128) shared[i] = image[i];
        if (threadIdx.x == 0) done.init(1);
        if (threadIdx.x < 32) asm volatile("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%0], 256;" :: "r"(shared_address(&slot)));
        tmem::sync_block();
        auto& row = *reinterpret_cast<unsigned(*)[8][32]>(cells + 256 * threadIdx.x);
        for (int c = 0; c < 8; ++c) tmem::Shape32x32b<32>::store(tmem::own_lanes(slot) + 32 * c, row[c]);
        tmem::wait_for_stores();
        publish_to_tensor_cores();
        tmem::sync_block();
        if (threadIdx.x == 0) {{
          asm volatile("{{ .reg .pred p; setp.ne.u32 p, %4, 0;"
                       "tcgen05.mma.cta_group::1.kind::f16 [%0], {a_operand}, %2, %3, {tail}; }}"
                       :: "r"(slot + d), "l"(a), "l"(b), "r"(idesc), "r"(accumulate), "r"(unsigned(a)));
          umma::commit(done);
        }}
        umma::wait(done, 0);
        for (int c = 0; c < 8; ++c) tmem::Shape32x32b<32>::load(tmem::own_lanes(slot) + 32 * c, row[c]);
        tmem::wait_for_loads();
        tmem::release(slot, 256);""",
        "const uint4* image, int chunks, unsigned* cells, unsigned d, unsigned long long a, "
        "unsigned long long b, unsigned idesc, int accumulate",
    )


def multiply(image, a, b, mma, cells=None, d=0, accumulate=False, **form):
    cells = np.zeros((128, 256), np.uint32) if cells is None else cells
    args = (image, image.nbytes // 16, cells, d, a, b, mma.encode(), accumulate)
    assert not multiplier(**form)(1, 128, args, image.nbytes + 32, check=True).findings
    return cells


def lay_out(case, dtype):
    """A tile of small integers, so that every sum is exact, in a shared-memory image."""
    tile = np.random.default_rng(0).integers(-8, 9, (case["rows"], case["k"]))
    places = (case["base"] - IMAGE_START + cute.offsets(case)) // 2
    image = np.zeros(places.max() // 8 * 8 + 2048, DTYPES[dtype])
    image[places] = tile
    return tile, image


@pytest.mark.parametrize(
    "case", [c for c in cute.TILES if c["elem_bytes"] == 2], ids=cute.tile_name
)
def test_an_mma_reads_each_tile_through_cutes_descriptors(case):
    """The first part of the tile times the last."""
    tile, image = lay_out(case, case["dtype"])
    rows, types = case["mma_rows"], {"a": case["dtype"], "b": case["dtype"]}
    b_descriptor, b = int(case["desc_sm100"][-1][-1], 16), tile[-rows:, -16:]
    a_descriptor, a = int(case["desc_sm100"][0][0], 16), tile[:rows, :16]
    if rows < 64:  # SBO = 0 makes A its first eight rows over again
        a_descriptor, a = a_descriptor & ~(0x3FFF << 32), np.tile(a[:8], (8, 1))
    mma = InstructionDescriptor(len(a), rows, a_major=case["major"], b_major=case["major"], **types)
    d = multiply(image, a_descriptor, b_descriptor, mma).view(np.float32)
    lanes = np.array(operand_entry("D", len(a), "f32")["map"])[:, 0, 0]
    assert np.array_equal(d[lanes, :rows], a @ b.T)


def operand_entry(*key):
    return next(e for e in cute.MMA_OPERANDS if (e["operand"], e["M"], e["dtype"]) == key)


def plain_tile(dtype):
    case = cute.TILES[0]
    tile, image = lay_out(case, dtype)
    return tile[:, :16], image, int(case["desc_sm100"][0][0], 16)


@pytest.mark.parametrize(
    ("m", "dtype", "lane"), [(128, "f32", 0), (64, "f32", 0), (64, "f32", 16), (128, "f16", 0)]
)
def test_the_result_lands_where_cute_says_and_nowhere_else(m, dtype, lane):
    tile, image, descriptor = plain_tile("f16")
    mma = InstructionDescriptor(m, 16, "f16", "f16", dtype)
    cells = multiply(image, descriptor, descriptor, mma, d=lane << 16 | 8)
    lanes, columns, _ = np.moveaxis(operand_entry("D", m, dtype)["map"], 2, 0)
    product = (tile[:m] @ tile[:16].T).astype(DTYPES[dtype])
    expected = np.zeros_like(cells)
    expected[lanes + lane, columns + 8] = product.view(f"u{product.itemsize}")
    assert np.array_equal(cells, expected)


@pytest.mark.parametrize("m", [64, 128])
def test_a_is_read_from_tmem_where_cute_says(m):
    tile, image, descriptor = plain_tile("bf16")
    lanes, columns, bits = np.moveaxis(operand_entry("A", m, "bf16")["map"], 2, 0)
    cells, a = np.zeros((128, 256), np.uint32), tile[::-1][:m]
    cells.view(ml_dtypes.bfloat16)[lanes, 2 * (64 + columns) + bits // 16] = a
    multiply(image, 64, descriptor, InstructionDescriptor(m, 16), cells, a_operand="[%5]")
    assert np.array_equal(cells.view(np.float32)[lanes[:, 0], :16], a @ tile[:16].T)


def test_accumulating_scaling_negating_and_skipping_lanes():
    tile, image, descriptor = plain_tile("bf16")
    cells = np.full((128, 256), 40, np.float32).view(np.uint32)
    mma = InstructionDescriptor(128, 8, negate_a=True)
    multiply(
        image, descriptor, descriptor, mma, cells, accumulate=True, tail="{%4, %5, %3, %4}, p, 2"
    )
    expected = 10 - tile @ tile[:8].T
    masks = np.array(
        [1, descriptor % 2**32, mma.encode(), 1], np.uint32
    )  # the operands named above
    expected[np.unpackbits(masks.view(np.uint8), bitorder="little") == 1] = 40
    assert np.array_equal(cells.view(np.float32)[:, :8], expected)
