"""Correct uses of Triton. `h100.json` has what this printed on a GPU."""

import torch
import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.tools.tensor_descriptor import TensorDescriptor

WARPS = [triton.Config({}, num_warps=n) for n in (1, 2, 4)]


def counting(*shape, dtype=torch.float32):
    return (torch.arange(torch.Size(shape).numel(), device="cuda") % 7 - 3).to(dtype).view(shape)


def show(name, tensor):
    flat = tensor.flatten().double().cpu() + 0.0  # releases differ in the sign of a negated zero
    print(name, flat[:4].tolist(), (flat * torch.arange(len(flat))).sum().item())


@triton.heuristics({"EVEN": lambda args: args["n"] % args["BLOCK"] == 0})
@triton.jit
def affine(x, out, factors, bias, n, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = None if EVEN else at < n
    values = tl.load(x + at, inside) * factors[0] + factors[1]
    if bias is not None:
        values += tl.load(bias)
    tl.store(out + at, values, inside)


for n, bias in ((256, None), (1000, counting(1))):
    out = torch.empty(n, device="cuda", dtype=torch.bfloat16)
    affine[lambda meta: (triton.cdiv(meta["n"], meta["BLOCK"]),)](
        counting(n + 1)[1:], out, (0.5, 3), bias, n, BLOCK=128
    )
    show(f"affine {n}", out)
for empty in (0, -1):
    affine[(empty,)](out, out, (1.0, 2), None, 0, BLOCK=128)
try:
    affine[(1, 70000)](out, out, (1.0, 2), None, 0, BLOCK=128)
except RuntimeError as error:
    print(str(error).split(": ")[:2])


@triton.jit
def narrow(out, value: tl.bfloat16):
    tl.store(out, value.to(tl.float32))


narrow[(1,)](out := torch.empty(1, device="cuda"), 1.007)
show("a bf16 argument", out)


@triton.autotune(WARPS, key=[], restore_value=["x"], reset_to_zero=["total"])
@triton.jit
def increase(x, total):
    places = x + tl.arange(0, 256)
    values = tl.load(places) + 1
    tl.store(places, values)
    tl.atomic_add(total, tl.sum(values))


x, total = counting(256), counting(1)
for call in ("tuned", "from the tuner's cache"):
    increase[(1,)](x, total)
    show(call, torch.cat([total, x]))


@triton.autotune(WARPS, key=[])
@triton.jit
def clamp(x):
    places = x + tl.arange(0, 256)
    tl.store(places, tl.maximum(tl.load(places), 0))


clamp[(1,)](x := counting(256))
show("in place, where a repeat does no harm", x)


def set_tiles(arguments):
    arguments["a"].block_shape = [64, arguments["K"]]
    arguments["b"].block_shape = [arguments["K"], 64]


# The first needs more shared memory than there is.
STAGES = [triton.Config({"K": k}, num_stages=n, pre_hook=set_tiles) for k, n in ((128, 9), (32, 2))]


@triton.autotune(STAGES, key=[])
@triton.jit
def product(a, b, out, depth, K: tl.constexpr):
    total = tl.zeros((64, 64), tl.float32)
    for k in range(0, depth, K):
        total = tl.dot(a.load([0, k]), b.load([k, 0]), total)
    tl.make_tensor_descriptor(out, [64, 64], [64, 1], [64, 64]).store([0, 0], total)


a, b = (counting(*shape, dtype=torch.float16) for shape in ((64, 160), (160, 64)))
tiles = [TensorDescriptor.from_tensor(each, [16, 16]) for each in (a, b)]
out = torch.empty(64, 64, device="cuda")
try:
    product[(1,)](*tiles, out, 160)
except RuntimeError as error:
    print(error)
triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
product[(1,)](*tiles, out, 160)
show(f"product with {product.best_config.kwargs}", out)


@triton.jit
def product_in_parts(a, out):
    """For Hopper, Triton adds up the parts with no wait, and leaves the wait to the assembler."""
    places = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)
    tile = tl.load(a + places)
    tl.store(out + places, tl.dot(tile, tile.T, max_num_imprecise_acc=32))


product_in_parts[(1,)](counting(64, 64, dtype=torch.float8_e5m2), out)
show("a product of 8-bit floats", out)


@triton.jit
def gather_rows(table, out):
    row, at = tl.program_id(0), tl.arange(0, 32)
    source = tl.load(table + row).to(tl.pointer_type(tl.float32))
    tl.store(out + 32 * row + at, tl.load(source + at))


rows, out = [counting(32), 2 * counting(32)], torch.empty(2, 32, device="cuda")
table = torch.tensor([each.data_ptr() for each in rows], device="cuda")
compiled = gather_rows.warmup(table, out, grid=(2,))
compiled[(2, 1, 1)](table, out)
show(f"a table of pointers, with {compiled.n_spills} spills", out)
try:
    gather_rows[(2,)](table, out.cpu())
except ValueError as error:
    print(error)


@gluon.jit
def negate(x):
    places = x + gl.arange(0, 128, gl.BlockedLayout([1], [32], [4], [0]))
    gl.store(places, -gl.load(places))


side, x, launched = torch.cuda.Stream(), counting(128), []
triton.knobs.runtime.launch_enter_hook.add(lambda about: launched.append(about.get()))
side.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(side):
    negate[(1,)](x)
torch.cuda.current_stream().wait_stream(side)
show("Gluon, on a stream of its own", x)
print([(each["name"], each["stream"] == side.cuda_stream) for each in launched])
