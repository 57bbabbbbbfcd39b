"""The errors that an operator raises on a GPU but not on the CPU, and what labkit itself lacks."""

from typing import Any, NoReturn

import torch

from labkit.foreign.python.pytorch.signatures import Arguments, Signature
from labkit.foreign.python.pytorch.tensors import CPU, tensors_in

__tracebackhide__ = True
_MAY_BE_ON_CPU = ("indices", "input_lengths", "target_lengths")
_MIXED = "Expected all tensors to be on the same device, but"
# CUDA has these for floats only. With each is the name that PyTorch's error gives it.
_PRODUCTS = {
    **dict.fromkeys(("mm", "addmm", "addmm_", "addbmm", "addbmm_"), "addmm_cuda"),
    **dict.fromkeys(("bmm", "baddbmm", "baddbmm_"), "baddbmm_cuda"),
    **dict.fromkeys(("addmv", "addmv_"), "addmv_impl_cuda"),
    **dict.fromkeys(("dot", "vdot"), "dot"),
}


def common_device(signature: Signature, arguments: Arguments) -> torch.device:
    """Raises PyTorch's own error if the tensors are not all there."""
    devices: dict[torch.device, str] = {}  # with the first argument that is on each
    for name in (*signature.tensors, *signature.outs):
        is_read = name not in signature.changed and name not in signature.outs
        for tensor in tensors_in(arguments.get(name)):
            if tensor.is_cuda or not (is_read and (name in _MAY_BE_ON_CPU or not tensor.dim())):
                devices.setdefault(tensor.device, name)
    if not devices:
        return arguments["device"]
    first, *others = devices
    if first.type == "cuda" and not others:
        return first
    if not others or (first == CPU and devices[others[0]] == "indices"):
        raise RuntimeError(
            "indices should be either on cpu or on the same device as the indexed tensor (cpu)"
        )
    if signature.name == "convolution" and (devices[others[0]], others[0]) == ("weight", CPU):
        kinds = arguments["input"].type(), arguments["weight"].type()
        raise RuntimeError("Input type ({}) and weight type ({}) should be the same".format(*kinds))
    if torch.Tag.pointwise in signature.tags:
        one, other = sorted([first, others[0]], key=lambda each: each == CPU)
        raise RuntimeError(f"{_MIXED} found at least two devices, {one} and {other}!")
    raise RuntimeError(
        f"{_MIXED} got {devices[others[0]]} is on {others[0]}, different from other tensors "
        f"on {first} (when checking argument in method wrapper_CUDA_{signature.name})"
    )


def check_types(signature: Signature, arguments: Arguments) -> None:
    if signature.name in _PRODUCTS:
        tensor = arguments["self"]
        if not (tensor.is_floating_point() or tensor.is_complex()):
            kind = tensor.type().removeprefix("torch.cuda.").removesuffix("Tensor")
            raise NotImplementedError(
                f"\"{_PRODUCTS[signature.name]}\" not implemented for '{kind}'"
            )


def check_overlap(signature: Signature, arguments: Arguments) -> None:
    """The CPU's kernel cannot see it, since each of its tensors has a storage of its own."""
    if torch.Tag.pointwise not in signature.tags and signature.name != "copy_":
        return
    for written in tensors_in(
        [arguments.get(name) for name in (*signature.changed, *signature.outs)]
    ):
        for read in tensors_in([arguments.get(name) for name in signature.single_tensors]):
            if read is not written and _overlap_in_part(written, read):
                raise RuntimeError(
                    "unsupported operation: some elements of the input tensor and the written-to "
                    "tensor refer to a single memory location. Please clone() the tensor before "
                    "performing the operation."
                )


def _overlap_in_part(one: torch.Tensor, other: torch.Tensor) -> bool:
    """PyTorch lets it pass if either has gaps between its elements."""
    start, other_start = one.data_ptr(), other.data_ptr()
    if max(start, other_start) >= min(start + one.nbytes, other_start + other.nbytes):
        return False
    is_same = (start, one.nbytes, one.stride()) == (other_start, other.nbytes, other.stride())
    return not is_same and all(map(torch.ops.aten.is_non_overlapping_and_dense, (one, other)))


def only_on_cuda(name: str, /, *_: Any, **__: Any) -> NoReturn:
    raise NotImplementedError(
        f"labkit computes PyTorch's operators on the CPU, and aten::{name} has no version for it"
    )


def not_dense(name: str, /, *_: Any, **__: Any) -> NoReturn:
    raise NotImplementedError(
        f"labkit's cuda device has only dense tensors, so aten::{name} cannot make or use a "
        "sparse, quantized or nested one there"
    )
