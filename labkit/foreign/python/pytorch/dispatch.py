"""The operators of the `cuda` device: one for each that the CPU has, and those that only CUDA has.

Operators that PyTorch composes from others need nothing here, and views are the CPU's own.
"""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain
from typing import Any

import torch

from labkit.device.operators import Flow
from labkit.device.work import Task
from labkit.foreign.python.pytorch import composed, refusals
from labkit.foreign.python.pytorch.operations import Operation
from labkit.foreign.python.pytorch.signatures import Arguments, Signature, signature_of
from labkit.foreign.python.pytorch.storages import Storages
from labkit.foreign.python.pytorch.streams import cuda_error
from labkit.foreign.python.pytorch.tensors import CPU
from labkit.foreign.runtime.errors import Refused

__tracebackhide__ = True
_IN_BACKEND = ("empty.memory_format", "empty_strided")
_VIEWS = """as_strided view _reshape_alias unfold view_as_real view_as_complex is_set_to
    set_.source_Tensor set_.source_Storage""".split()
# The CPU has no kernel of its own for these, but computes them: see precision.py.
_ALSO_COMPUTED = """convolution convolution_backward mm.dtype bmm.dtype addmm.dtype
    baddbmm.dtype mm.dtype_out bmm.dtype_out addmm.dtype_out baddbmm.dtype_out""".split()
# PyTorch's names for dispatch keys, or for how they begin.
_EXPLICITLY_COMPOSED = ("CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
_NOT_DENSE = ("Sparse", "SparseCsr", "NestedTensor", "Quantized")


def register(aten: torch.library.Library, storages: Storages) -> None:
    """In PyTorch's CUDA build, this replaces every kernel that would need a real card."""
    own = _Kernels(storages)
    kernels: dict[str, Callable[..., Any]] = {
        name: partial(own.compute, name)
        for name in {*_registered("CPU"), *_ALSO_COMPUTED} - {*_IN_BACKEND, *_VIEWS}
    }
    kernels |= {
        "copy_": own.copy,
        "_local_scalar_dense": own.item,
        "equal": own.equal,
        "resize_": own.resize,
        "set_": own.set_to_nothing,
        "set_.source_Storage_storage_offset": own.set_to_storage,
        "record_stream": own.record_stream,
        "_efficientzerotensor": torch.zeros,
        **composed.OPERATORS,
    }
    others = _aten_names(torch._C._dispatch_get_all_op_names()) - {*kernels, *_IN_BACKEND, *_VIEWS}
    implicit = _registered("CompositeImplicitAutograd") & others
    general = implicit | (_registered(*_EXPLICITLY_COMPOSED) & others)
    specialised = general & _registered("CUDA")
    kernels |= {name: partial(refusals.only_on_cuda, name) for name in others - general}
    for name, kernel in kernels.items():
        aten.m.impl(name, "CUDA", partial(_unobserved, kernel), False)
    for name in {*_VIEWS, *specialised}:
        storages.library.labkit_share_cpu_kernel(name.encode(), b"CUDA")
    # Autograd is to follow the operators from which these are composed.
    for name in specialised & implicit:
        storages.library.labkit_share_cpu_kernel(name.encode(), b"AutogradCUDA")
    for name, kernel in composed.OPERATORS.items():
        aten.m.impl(name, "AutogradCUDA", partial(_unobserved, kernel), False)
    for kind in _NOT_DENSE:
        for name in _registered(f"{kind}CPU", f"{kind}CUDA"):
            aten.m.impl(name, f"{kind}CUDA", partial(refusals.not_dense, name), False)


def _registered(*keys: str) -> set[str]:
    names = map(torch._C._dispatch_get_registrations_for_dispatch_key, keys)
    return _aten_names(chain.from_iterable(names))


def _aten_names(names: Iterable[str]) -> set[str]:
    return {each.removeprefix("aten::") for each in names if each.startswith("aten::")}


def _unobserved(kernel: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    """The program's own modes, such as its default device, are not to apply to what this does."""
    try:
        with torch._C.DisableTorchFunction():
            return kernel(*arguments, **options)
    except Refused as refusal:  # by a capture that has gone wrong
        raise cuda_error(refusal.error) from None


class _Kernels:
    def __init__(self, storages: Storages) -> None:
        self._storages, self._streams = storages, storages.streams

    def compute(self, name: str, /, *positional: Any, **options: Any) -> Any:
        signature = signature_of(name)
        arguments = dict(zip(signature.parameters, positional, strict=False)) | options
        stream = self._streams.current(self._device_of(signature, arguments))
        refusals.check_types(signature, arguments)
        refusals.check_overlap(signature, arguments)
        if signature.waits(arguments):
            self._streams.wait_for(stream)
        new = Operation(self._storages, signature, arguments, stream).submit()
        results = [
            arguments[name] if name else result
            for name, result in zip(signature.returned, new, strict=True)
        ]
        return results[0] if len(results) == 1 else tuple(results) or None

    def copy(
        self,
        target: torch.Tensor,
        source: torch.Tensor,
        non_blocking: bool = False,
        flow: Flow = Flow.COPY,
    ) -> torch.Tensor:
        if not isinstance(source, torch.Tensor):
            return target.fill_(source)
        if not target.numel():
            return target
        refusals.check_overlap(signature_of("copy_"), {"self": target, "src": source})
        on_device = [each for each in (source, target) if each.is_cuda]
        streams = [self._streams.current(each.get_device()) for each in on_device]
        waits = len(on_device) == 1 and not non_blocking
        if source.is_cpu and non_blocking and not source.is_pinned():
            source = source.detach().clone()  # CUDA reads pageable memory before it returns
        elif target.is_cpu and non_blocking:
            waits = not target.is_pinned()
        if len({each.device for each in on_device}) > 1:  # PyTorch then enables peer access
            self._storages.emulation.machine.devices[streams[0].device].peers.add(streams[1].device)
        # Between two devices, each one's stream waits for the other's.
        self._order(streams[-1], streams[0])
        arguments = {"self": target, "src": source}
        operation = Operation(self._storages, signature_of("copy_"), arguments, streams[0])
        operation.name, operation.flow = "the copy", flow
        operation.submit()
        self._order(streams[0], streams[-1])
        if waits:
            self._streams.wait_for(streams[0])
        return target

    def item(self, tensor: torch.Tensor) -> Any:
        if not tensor.numel():
            raise RuntimeError("_local_scalar_dense: Empty tensor not supported")
        value = torch.empty((), dtype=tensor.dtype, device=CPU)
        return self.copy(value, tensor.as_strided((), ()), flow=Flow.VALUE).item()

    def equal(self, one: torch.Tensor, other: torch.Tensor) -> bool:
        self._device_of(signature_of("equal"), {"self": one, "other": other})
        return one.shape == other.shape and bool((one == other).all())

    def resize(self, tensor: torch.Tensor, shape: list[int], **options: Any) -> torch.Tensor:
        if list(tensor.shape) != list(shape):
            self._reserve(tensor.untyped_storage(), tensor.dtype, tensor.storage_offset(), shape)
        return _on_cpu(torch.ops.aten.resize_.default, tensor, shape, **options)

    def set_to_nothing(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.set_(tensor.new_empty(0))

    def set_to_storage(
        self, tensor: torch.Tensor, storage: Any, offset: int, shape: list[int], strides: Any = ()
    ) -> torch.Tensor:
        storage = getattr(storage, "_untyped_storage", storage)
        if storage.is_cuda:
            self._reserve(storage, tensor.dtype, offset, shape, strides)
        op = torch.ops.aten.set_.source_Storage_storage_offset
        return _on_cpu(op, tensor, storage, offset, shape, *[strides] if strides else [])

    def record_stream(self, tensor: torch.Tensor, stream: torch.Stream) -> None:
        address = tensor.untyped_storage().data_ptr()
        self._storages.record_stream(stream.device_index, stream.stream_id, address)

    def _reserve(
        self, storage: Any, dtype: torch.dtype, offset: int, shape: list[int], strides: Any = ()
    ) -> None:
        """Grow the storage, so that the CPU's kernel has only to change the tensor's shape."""
        strides = strides or torch.empty(shape, device="meta").stride()
        last = offset + sum((count - 1) * step for count, step in zip(shape, strides, strict=True))
        if 0 not in shape and (size := (last + 1) * dtype.itemsize) > storage.nbytes():
            self._storages.resize(storage, size)

    def _order(self, first: Any, then: Any) -> None:
        if first is not then:
            with (machine := self._storages.emulation.machine).lock:
                machine.submit(then, Task("a wait"), machine.work_of(first))
                machine.advance()

    def _device_of(self, signature: Signature, arguments: Arguments) -> int:
        index = refusals.common_device(signature, arguments).index
        return self._streams.device() if index is None else index


def _on_cpu(op: Any, *arguments: Any, **options: Any) -> Any:
    return op._op_dk(torch._C.DispatchKey.CPU, *arguments, **options)
