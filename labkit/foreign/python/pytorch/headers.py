"""The headers that an extension is given in front of PyTorch's own.

Some stand in for the helpers that need PyTorch's CUDA libraries. The rest only save time:
torch/extension.h declares every operator and all of torch::nn, which takes each of the compiler's
passes ten times as long as a tensor does. A lean one has just what the source names.
"""

import json
import re
from pathlib import Path

from labkit.compiler import cache
from labkit.foreign.python.pytorch.native import HOME
from labkit.support.files import replacing

USUAL_FOLDERS = [HOME / "include", HOME / "include/torch/csrc/api/include"]
_HELPERS = [
    *(f"c10/cuda/CUDA{each}.h" for each in "CachingAllocator Event Exception Functions".split()),
    *(f"c10/cuda/CUDA{each}.h" for each in "Guard Macros Stream".split()),
    *(
        f"ATen/cuda/{each}.h"
        for each in "CUDAContext CUDAContextLight CUDAEvent Exceptions".split()
    ),
]
_UMBRELLAS = ("torch/extension.h", "torch/torch.h", "torch/all.h", "torch/python.h")
_ALWAYS = """ATen/core/Tensor.h ATen/Context.h ATen/DeviceGuard.h ATen/Dispatch.h ATen/Formatting.h
    ATen/TensorOperators.h ATen/core/grad_mode.h iostream""".split()
# The headers that are added if the source matches a pattern.
_WHEN_NAMED = {
    r"\b(TORCH_LIBRARY|torch::Library)": ["torch/library.h"],
    r"\bindexing\b|[.>]index(_put_)?\(": ["ATen/TensorIndexing.h"],
    r"\btorch::cuda::": ["torch/cuda.h"],
    r"\bTORCH_VERSION": ["torch/version.h"],
    r"\b(PYBIND11|py::|pybind11::)": ["torch/csrc/utils/pybind.h", "torch/csrc/Exceptions.h"],
}
# A lean header cannot serve these. The first two would compile with it, but behave differently.
_NEEDS_ALL = re.compile(
    r"requires_grad|torch::(tensor|nn|autograd|optim|jit)\b|namespace (at|torch)"
)


def helpers() -> Path:
    headers = dict.fromkeys(_HELPERS, "#include <labkit_helpers.h>\n")
    headers["c10/cuda/CUDAMacros.h"] = (
        "#define C10_CUDA_API\n#define C10_COMPILE_TIME_MAX_GPUS 16\n"
    )
    headers["THC/THCAtomics.cuh"] = _including("ATen/cuda/Atomic.cuh")  # the CPU build lacks it
    headers["labkit_helpers.h"] = Path(__file__).with_name("helpers.h").read_text()
    return _folder_of(headers)


def lean(text: str) -> Path | None:
    """For a source and its own headers. If it does not compile with these, use the usual ones."""
    if _NEEDS_ALL.search(text):
        return None
    named = (f"ATen/ops/{each}.h" for each in re.findall(r"\b(?:at|torch)::(\w+)", text))
    operators = sorted({each for each in named if (USUAL_FOLDERS[0] / each).exists()})
    extras = [each for key, names in _WHEN_NAMED.items() if re.search(key, text) for each in names]
    usual_types = (USUAL_FOLDERS[1] / "torch/types.h").read_text()
    own_types = re.sub(r"(?m)^#include .*", "", usual_types)
    headers = {
        "ATen/ATen.h": _including(*_ALWAYS, *operators),
        "torch/types.h": _including("ATen/ATen.h") + own_types,
        **dict.fromkeys(_UMBRELLAS, _including("torch/types.h", *extras)),
    }
    return _folder_of(headers)


def _including(*names: str) -> str:
    return "#pragma once\n" + "".join(f"#include <{each}>\n" for each in names)


def _folder_of(headers: dict[str, str]) -> Path:
    """Its path depends only on the headers, so the same build finds its entry in the cache."""
    folder = cache.directory() / "pytorch-headers" / cache.digest(json.dumps(headers).encode())[:16]
    for name, text in headers.items():
        if not (folder / name).exists():
            with replacing(folder / name) as draft:
                draft.write_text(text)
    return folder
