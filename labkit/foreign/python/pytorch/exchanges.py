"""The copies between devices on which `torch.nn.DataParallel` runs. Only a CUDA build has them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def _broadcast(tensor: Tensor, devices: Sequence[int]) -> list[Tensor]:
    return [tensor.cuda(each, non_blocking=True) for each in devices]


def _broadcast_all(tensors: Sequence[Tensor], devices: Sequence[int], _: int) -> list[list[Tensor]]:
    return [[tensor.cuda(each, non_blocking=True) for tensor in tensors] for each in devices]


def _scatter(
    tensor: Tensor, devices: Sequence[int], sizes: Sequence[int] | None, dim: int, streams: Any
) -> list[Tensor]:
    parts = tensor.split(sizes, dim) if sizes else tensor.chunk(len(devices), dim)
    copies = []
    for number, part in enumerate(parts):
        with torch.cuda.stream(streams[number] if streams else None):
            copies.append(part.cuda(devices[number], non_blocking=True))
    return copies


def _gather(tensors: Sequence[Tensor], dim: int, device: int | None) -> Tensor:
    parts = [each.cpu() if device == -1 else each.cuda(device) for each in tensors]
    return torch.cat(parts, dim)


FUNCTIONS = {
    "_broadcast": _broadcast,
    "_broadcast_coalesced": _broadcast_all,
    "_scatter": _scatter,
    "_gather": _gather,
}
