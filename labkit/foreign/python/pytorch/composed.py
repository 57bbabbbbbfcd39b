"""Operators for which PyTorch chooses a kernel that only CUDA has, composed here from others."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _gates(products: Tensor, bias: Tensor | None) -> Tensor:
    """In float32 at least, as CUDA's kernels compute them."""
    wide = products.to(torch.promote_types(products.dtype, torch.float32))
    return wide if bias is None else wide + bias


def _lstm_cell(
    inputs: Tensor,
    hidden: Tensor,
    cell: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, ...]:
    gates = _gates(inputs, input_bias) + _gates(hidden, hidden_bias)
    admit, forget, candidate, emit = gates.chunk(4, dim=1)
    cell = forget.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return (emit.sigmoid() * cell.tanh()).to(inputs.dtype), cell.to(inputs.dtype), gates


def _gru_cell(
    inputs: Tensor,
    hidden: Tensor,
    state: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, ...]:
    from_input, from_state = _gates(inputs, input_bias), _gates(hidden, hidden_bias)
    reset, update, _ = (from_input + from_state).sigmoid().chunk(3, dim=1)
    candidate = (from_input.chunk(3, dim=1)[2] + reset * from_state.chunk(3, dim=1)[2]).tanh()
    return (candidate + update * (state - candidate)).to(inputs.dtype), from_input


def _no(*_: Any, **__: Any) -> bool:
    return False


OPERATORS: dict[str, Callable[..., Any]] = {
    "_thnn_fused_lstm_cell": _lstm_cell,
    "_thnn_fused_gru_cell": _gru_cell,
    # These ask whether a short cut can be taken, through a GPU's library or nested tensors.
    "_use_cudnn_ctc_loss": _no,
    "_use_cudnn_ctc_loss.Tensor": _no,
    "_use_miopen_ctc_loss": _no,
    "_use_miopen_ctc_loss.Tensor": _no,
    "_nested_tensor_from_mask_left_aligned": _no,
}
