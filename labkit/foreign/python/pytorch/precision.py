"""Computing an operator on the CPU as CUDA computes it, where the two differ.

CUDA's kernels work on 16-bit floats in float32, and round once at the end. Many of the CPU's round
along the way, or lack those types, so they are given float32.
"""

from typing import Any

import torch

from labkit.foreign.python.pytorch.signatures import Arguments, Signature
from labkit.foreign.python.pytorch.tensors import tensors_in
from labkit.support.nested import replacing

_HALVES = (torch.float16, torch.bfloat16)
_SUMS = ("add", "add_", "sub", "sub_", "rsub")  # the CPU would round their plain numbers first
_IN_FLOAT32 = {
    *_SUMS,
    *"mm bmm addmm baddbmm addbmm addmv dot vdot _addmm_activation convolution".split(),
    *"convolution_backward native_layer_norm native_layer_norm_backward native_group_norm".split(),
    *"native_group_norm_backward native_batch_norm native_batch_norm_backward".split(),
    *"_native_batch_norm_legit _softmax _log_softmax _softmax_backward_data".split(),
    *"_log_softmax_backward_data embedding_dense_backward nll_loss_forward".split(),
    *"nll_loss2d_forward prod _batch_norm_with_update rsqrt rsqrt_ xlogy special_xlog1py".split(),
    *"logit logit_backward polygamma special_i0e glu_backward avg_pool2d_backward".split(),
    *"_adaptive_avg_pool3d grid_sampler_2d grid_sampler_3d upsample_linear1d".split(),
    *"upsample_bicubic2d upsample_trilinear3d".split(),
}
# These mix 16-bit arguments with float32 ones. For each result, the argument whose type it has.
_TYPES_LIKE = {
    "native_layer_norm": ("input", None, None),
    "native_layer_norm_backward": ("input", "weight", "bias"),
    "native_batch_norm": ("input", None, None),
    "_native_batch_norm_legit": ("input", None, None),
    "_batch_norm_with_update": ("input", None, None, None),
    "native_batch_norm_backward": ("input", "weight", "weight"),
}


def compute(signature: Signature, arguments: Arguments) -> Any:
    if arguments.get("half_to_float"):
        return signature.op(
            **arguments | {"self": arguments["self"].float(), "half_to_float": False}
        )
    if (narrow := arguments.get("input_dtype")) in _HALVES:  # the way back through that softmax
        wide = _widened(arguments) | {"input_dtype": torch.float32}
        return signature.op(**wide).to(narrow)
    if signature.name in _IN_FLOAT32 and "out_dtype" in arguments:  # only CUDA has that overload
        wide = _widened(arguments)
        out_type, _ = wide.pop("out_dtype"), wide.pop("out", None)
        product = getattr(torch.ops.aten, signature.name)(**wide).to(out_type)
        if (out := arguments.get("out")) is None:
            return product
        return out.resize_(product.shape).copy_(product)
    if signature.name in _IN_FLOAT32 and (narrow := _half_type(signature, arguments)):
        return _in_float32(signature, arguments, narrow)
    try:
        return signature.op(**arguments)
    except NotImplementedError:
        if not (narrow := _half_type(signature, arguments)):
            raise
    return _in_float32(signature, arguments, narrow)


def _half_type(signature: Signature, arguments: Arguments) -> torch.dtype | None:
    """None if it has no such argument, or if its types disagree, which is for it to refuse."""
    if signature.name in _SUMS:
        promoted = torch.result_type(arguments["self"], arguments["other"])
        return promoted if promoted in _HALVES else None
    tensors = tensors_in([arguments.get(name) for name in signature.tensors])
    types = {each.dtype for each in tensors if each.is_floating_point()}
    if signature.name in _TYPES_LIKE:
        types.discard(torch.float32)
    return types.pop() if len(types) == 1 and types <= {*_HALVES} else None


def _widened(arguments: Arguments) -> Arguments:
    def widened(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.float() if tensor.dtype in _HALVES else tensor

    return {name: replacing(each, torch.Tensor, widened) for name, each in arguments.items()}


def _in_float32(signature: Signature, arguments: Arguments, narrow: torch.dtype) -> Any:
    wide = _widened(arguments)
    results = signature.op(**wide)
    for name in (name for name in signature.tensors if signature.writes(name, arguments)):
        for own, changed in zip(tensors_in(arguments[name]), tensors_in(wide[name]), strict=True):
            own.copy_(changed)
    if likes := _TYPES_LIKE.get(signature.name):
        models = (arguments.get(name) if name else None for name in likes)
        return tuple(
            result if result is None or model is None else result.to(model.dtype)
            for result, model in zip(results, models, strict=True)
        )

    def narrowed(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(narrow) if tensor.dtype == torch.float32 else tensor

    return results if arguments.get("dtype") else replacing(results, torch.Tensor, narrowed)
