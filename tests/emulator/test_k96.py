"""sm_103a's deeper 4-bit MMA, with its operands laid out here by the ISA's words."""

import ml_dtypes
import numpy as np
import pytest

from tests.emulator.helpers import failure, kernel

BODY = """extern __shared__ __align__(1024) unsigned char room[];
    auto tiles = (unsigned char (*)[2][128 * 128])room;  // two stages of A and B
    __shared__ MBarrier done;
    for (int i = threadIdx.x; i < 65536; i += 128) room[i] = image[i];
    if (threadIdx.x == 0) done.init(1);
    unsigned base = tmem::allocate(64), own = base + (threadIdx.x / 32 << 21), cells[16];
    for (int i = 0; i < 16; ++i) cells[i] = scales[16 * threadIdx.x + i];
    tmem::Shape32x32b<16>::store(own + 32, cells);
    tmem::wait_for_stores();
    asm volatile("fence.proxy.async;" ::: "memory");
    __syncthreads();
    auto describe = [&](int operand) {
        return 2ull << 61 | 1ull << 52 | 1ull << 46 | 64ull << 32 | shared_address(tiles[1][operand]) >> 4 << 16 | (shared_address(tiles[0][operand]) + 96) >> 4;
    };
    if (threadIdx.x == 0) {
        asm volatile("{ .reg .pred p; setp.eq.u32 p, 0, 1; tcgen05.mma.cta_group::1.kind::mxf4nvf4.block_scale.block16 [%0], %1, %2, %3, [%4], [%5], p; }"
                     :: "r"(base), "l"(describe(0)), "l"(describe(1)), "r"(word), "r"(base + 32), "r"(base + 40) : "memory");
        umma::commit(done);
    }
    umma::wait(done, 0);
    tmem::Shape32x32b<16>::load(own, cells);
    tmem::wait_for_loads();
    for (int i = 0; i < 16; ++i) out[16 * threadIdx.x + i] = __uint_as_float(cells[i]);
    __syncthreads();
    tmem::release(base, 64);"""
PARAMETERS = "const unsigned char* image, const unsigned* scales, unsigned word, float* out"


def problem(first_scale):
    """Rows begin 32 bytes before the end of a line, and have their last 16 in the next stage."""
    rng = np.random.default_rng(0)
    image, cells, values = np.zeros((2, 2, 128, 8, 16), "u1"), np.zeros((128, 16, 4), "u1"), []
    for operand, rows in enumerate((128, 16)):
        numbers = rng.integers(-4, 5, (rows, 96)).astype("f4").astype(ml_dtypes.float4_e2m1fn)
        factors = rng.choice([0.5, 1, 2, 3], (rows, 6)).astype(ml_dtypes.float8_e4m3fn)
        packed = numbers.view("u1")[:, ::2] | numbers.view("u1")[:, 1::2] << 4
        for row in range(rows):
            for chunk, data in enumerate(packed[row].reshape(3, 16), 6):
                image[chunk // 8, operand, row, chunk % 8 ^ row % 8] = data
            for byte, code in enumerate(factors[row].view("u1"), first_scale):
                cells[row % 32 :: 32, 8 * operand + row // 32 + byte // 4 * 4, byte % 4] = code
        values.append(numbers.astype(float) * factors.astype(float).repeat(16, axis=1))
    word = 1 << 31 | first_scale << 29 | 1 << 27 | 2 << 17 | 1 << 10 | 1 << 7 | first_scale << 4
    return (image, cells.view("u4"), word, np.zeros((128, 16), "f4")), values[0] @ values[1].T


@pytest.mark.parametrize("first_scale", [0, 2])
def test_a_row_and_its_scales_go_on_elsewhere(first_scale):
    args, wanted = problem(first_scale)
    run = kernel(BODY, PARAMETERS, "sm_103a")(1, 128, args, 2**16, check=True)
    assert np.array_equal(args[3], wanted) and not run.findings


def test_a_b200_does_not_have_it():
    finding = failure(kernel(BODY, PARAMETERS), 1, 128, problem(0)[0], shared_mem=2**16)
    assert finding.kind == "descriptor" and "only sm_103a" in finding.message
