"""Triton kernels whose PTX the emulator must run. Only `generate_triton_ptx` imports this."""

import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import blackwell


@triton.jit
def product(
    a,
    b,
    out,
    columns,
    depth,
    TM: tl.constexpr,
    TN: tl.constexpr,
    TK: tl.constexpr,
    B_BY_COLUMNS: tl.constexpr,
):
    row = (TM * tl.program_id(0) + tl.arange(0, TM))[:, None]
    column = (TN * tl.program_id(1) + tl.arange(0, TN))[None, :]
    inner = tl.arange(0, TK)
    a += row * depth + inner[None, :]
    if B_BY_COLUMNS:
        b += column * depth + inner[:, None]
    else:
        b += column + inner[:, None] * columns
    total = tl.zeros((TM, TN), out.dtype.element_ty)
    for _ in range(depth // TK):
        total = tl.dot(tl.load(a), tl.load(b), total, out_dtype=total.dtype)
        a += TK
        b += TK if B_BY_COLUMNS else TK * columns
    tl.store(out + row * columns + column, total)


@triton.jit
def scaled_product(
    a, b, a_scales, b_scales, out, A: tl.constexpr, B: tl.constexpr, BLOCK: tl.constexpr
):
    """128 x 128 x 512, in two steps. Each array has a row for each m or n."""
    row, column = tl.arange(0, 128), tl.arange(0, 128)
    total = tl.zeros((128, 128), tl.float32)
    for step in range(2):
        total = tl.dot_scaled(
            _half(a, row, step, 128 if A == "e2m1" else 256),
            _half(a_scales, row, step, 256 // BLOCK),
            A,
            _half(b, column, step, 128 if B == "e2m1" else 256).T,
            _half(b_scales, column, step, 256 // BLOCK),
            B,
            total,
        )
    tl.store(out + 128 * row[:, None] + column[None, :], total)


@triton.jit
def _half(matrix, rows, step, WIDTH: tl.constexpr):
    return tl.load(matrix + (2 * rows[:, None] + step) * WIDTH + tl.arange(0, WIDTH)[None, :])


@gluon.jit
def one_tile(a, b, out, SWIZZLE: gl.constexpr, A_IN_TMEM: gl.constexpr):
    """128 x 64 x 64 by one explicit tcgen05 MMA."""
    blocked: gl.constexpr = gl.BlockedLayout([1, 8], [8, 4], [4, 1], [1, 0])
    swizzled: gl.constexpr = gl.NVMMASharedLayout(SWIZZLE, 16)
    in_tmem: gl.constexpr = blackwell.TensorMemoryLayout((128, 64), col_stride=1)
    left, right = gl.load(a + _dense(128, blocked)), gl.load(b + _dense(64, blocked))

    finished = gl.allocate_shared_memory(gl.int64, [1], blackwell.mbarrier.MBarrierLayout())
    blackwell.mbarrier.init(finished, count=1)
    b_operand = gl.allocate_shared_memory(right.dtype, right.shape, swizzled, right)
    if A_IN_TMEM:
        a_operand = blackwell.allocate_tensor_memory(left.dtype, left.shape, in_tmem)
        a_operand.store(gl.convert_layout(left, a_operand.get_reg_layout()))
    else:
        a_operand = gl.allocate_shared_memory(left.dtype, left.shape, swizzled, left)
    blackwell.fence_async_shared()

    total = blackwell.allocate_tensor_memory(gl.float32, [128, 64], in_tmem)
    blackwell.tcgen05_mma(a_operand, b_operand.permute((1, 0)), total, use_acc=False)
    blackwell.tcgen05_commit(finished)
    blackwell.mbarrier.wait(finished, phase=0)
    blackwell.mbarrier.invalidate(finished)
    gl.store(out + _dense(128, total.get_reg_layout()), total.load(total.get_reg_layout()))


@gluon.jit
def _dense(ROWS: gl.constexpr, LAYOUT: gl.constexpr):
    rows = gl.arange(0, ROWS, gl.SliceLayout(1, LAYOUT))
    return 64 * rows[:, None] + gl.arange(0, 64, gl.SliceLayout(0, LAYOUT))[None, :]


@triton.jit
def mapped_product(a, b, out, depth, SPECIALIZE: tl.constexpr):
    """Its operands and result go by TMA, through maps that the host made."""
    row, column = 128 * tl.program_id(0), 64 * tl.program_id(1)
    total = tl.zeros((128, 64), tl.float32)
    for k in tl.range(0, depth, 64, warp_specialize=SPECIALIZE):
        total = tl.dot(a.load([row, k]), b.load([column, k]).T, total)
    out.store([row, column], total)


@triton.jit
def mapped_transpose(x, out, rows, columns):
    """It builds its own tensor maps."""
    source = tl.make_tensor_descriptor(x, [rows, columns], [columns, 1], [32, 32])
    target = tl.make_tensor_descriptor(out, [columns, rows], [rows, 1], [32, 32])
    row, column = 32 * tl.program_id(0), 32 * tl.program_id(1)
    target.store([column, row], source.load([row, column]).T)


@triton.jit
def softmax(x, out, width):
    place = tl.arange(0, 1024)
    offsets, inside = tl.program_id(0) * width + place, place < width
    row = tl.load(x + offsets, inside, -float("inf"))
    powers = tl.exp(row - tl.max(row))
    tl.store(out + offsets, powers / tl.sum(powers), inside)


@triton.jit
def attention(q, k, v, out):
    """Causal, a block of 64 queries at a time, with a running maximum. Heads have 32 channels."""
    query = 64 * tl.program_id(0) + tl.arange(0, 64)
    channel = tl.arange(0, 32)[None, :]
    queries = tl.load(q + 32 * query[:, None] + channel)
    highest, weight = tl.full([64], -float("inf"), tl.float32), tl.zeros([64], tl.float32)
    total = tl.zeros((64, 32), tl.float32)
    for first in range(0, 64 * tl.program_id(0) + 64, 32):
        key = first + tl.arange(0, 32)
        scores = tl.dot(queries, tl.load(k + 32 * key[:, None] + channel).T) * 32**-0.5
        scores = tl.where(query[:, None] >= key[None, :], scores, -float("inf"))
        higher = tl.maximum(highest, tl.max(scores, 1))
        powers, decay = tl.exp(scores - higher[:, None]), tl.exp(highest - higher)
        values = tl.load(v + 32 * key[:, None] + channel)
        total = tl.dot(powers.to(values.dtype), values, total * decay[:, None])
        highest, weight = higher, weight * decay + tl.sum(powers, 1)
    tl.store(out + 32 * query[:, None] + channel, total / weight[:, None])


@triton.jit
def statistics(x, ordered, running, counts, sums, locked, lock):
    """A sort, a scan, a histogram, atomic adds, and a sum across blocks under a spin lock."""
    place = tl.arange(0, 512)
    offsets = 512 * tl.program_id(0) + place
    values = tl.load(x + offsets)
    tl.store(ordered + offsets, tl.sort(values))
    tl.store(running + offsets, tl.cumsum(values))
    tl.atomic_add(counts + tl.arange(0, 32), tl.histogram(values, 32))
    tl.atomic_add(sums + place, values.to(tl.float32), sem="relaxed")
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(locked + place, tl.load(locked + place) + values)
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)
