"""One call of one of PyTorch's operators, as work on a stream. The CPU's own kernel computes it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from labkit.device.operands import Operand
from labkit.device.operators import Operator
from labkit.device.streams import Stream
from labkit.device.work import Work
from labkit.foreign.python.lines import here
from labkit.foreign.python.pytorch import precision, refusals, tensors
from labkit.foreign.python.pytorch.randomness import Draw
from labkit.foreign.python.pytorch.signatures import Arguments, Signature
from labkit.foreign.python.pytorch.storages import Storages
from labkit.foreign.python.pytorch.tensors import CPU, TensorOperand, tensors_in
from labkit.support.nested import replacing

__tracebackhide__ = True
_META = torch.device("meta")


@dataclass(frozen=True, slots=True)
class _Slot:
    """In an argument, it stands for the operand with this index."""

    index: int


class Operation(Operator):
    def __init__(
        self, storages: Storages, signature: Signature, arguments: Arguments, stream: Stream
    ) -> None:
        super().__init__(storages.memory, signature.name, here(), [])
        self._storages, self._signature, self._stream = storages, signature, stream
        self.flow = signature.flow
        self._outs = {name: arguments[name] for name in signature.outs}
        self._out_forms = {name: (out.shape, out.dtype) for name, out in self._outs.items()}
        self._arguments = {name: each for name, each in arguments.items() if name not in self._outs}
        for name in signature.tensors:
            if name in arguments:
                self._arguments[name] = self._with_slots(name, arguments)
        self._draw = None
        if torch.Tag.nondeterministic_seeded in signature.tags:
            self._draw = Draw(storages, signature, arguments, stream.device)
        if "generator" in self._arguments:
            self._arguments["generator"] = None
        self._returned: Any = None  # by the latest computation
        self._outputs: list[torch.Tensor] = []  # on the device, for the new tensors among those
        self._targets: list[TensorOperand] | None = None  # the same, if they were made beforehand

    def submit(self) -> list[Any]:
        """Returns each of the operator's results, with None for one that it changed in place."""
        emulation, stream = self._storages.emulation, self._stream
        earlier = emulation.machine.devices[stream.device].predecessors(stream)
        if emulation.context.capture_of(stream) or not all(each.is_done for each in earlier):
            self._foresee_results()
            results = self._take_results()
            emulation.submit(stream, self)
            return results
        self.is_awaited = True
        try:
            work = emulation.submit(stream, self)
            if work and not work.is_done:  # another thread has just put work on the stream
                emulation.machine.run_until(work)
            if self.error:
                raise self.error
            return self._take_results()
        finally:  # the machine's history keeps the task, but is not to keep any memory alive
            self.operands, self._arguments, self._outs = [], {}, {}
            self._returned, self._outputs, self.error = None, [], None

    def do(self, work: Work) -> None:
        if self._draw:
            self._draw.advance()
        with torch._C.DisableTorchFunction(), torch._C._DisableAutocast():
            super().do(work)

    def as_array(self, result: torch.Tensor) -> np.ndarray:
        return tensors.as_array(result)

    def narrow(self) -> None:
        if self._signature.is_indexed:
            indexed = self.operands[self._arguments["self"].index]
            arguments = self._filled(self.operands, TensorOperand.on_cpu)
            try:
                indexed.select(self._signature.indices(arguments))
            except (IndexError, ValueError):
                return  # the indices do not fit, which the operator itself says better

    def compute(self, operands: Sequence[Operand]) -> list[torch.Tensor]:
        arguments = self._filled(operands, TensorOperand.on_cpu) | self._fresh_outs(CPU)
        run = self._draw.compute if self._draw else precision.compute
        return self._new_tensors(run(self._signature, arguments))

    def keep(self, results: list[torch.Tensor]) -> list[Operand]:
        if self._targets is None:
            return self._give_room(results, is_computed=True)
        for target, result in zip(self._targets, results, strict=True):
            target.locate(self.memory).on_cpu().copy_(result)
        return list(self._targets)

    def _with_slots(self, name: str, arguments: Arguments) -> Any:
        signature = self._signature
        reads, writes = not signature.overwrites(name, arguments), signature.writes(name, arguments)

        def slot(tensor: torch.Tensor) -> _Slot | torch.Tensor:
            if not tensor.is_cuda and signature.name != "copy_":
                return tensor.detach().clone()  # a GPU is given the host's values at the call
            self.operands.append(TensorOperand.of(tensor, reads, writes))
            return _Slot(len(self.operands) - 1)

        value = arguments[name]
        if name in signature.single_tensors and isinstance(value, int | float | complex):
            return self._as_tensor(value)
        return replacing(value, torch.Tensor, slot)

    def _as_tensor(self, number: complex) -> torch.Tensor:
        """PyTorch hands over a number in a tensor's place, but few operators take it back so."""
        wide = {float: torch.float64, complex: torch.complex128}.get(type(number))
        tensor = torch.tensor(number, dtype=wide, device=CPU)
        self._storages.library.labkit_mark_as_number(tensor._cdata)
        return tensor

    def _filled(self, operands: Sequence[Any], convert: Callable[[Any], torch.Tensor]) -> Arguments:
        arguments = dict(self._arguments)
        for name in arguments.keys() & self._signature.tensors:
            arguments[name] = replacing(
                arguments[name], _Slot, lambda s: convert(operands[s.index])
            )
        return arguments

    def _fresh_outs(self, device: torch.device) -> Arguments:
        """So the operator can resize them, and cannot read what the real ones held."""
        fresh = {
            name: torch.empty(shape, dtype=dtype, device=device)
            for name, (shape, dtype) in self._out_forms.items()
        }
        return fresh | {"device": device} if "device" in self._arguments else fresh

    def _new_tensors(self, returned: Any) -> list[torch.Tensor]:
        signature = self._signature
        values = [returned] if len(signature.returned) == 1 else returned or ()
        self._returned = [
            None if name in signature.changed else value
            for name, value in zip(signature.returned, values, strict=True)
        ]
        new = tensors_in(self._returned)
        if any(each.layout != torch.strided or each.is_nested or each.is_quantized for each in new):
            refusals.not_dense(signature.name)
        return new

    def _foresee_results(self) -> None:
        """It cannot run yet, so its results are allocated from their shapes alone."""
        results = []
        if any(name not in self._signature.changed for name in self._signature.returned):
            arguments = self._filled(self.operands, lambda each: each.blank(_META))
            results = self._new_tensors(self._signature.op(**arguments | self._fresh_outs(_META)))
        else:
            self._returned = [None for _ in self._signature.returned]
        self._targets = self._give_room(results, is_computed=False)

    def _give_room(self, results: list[torch.Tensor], is_computed: bool) -> list[Any]:
        outs = [self._outs[name] for name in self._signature.returned if name in self._outs]
        operands = []
        for result, out in zip(results, outs or [None] * len(results), strict=True):
            if is_filled := out is None or not _fits(result, out):
                tensor = self._new_tensor(result if out is None else result.to(out.dtype))
                out = tensor if out is None else out.set_(tensor)
            elif out.shape != result.shape:
                out.resize_(result.shape)
            self._outputs.append(out)
            operands.append(TensorOperand.of(out, reads=False, writes=True).locate(self.memory))
            if is_computed and not is_filled:
                operands[-1].on_cpu().copy_(result)
        return operands

    def _new_tensor(self, result: torch.Tensor) -> torch.Tensor:
        if result.is_meta:
            return torch.empty_like(result, device=torch.device("cuda", self._stream.device))
        return self._storages.adopt(result, self._stream, self.name, self.where)

    def _take_results(self) -> list[Any]:
        outputs = iter(self._outputs)
        self._outputs, self._outs = [], {}
        return replacing(self._returned, torch.Tensor, lambda _: next(outputs))


def _fits(result: torch.Tensor, out: torch.Tensor) -> bool:
    needed = (out.storage_offset() + result.numel()) * out.element_size()
    return out.shape == result.shape or needed <= out.untyped_storage().nbytes()
