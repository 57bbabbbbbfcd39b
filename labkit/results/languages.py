"""Advice is written for CUDA C++. Here is what to type instead in the other languages."""

import re
from dataclasses import replace
from typing import Literal

from labkit.results.findings import Finding

Language = Literal["cuda", "numba", "triton", "gluon", "cute"]

_PROXY_FENCE = "fence.proxy.async"
_GUARD = "guard the index, or check the sizes, strides and shared_mem of the launch"
_ACQUIRE = "add __threadfence() after reading the flag, or read it with acquire semantics"
_FLAG = (
    "the writers need __threadfence() and a barrier before it is raised, and the readers a "
    "fence after"
)


def _tile_language(name: str, barrier: str) -> dict[str, str]:
    return {
        "__syncthreads()": barrier,
        "__syncwarp()": barrier,
        "use atomics": f"use {name}.atomic_add or another atomic",
        "long long": f".to({name}.int64)",
        "make the load volatile": "load it with volatile=True",
        _GUARD: "give the access a mask=, or check the sizes and strides of the launch",
        _ACQUIRE: 'read the flag with an atomic that has sem="acquire"',
        _FLAG: f'put {barrier} before an atomic with sem="release", and read it with "acquire"',
    }


_SPELLINGS: dict[Language, dict[str, str]] = {
    "numba": {
        "__syncthreads()": "cuda.syncthreads()",
        "__syncwarp()": "cuda.syncwarp()",
        "__threadfence()": "cuda.threadfence()",
        "use atomics": "use cuda.atomic",
        "long long": "numba.int64",
        "make the load volatile": "read it with cuda.atomic too",
        ", or read it with acquire semantics": "",
    },
    "triton": _tile_language("tl", "tl.debug_barrier()"),
    "gluon": _tile_language("gl", "gl.barrier()") | {_PROXY_FENCE: "fence_async_shared()"},
    "cute": {
        "__syncthreads()": "cute.arch.sync_threads()",
        "__syncwarp()": "cute.arch.sync_warp()",
        "__threadfence()": "cute.arch.fence_acq_rel_gpu()",
        "long long": "cutlass.Int64",
        _PROXY_FENCE: "cute.arch.fence_view_async_shared()",
    },
}


def reworded(finding: Finding, language: Language) -> Finding:
    if not (spellings := _SPELLINGS.get(language)):
        return finding
    phrases = re.compile("|".join(map(re.escape, sorted(spellings, key=len, reverse=True))))
    message, fix = (
        phrases.sub(lambda phrase: spellings[phrase[0]], text)
        for text in (finding.message, finding.fix)
    )
    return replace(finding, message=message, fix=fix)
