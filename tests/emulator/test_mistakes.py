"""Mistakes that people have made on Blackwell, planted one at a time in a right kernel.

M12 is the clinic's `shifted_swizzle`. M14 and M15 need `cta_group::2`, which is not emulated.
"""

import ml_dtypes
import numpy as np
import pytest

import labkit
from tests.emulator.helpers import HEADERS

SOURCE = r"""
#define TCGEN05(text, ...) asm volatile("tcgen05." text :: __VA_ARGS__ : "memory")
using Row = tmem::Shape32x32b<32>;

// Twice over, the square of a 128 x 128 bf16 matrix: its first 32 columns, from warps 0 to 3.
// Warp 4 issues the MMAs.
__global__ void square(const unsigned short* in, float* out, int depth) {
  extern __shared__ char storage[];
  __shared__ MBarrier full, empty;
  __shared__ unsigned slot;
  const int t = threadIdx.x, warp = t / 32;
  const Tile tile{(shared_address(storage) + 1023) & ~1023u, 128, 128, 0};
  if (t == 0) full.init(1), empty.init(128);
  if (t < 32) TCGEN05("alloc.cta_group::1.sync.aligned.shared::cta.b32 [%0], 64;", "r"(shared_address(&slot)));
  for (int i = t; i < 128 * 128; i += 160) {
    *(unsigned short*)__cvta_shared_to_generic(tile.address(i / 128, i % 128)) = in[i];
  }
  publish_to_tensor_cores();
  tmem::sync_block(); const unsigned base = slot;
  const unsigned d = base;

  for (int round = 0; round < 2; ++round) {
    if (t == 128) {
      if (round) empty.wait(0);
      for (int k = 0; k < depth; k += 16) {
        const auto a = matrix_descriptor(tile.unswizzled(0, k), tile.strides());
        const auto b = matrix_descriptor(tile.unswizzled(0, k), tile.strides());
        umma::multiply(d, a, b, instruction_descriptor(128, 32, 0, 0), k > 0);
      }
      umma::commit(full);
    }
    if (warp < 4) {
      umma::wait(full, round);
      unsigned row[32];
      Row::load(tmem::own_lanes(d), row);
      tmem::wait_for_loads();
      empty.arrive();
      for (int c = 0; c < 32; ++c) out[(round * 128 + t) * 32 + c] = __uint_as_float(row[c]);
    }
  }
  tmem::sync_block(); // before the dealloc
  if (warp == 0) TCGEN05("dealloc.cta_group::1.sync.aligned.b32 %0, 64;", "r"(base));
}"""
B = "b = matrix_descriptor(tile.unswizzled(0, k), tile.strides())"
WRONG = "legal, but wrong values"

# Each is the text to replace, its replacement, and the first finding's kind and severity.
MISTAKES = {
    "M1": [("128, 128, 0}", "128, 0, 0}"), ("tile.address(i / 128, i % 128)", "tile.start + 2 * i"), ("tile.unswizzled(0, k), tile.strides()", "tile.start + 2 * k, {16, 8 * 256, 0, 0}"), WRONG],
    "M2": [("Row::load(tmem::own_lanes(d), row)", "for (int i = 0; i < 2; ++i) tmem::Shape16x256b<4>::load(tmem::own_lanes(d) + (16 * i << 16), ((unsigned(*)[16])row)[i])"), WRONG],
    "M3": [("if (t < 32) TCGEN05", "if (t == 0) TCGEN05"), ("divergence", "error")],
    "M4": [("if (warp == 0) TCGEN05", "if (warp == 9) TCGEN05"), ("lifetime", "error")],
    "M5": [("umma::wait(full, round);", "asm volatile(\"bar.sync 1, 160;\");"), ("    if (warp < 4) {", "__syncwarp(); if (warp == 4) asm volatile(\"bar.sync 1, 160;\"); else {"), ("race", "error")],
    "M6, no commit": [("umma::commit(full);", "__threadfence(); full.arrive();"), ("race", "error")],
    "M6, no proxy fence": [("publish_to_tensor_cores();", ""), ("race", "error")],
    "M7": [("k > 0)", "true)"), ("uninitialized", "error")],
    "M8": [("k < depth", "k < depth - 128"), ("uninitialized", "error")],
    "M9 and report 2": [("tmem::own_lanes(d)", "d"), ("out-of-bounds", "warning")],
    "M10": [("umma::commit(full)", "umma::commit(empty)"), ("deadlock", "error")],
    "M11": [(B, B.replace("tile.unswizzled", "Tile{tile.start, 32, 128, 0}.unswizzled")), WRONG],
    "M12, for an MMA": [("& ~1023u,", "/ 1024 * 1024 + 128,"), ("tile.address(i / 128, i % 128)", "Tile{0, 128, 128, 0}.address(i / 128, i % 128) + tile.start"), ("misaligned", "warning")],
    "M13": [("d = base;", "d = base + 2;"), ("misaligned", "warning")],
    "M16 and report 1": [("tmem::wait_for_loads();", ""), ("race", "error")],
    "M17": [("tmem::sync_block(); const unsigned base = slot;", "const unsigned base = slot; tmem::sync_block();"), ("race", "error")],
    "M18": [("      empty.arrive();\n", "empty.arrive();"), ("    if (warp < 4) {", "__syncwarp(); if (warp == 4) { umma::wait(full, round); unsigned other[32] = {}; Row::store(d, other); tmem::wait_for_stores(); } else {"), ("race", "error")],
    "M19": [(B, B + " | 1ull << 52"), ("descriptor", "error")],
    "M20": [("tmem::sync_block(); // before the dealloc", ""), ("race or lifetime", "error")],
    "report 3, bytes for units": [(B, B.replace("tile.strides()", "{16, 16 * 1024, 128, 0}")), ("out-of-bounds", "error")],
    "report 3, swapped fields": [(B, B.replace("tile.strides()", "{1024, 16, 128, 0}")), WRONG],
}  # fmt: skip
MATRIX = np.random.default_rng(0).integers(-4, 5, (128, 128)).astype(np.float32)


def outcomes(edits):
    source = SOURCE
    for old, new in edits:
        assert old in source
        source = source.replace(old, new)
    kernel = labkit.compile(HEADERS + source, "sm_100a")["square"]
    bits = MATRIX.astype(ml_dtypes.bfloat16).view(np.uint16)
    for seed in range(3):
        out = np.zeros((2, 128, 32), np.float32)
        try:
            found = kernel(1, 160, (bits, out, 128), 34 * 1024, seed=seed).findings
        except labkit.KernelError as error:
            found = error.findings
        yield found, bool((out == MATRIX @ MATRIX[:32].T).all())


def test_the_repaired_twin_of_them_all_is_right_and_has_no_finding():
    assert list(outcomes([])) == [([], True)] * 3


@pytest.mark.parametrize("name", MISTAKES)
def test_the_mistake_shows_under_every_schedule(name):
    *edits, expected = MISTAKES[name]
    for found, right in outcomes(edits):
        if expected is WRONG:
            assert (found, right) == ([], False)
        else:
            assert found[0].kind in expected[0] and found[0].severity == expected[1], found[0]
