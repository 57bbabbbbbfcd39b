"""A user's tests, which make mistakes. `faulty_tests.json` has their outcomes on a GPU.

The comment that ends a line names the tests whose finding must show that line.
"""

import pytest
import torch
import triton
import triton.language as tl

pytestmark = pytest.mark.parametrize("mended", [False, True], ids=["faulty", "mended"])


@triton.jit
def double(x, out, n, MASKS: tl.constexpr):
    at = tl.program_id(0) * 256 + tl.arange(0, 256)
    tl.store(out + at, 2 * tl.load(x + at, at < n), at < n if MASKS else None)  # overrun streams


def test_overrun(mended):
    x = torch.ones(1000, device="cuda")
    out = torch.empty_like(x)
    double[(4,)](x, out, 1000, mended)  # overrun
    assert torch.equal(out, 2 * x)


def test_streams(mended):
    x, side = torch.ones(1000, device="cuda"), torch.cuda.Stream()
    if mended:
        side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        double[(4,)](x, x, 1000, True)  # streams
    side.synchronize()
    assert (x == 2).all()


@triton.jit
def add_up(x, total):
    tl.atomic_add(total, tl.sum(tl.load(x + tl.arange(0, 64))))  # unwritten


def test_unwritten(mended):
    total = (torch.zeros if mended else torch.empty)(1, device="cuda")
    add_up[(1,)](torch.ones(64, device="cuda"), total)  # unwritten
    assert total.item() != 0


def test_tuned_in_place(mended):
    configs = [triton.Config({}, num_warps=n) for n in (1, 2)]
    tuned = triton.autotune(configs, key=[], reset_to_zero=["total"] if mended else None)(add_up)
    total = torch.zeros(1, device="cuda")
    tuned[(1,)](torch.ones(64, device="cuda"), total)  # tuned_in_place
    assert total.item() == 64


@triton.jit
def top(x, out, n, MENDED: tl.constexpr):
    at = tl.arange(0, 128)
    if MENDED:
        highest, summed = tl.load(x + at, at < n, other=-1000), tl.load(x + at, at < n, other=0)
    else:
        highest, summed = tl.load(x + at, at < n), tl.load(x + at, at < n, other=0)  # maximum
    tl.store(out, tl.max(highest) + tl.sum(summed))


def test_maximum(mended):
    x, out = torch.ones(100, device="cuda", dtype=torch.int32), torch.empty(1, device="cuda")
    top[(1,)](x, out, 100, mended)
    assert out.item() == 101


@triton.jit
def product(a, out, depth, MENDED: tl.constexpr):
    i, total = tl.arange(0, 64), tl.zeros((64, 64), tl.float32)
    for first in range(0, depth, 32):
        k = first + tl.arange(0, 32)
        places, inside = a + k[:, None] * 64 + i, k[:, None] < depth
        if MENDED:  # noqa: SIM108
            tile = tl.load(places, inside, other=0.0)
        else:
            tile = tl.load(places, inside)  # pipelined
        total = tl.dot(tile.T, tile, total)
    tl.store(out + i[:, None] * 64 + i, total)


def test_pipelined(mended):
    a, out = torch.ones(80, 64, device="cuda").half(), torch.empty(64, 64, device="cuda")
    compiled = product[(1,)](a, out, 80, mended)
    assert "cp.async" in compiled.asm["ptx"] and (out == 80).all()
