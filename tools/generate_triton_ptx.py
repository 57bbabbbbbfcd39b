"""Writes `tests/data/triton/` and the benchmark's PTX. It needs Triton, and no GPU:

uv run --with triton==3.9.0 python -m tools.generate_triton_ptx
"""

import json
import re
from pathlib import Path

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.experimental.gluon._runtime import GluonASTSource

from labkit.cli.speed import attention, triton_work
from tools import triton_kernels as kernels

FORMAT_VERSION = 1
DATA = Path(__file__).parents[1] / "tests/data/triton"


def product(element, stages=1, tile=(128, 64, 64), by_columns=True):
    types = f"*{element} *{element} *{'i32' if element == 'i8' else 'fp32'} i32 i32"
    constants = dict(zip(("TM", "TN", "TK"), tile, strict=True), B_BY_COLUMNS=by_columns)
    return kernels.product, types, constants, stages


def mapped_product(specialize):
    types = "tensordesc<bf16[128,64]> tensordesc<bf16[64,64]> tensordesc<fp32[128,64]> i32"
    return kernels.mapped_product, types, {"SPECIALIZE": specialize}, 3


def scaled_product(a, b, block):
    types = [{"e2m1": "*u8", "e4m3": "*fp8e4nv"}[each] for each in (a, b)]
    types += ["*fp8e4nv" if block == 16 else "*u8"] * 2 + ["*fp32"]
    return kernels.scaled_product, " ".join(types), {"A": a, "B": b, "BLOCK": block}, 1


def cases():
    """A name, a compute capability, a kernel, its types, constants and stages, and maybe a cluster."""
    for sm in (80, 90, 100):
        yield "fp16_kn", sm, *product("fp16", by_columns=False)
        yield "bf16_nk", sm, *product("bf16")
        yield "bf16_kn_3stage", sm, *product("bf16", stages=3, by_columns=False)
        yield "fp16_nk_m64", sm, *product("fp16", tile=(64, 32, 32))
        yield "tf32_kn", sm, *product("fp32", stages=2, tile=(64, 32, 32), by_columns=False)
        yield "int8_nk", sm, *product("i8", tile=(128, 32, 64))
        yield "softmax", sm, kernels.softmax, "*fp32 *fp32 u32", {}, 1
        yield "attention", sm, kernels.attention, "*fp16 *fp16 *fp16 *fp32", {}, 2
    for sm in (90, 100):
        yield "fp8_nk", sm, *product("fp8e4nv", tile=(64, 32, 64))
        yield "tma", sm, *mapped_product(specialize=False)
    yield "tma_specialized", 100, *mapped_product(specialize=True)
    for sm in (100, 120):
        yield "mxfp8", sm, *scaled_product("e4m3", "e4m3", 32)
        yield "mxfp4", sm, *scaled_product("e2m1", "e2m1", 32)
        yield "nvfp4", sm, *scaled_product("e2m1", "e2m1", 16)
    yield "mxfp8_by_mxfp4", 100, *scaled_product("e4m3", "e2m1", 32)
    for sm in (90, 100):
        yield "bf16_2ctas", sm, *product("bf16", tile=(256, 128, 64)), 2
        yield "tma_2ctas", sm, *mapped_product(specialize=False), 2
    yield "own_maps", 90, kernels.mapped_transpose, "*fp32 *fp32 i32 i32", {}, 1
    yield "statistics", 90, kernels.statistics, "*i32 *i32 *i32 *i32 *fp32 *i32 *i32", {}, 1
    for name, swizzle in (("sw32", 32), ("sw64", 64), ("sw128", 128), ("a_tmem", 128)):
        constants = {"SWIZZLE": swizzle, "A_IN_TMEM": name == "a_tmem"}
        yield f"gluon_{name}", 100, kernels.one_tile, "*bf16 *bf16 *fp32", constants, 1


def compile_case(sm, kernel, types, constants, stages, blocks=1):
    types = types.split()
    signature = dict(zip(kernel.arg_names, types + ["constexpr"] * len(constants), strict=True))
    # Pointers and signed sizes are multiples of 16.
    hints = {(n,): [["tt.divisibility", 16]] for n, kind in enumerate(types) if kind[0] in "*i"}
    source = (GluonASTSource if kernel.is_gluon() else ASTSource)(
        kernel, signature, constants, hints
    )
    options = {"num_warps": 4, "num_stages": stages, "num_ctas": blocks, "ptx_version": 88}
    return triton.compile(source, GPUTarget("cuda", sm, 32), options)


def compact(compiled):
    lines = (" ".join(line.split()) for line in re.sub("//.*", "", compiled.asm["ptx"]).split("\n"))
    return "\n".join(filter(None, lines)) + "\n"


def write_the_benchmarks_attention():
    compiled = compile_case(100, triton_work.attention, "*fp16 *fp16 *fp16 *fp32", {}, 2)
    attention.PTX.write_text(compact(compiled))
    assert compiled.metadata.shared == attention.SHARED_BYTES, compiled.metadata.shared


if __name__ == "__main__":
    triton.knobs.compilation.disable_line_info = True
    write_the_benchmarks_attention()
    launches = {}
    for name, sm, kernel, types, constants, *options in cases():
        compiled = compile_case(sm, kernel, types, constants, *options)
        (DATA / f"sm{sm}_{name}.ptx").write_text(compact(compiled))
        about = compiled.metadata
        launches[f"sm{sm}_{name}"] = {
            "kernel": about.name,
            "threads": 32 * about.num_warps,
            "blocks": about.num_ctas,
            "shared": about.shared,
            "scratch": about.global_scratch_size,
            "types": types,
            "constants": constants,
            "maps": [
                {key: each[key] for key in ("block_size", "swizzle")}
                for each in about.tensordesc_meta or ()
            ],
        }
    listed = ",\n".join(
        f"{json.dumps(name)}: {json.dumps(each)}" for name, each in launches.items()
    )
    heading = f'"format_version": {FORMAT_VERSION}, "triton": "{triton.__version__}"'
    (DATA / "launches.json").write_text(f'{{{heading}, "launches": {{\n{listed}\n}}}}\n')
