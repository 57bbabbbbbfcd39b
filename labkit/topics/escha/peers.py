"""Other people's layers, for `speed.py` to time beside ours. Each is used only where installed."""

import importlib.metadata
import importlib.util
from collections.abc import Callable
from typing import Any

from labkit.topics import measuring

# Each returns a function of the weights, and the weights in the form that it takes.
Peer = tuple[Callable[[Any], Any], Any]


def exllamav3_version() -> str | None:
    return (
        importlib.metadata.version("exllamav3") if importlib.util.find_spec("exllamav3") else None
    )


def _tensor(array: Any) -> Any:
    import torch

    return torch.as_tensor(array, device="cuda")


def cublas(x: Any, weights: Any) -> Peer:
    """Unquantised fp16 weights, with no rotations, through torch."""
    import torch

    rows = _tensor(x)
    out = rows.new_empty(len(x), weights.shape[1])

    def multiply(as_linear: Any) -> Any:
        with measuring.torch_on_current_stream():
            return torch.matmul(rows, as_linear.T, out=out)

    return multiply, _tensor(weights).T.contiguous()


def exllamav3(x: Any, code: Any, scale_in: Any, scale_out: Any, codebook: str) -> Peer:
    """The call that its own layer makes, which leaves the kernel and the grid to its tuner."""
    from exllamav3.ext import exllamav3_ext

    rows, suh, svh = (_tensor(each).half() for each in (x, scale_in, scale_out))
    out, rotated = rows.new_empty(len(x), len(svh)), rows.new_empty(rows.shape)
    codebooks = codebook == "mcg", codebook == "mul1"

    def layer(trellis: Any) -> Any:
        with measuring.torch_on_current_stream():
            exllamav3_ext.exl3_gemm(rows, trellis, out, suh, rotated, svh, -1, *codebooks, 0)
        return out

    return layer, _tensor(code)
