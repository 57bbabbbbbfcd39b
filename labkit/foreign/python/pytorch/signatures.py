"""What an operator does with its arguments: what its schema says, and what that leaves out."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch

from labkit.device.operators import Flow

Arguments = dict[str, Any]  # by name

# These never read the elements of `self` that they change.
_OVERWRITE = {
    *"copy_ fill_ zero_ index_copy_ index_fill_ scatter_ _index_put_impl_ uniform_ normal_".split(),
    *"random_ bernoulli_ cauchy_ exponential_ geometric_ log_normal_".split(),
}
_UNDECLARED_WRITES = {"native_batch_norm": {"running_mean", "running_var"}}
# Values that are tried in place of undefined ones would all be unequal to the other operand.
_FLOWS = {"eq": Flow.ELEMENTWISE, "ne": Flow.ELEMENTWISE, "copy_": Flow.COPY}
_INDEXED_BY_LIST = ("index", "_index_put_impl_")
_INDEXED_ALONG_AXIS = ("index_select", "index_copy_", "index_add_", "index_fill_", "index_reduce_")
_INDEXED_BY_ELEMENT = ("gather", "scatter_", "scatter_add_", "scatter_reduce_")
_WAITING = ("_linalg_svd", "_linalg_eigh", "linalg_eig")  # to learn whether they converged
_MASKS = (torch.bool, torch.uint8)


@dataclass(frozen=True)
class Signature:
    op: Any
    name: str  # without that of the overload
    parameters: list[str]
    tensors: list[str]  # the parameters that can hold any, apart from the outs
    single_tensors: list[str]  # those of them that are not lists
    changed: set[str]  # those of them that it changes in place
    outs: list[str]
    returned: list[str | None]  # for each result, the parameter that it is, unless it is new
    tags: frozenset[Any]

    @property
    def flow(self) -> Flow:
        return _FLOWS.get(self.name, Flow.ANY)

    @property
    def is_indexed(self) -> bool:
        return self.name in (*_INDEXED_BY_LIST, *_INDEXED_ALONG_AXIS, *_INDEXED_BY_ELEMENT)

    def overwrites(self, parameter: str, arguments: Arguments) -> bool:
        if parameter != "self" or self.name not in _OVERWRITE:
            return False
        return not (arguments.get("accumulate") or arguments.get("reduce"))

    def writes(self, parameter: str, arguments: Arguments) -> bool:
        if parameter in _UNDECLARED_WRITES.get(self.name, ()):
            return arguments["training"]
        return parameter in self.changed

    def waits(self, arguments: Arguments) -> bool:
        """Whether, on a GPU, the host waits for the stream, as it must to learn a shape."""
        if self.name in _INDEXED_BY_LIST:
            indices = [each for each in arguments["indices"] if each is not None]
            if "values" in arguments and not getattr(arguments["values"], "is_cuda", False):
                # A number is first copied to the device, unless it only fills one mask.
                is_one_mask = len(indices) == 1 and indices[0].dtype in _MASKS
                return not is_one_mask or indices[0].is_cpu or arguments.get("accumulate", False)
            return any(each.dtype in _MASKS or (each.dim() and each.is_cpu) for each in indices)
        if self.name == "normal":  # it checks that no deviation is negative
            return isinstance(arguments.get("std"), torch.Tensor)
        if self.name == "histc":  # with no range, it finds one
            return arguments.get("min", 0) == arguments.get("max", 0)
        if self.name in _WAITING:
            return True
        return torch.Tag.dynamic_output_shape in self.tags and not arguments.get("output_size")

    def indices(self, arguments: Arguments) -> dict[int, np.ndarray]:
        """Of an indexed operator with CPU tensors: the places of `self` that it uses, by axis."""
        if self.name in _INDEXED_BY_LIST:
            return _by_axis(arguments["indices"])
        rank, index = arguments["self"].dim(), arguments["index"].numpy()
        if not rank or not -rank <= arguments["dim"] < rank:
            return {}
        others = {}
        if self.name in _INDEXED_BY_ELEMENT:
            others = dict(enumerate(np.indices(index.shape, sparse=True)))
        return others | {arguments["dim"] % rank: index}


def _by_axis(indices: list[torch.Tensor | None]) -> dict[int, np.ndarray]:
    places: list[np.ndarray | None] = []
    for each in indices:
        if each is not None and each.dtype in _MASKS:
            places += each.numpy().nonzero() if each.dim() else ()
        else:
            places.append(None if each is None else each.numpy())
    return {axis: each for axis, each in enumerate(places) if each is not None}


@cache
def signature_of(full_name: str) -> Signature:
    """Such as `add.Tensor`."""
    name, _, overload = full_name.partition(".")
    op = getattr(getattr(torch.ops.aten, name), overload or "default")
    schema = op._schema
    holders = [each for each in schema.arguments if "Tensor" in str(each.type)]
    single = [each for each in holders if "List" not in str(each.type)]
    outs = [each.name for each in single if each.is_out]
    changed = [each for each in holders if each.alias_info and each.alias_info.is_write]
    by_alias = {frozenset(each.alias_info.before_set): each.name for each in changed}
    aliases = (each.alias_info for each in schema.returns)
    return Signature(
        op=op,
        name=name,
        parameters=[each.name for each in schema.arguments],
        tensors=[each.name for each in holders if each.name not in outs],
        single_tensors=[each.name for each in single if each.name not in outs],
        changed={each.name for each in changed if each.name not in outs},
        outs=outs,
        returned=[by_alias[frozenset(each.before_set)] if each else None for each in aliases],
        tags=frozenset(op.tags),
    )
