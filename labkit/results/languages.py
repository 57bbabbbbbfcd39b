"""What advice tells the reader to type, in each language that a kernel can be written in."""

from dataclasses import dataclass, replace
from typing import Literal

from labkit.results.findings import Finding, Kind

Language = Literal["cuda", "numba", "triton", "gluon", "cute"]
_OVERLAP = (
    "use {atomics}, or separate launches. If the blocks are not meant to share this element, "
    "check that its index depends on {index}"
)
_MAKE_ZEROS = "torch.empty does not clear what it allocates: use torch.zeros, or write it first"
_FLAG = (
    "each writer calls {fence} after its stores, and the block passes a barrier before one thread "
    "sets the flag. A reader calls {fence} after it has seen the flag"
)


@dataclass(frozen=True)
class Terms:
    """The defaults are those of CUDA C++."""

    between_indices: str = "]["
    block: str = "block"
    overlap: str = _OVERLAP.format(atomics="atomics", index="blockIdx")
    block_barrier: str = "__syncthreads()"
    warp_barrier: str = "__syncwarp()"
    proxy_fence: str = "fence.proxy.async"
    atomics: str = "atomics"
    int64: str = "long long"
    guard: str = "guard the index, or check the sizes, strides and shared_mem of the launch"
    clear: str = (
        "CUDA does not clear what it allocates: call cudaMemset, or put the data there first"
    )
    volatile_load: str = "make the load volatile"
    acquire: str = "add __threadfence() after reading the flag, or read it with acquire semantics"
    flag: str = _FLAG.format(fence="__threadfence()")


def _with_fence(fence: str) -> Terms:
    return Terms(acquire=f"add {fence} after reading the flag", flag=_FLAG.format(fence=fence))


def _tile_language(module: str, barrier: str) -> Terms:
    return Terms(
        block="program",
        overlap=(
            f"check the index first: the offsets should start at {module}.program_id times the "
            "block's size, with a mask= at the edge, so that no two programs overlap. If they are "
            f"meant to share this element, use {module}.atomic_add or another atomic"
        ),
        block_barrier=barrier,
        warp_barrier=barrier,
        atomics=f"{module}.atomic_add or another atomic",
        int64=f".to({module}.int64)",
        guard="give the access a mask=, or check the sizes and strides of the launch",
        clear=_MAKE_ZEROS,
        volatile_load="load it with volatile=True",
        acquire='read the flag with an atomic that has sem="acquire"',
        flag=(
            f"put {barrier} after the stores, then set the flag with an atomic that has "
            'sem="release", and read it with one that has sem="acquire"'
        ),
    )


TERMS: dict[Language, Terms] = {
    "cuda": Terms(),
    "numba": replace(
        _with_fence("cuda.threadfence()"),
        between_indices=", ",
        overlap=_OVERLAP.format(atomics="cuda.atomic", index="cuda.blockIdx"),
        block_barrier="cuda.syncthreads()",
        warp_barrier="cuda.syncwarp()",
        atomics="cuda.atomic",
        int64="numba.int64",
        clear="device_array does not clear what it allocates: copy zeros or the data there first",
        volatile_load="read it with cuda.atomic too",
    ),
    "triton": _tile_language("tl", "tl.debug_barrier()"),
    "gluon": replace(_tile_language("gl", "gl.barrier()"), proxy_fence="fence_async_shared()"),
    "cute": replace(
        _with_fence("cute.arch.fence_acq_rel_gpu()"),
        overlap=_OVERLAP.format(atomics="atomics", index="block_idx()"),
        block_barrier="cute.arch.sync_threads()",
        warp_barrier="cute.arch.sync_warp()",
        proxy_fence="cute.arch.fence_view_async_shared()",
        int64="cutlass.Int64",
        clear=_MAKE_ZEROS,
    ),
}


def with_usual_fix(finding: Finding, language: Language = "cuda") -> Finding:
    """A finding that has a site, but no advice of its own, gets the advice for its kind."""
    if finding.fix or not finding.sites:
        return finding
    fixes: dict[Kind, str] = {
        "out-of-bounds": TERMS[language].guard,
        "misaligned": "align the pointer and its strides to the access, or use a narrower access",
        "uninitialized": "initialise it, and put a barrier between that and its first use",
        "divergence": (
            "move the instruction outside the branch, so that all threads reach it with "
            "the same operands"
        ),
        "lifetime": (
            "allocate the TMEM once and free the same columns once, with a barrier after the "
            "allocation and another before the free"
        ),
        "descriptor": "compare each field with the table in the 02_umma_qk_gemm notebook",
        "unsupported": "the kernel may be right: run it on a GPU that has this feature",
    }
    return replace(finding, fix=fixes.get(finding.kind, ""))
