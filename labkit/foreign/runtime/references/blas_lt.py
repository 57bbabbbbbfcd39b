"""cuBLASLt's matmul: D = activation(alpha * op(A) * op(B) + beta * C + bias)."""

import struct
from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np

from labkit.device.operands import Operand
from labkit.foreign.runtime.api import IntOut, Out, Word, WordOut, export
from labkit.foreign.runtime.context import Context
from labkit.foreign.runtime.errors import Lacking, require
from labkit.foreign.runtime.references.blas_handles import handle_of
from labkit.foreign.runtime.references.blas_matrices import dtype_of, product, scale_type
from labkit.foreign.runtime.references.work import (
    DeviceArray,
    LibraryCall,
    Matrix,
    exact,
    host_or_device_value,
    require_apart,
    require_support,
    scaled,
    unless_zero,
    written,
)

_PLAIN, _RELU, _BIAS, _GELU = 1, 2, 4, 32  # the bits of an epilogue
_EPILOGUES = (_PLAIN, _RELU, _BIAS, _RELU | _BIAS, _GELU, _GELU | _BIAS)
_ROW_MAJOR, _AS_OUTPUT = 1, -1
Attributes = dict[int, tuple[str, str]]  # by number: the field's name, and its layout


@dataclass(eq=False)
class MatmulDescriptor:
    compute_type: int
    scale_type: int
    pointer_mode: int = 0
    op_a: int = 0
    op_b: int = 0
    epilogue: int = _PLAIN
    bias: int = 0
    bias_stride: int = 0
    bias_type: int = _AS_OUTPUT
    multiprocessors: int = 0  # a hint

    ATTRIBUTES: ClassVar[Attributes] = {
        0: ("compute_type", "i"),
        1: ("scale_type", "i"),
        2: ("pointer_mode", "i"),
        3: ("op_a", "i"),
        4: ("op_b", "i"),
        7: ("epilogue", "I"),
        8: ("bias", "Q"),
        10: ("bias_stride", "q"),
        15: ("multiprocessors", "i"),
        26: ("bias_type", "i"),
    }


@dataclass(eq=False)
class MatrixLayout:
    type: int
    rows: int
    columns: int
    leading: int
    order: int = 0
    batches: int = 1
    batch_stride: int = 0

    ATTRIBUTES: ClassVar[Attributes] = {
        0: ("type", "I"),
        1: ("order", "i"),
        2: ("rows", "Q"),
        3: ("columns", "Q"),
        4: ("leading", "q"),
        5: ("batches", "i"),
        6: ("batch_stride", "q"),
    }

    def operand(self, name: str, address: int, operation: int = 0) -> Operand:
        if self.order > _ROW_MAJOR:
            raise Lacking("cuBLASLt's tiled orders of a matrix")
        shape = (self.columns, self.rows) if operation else (self.rows, self.columns)
        is_transposed = bool(operation) != (self.order == _ROW_MAJOR)
        dtype = dtype_of(self.type)
        matrix = Matrix(name, address, dtype, self.leading, is_transposed, self.batch_stride)
        return matrix.operand(*shape, self.batches)


class Preference:
    """It only guides the choice of an algorithm, and here there is one."""


@export("cublasLtMatmulDescCreate")
def create_descriptor(context: Context, result: WordOut, compute: int, scale: int) -> None:
    result.set(context.handles.of(MatmulDescriptor(compute, scale)))


@export("cublasLtMatrixLayoutCreate")
def create_layout(
    context: Context, result: WordOut, data_type: int, rows: Word, columns: Word, leading: Word
) -> None:
    result.set(context.handles.of(MatrixLayout(data_type, rows, columns, leading)))


@export("cublasLtMatmulPreferenceCreate")
def create_preference(context: Context, result: WordOut) -> None:
    result.set(context.handles.of(Preference()))


@export("cublasLtMatmulPreferenceSetAttribute")
def set_preference(context: Context, handle: Word) -> None:
    context.handles.get(handle, Preference)


def _export_destroy(name: str, kind: type) -> None:
    @export(f"cublasLt{name}Destroy", fails_after_fault=False)
    def destroy(context: Context, handle: Word) -> None:
        if handle:
            context.handles.forget(context.handles.get(handle, kind))


def _export_attributes(name: str, kind: type[MatmulDescriptor | MatrixLayout]) -> None:
    def attribute(number: int, size: int) -> tuple[str, str]:
        if number not in kind.ATTRIBUTES:
            raise Lacking(f"attribute {number} of a cublasLt{name}_t")
        field, layout = kind.ATTRIBUTES[number]
        needed = struct.calcsize(layout)
        require(size == needed, f"that attribute has {needed} bytes, and not {size}")
        return field, layout

    @export(f"cublasLt{name}SetAttribute")
    def set_attribute(context: Context, handle: Word, number: int, value: Word, size: Word) -> None:
        field, layout = attribute(number, size)
        require(value, "the pointer to the value is null")
        setattr(context.handles.get(handle, kind), field, *context.host.unpack(layout, value))

    @export(f"cublasLt{name}GetAttribute")
    def get_attribute(
        context: Context, handle: Word, number: int, into: Word, size: Word, size_out: WordOut
    ) -> None:
        if not size and number in kind.ATTRIBUTES:  # the caller asks only how large it is
            return size_out.set(struct.calcsize(kind.ATTRIBUTES[number][1]))
        field, layout = attribute(number, size)
        Out(context.host, into, layout).set(getattr(context.handles.get(handle, kind), field))
        size_out.offer(size)


_export_attributes("MatmulDesc", MatmulDescriptor)
_export_attributes("MatrixLayout", MatrixLayout)
_export_destroy("MatmulDesc", MatmulDescriptor)
_export_destroy("MatrixLayout", MatrixLayout)
_export_destroy("MatmulPreference", Preference)


def _operands(
    context: Context, how: MatmulDescriptor, layouts: list[int], addresses: list[int]
) -> list[Operand]:
    """A, B, C, D and the bias, once their shapes and types have been checked."""
    if how.epilogue not in _EPILOGUES or how.pointer_mode > 1:
        raise Lacking("cuBLASLt's epilogues for training, and its vectors for alpha and beta")
    forms = [context.handles.get(each, MatrixLayout) for each in layouts]
    operations = how.op_a, how.op_b, 0, 0
    a, b, c, d = map(MatrixLayout.operand, forms, "ABCD", addresses, operations)
    batches, m, n = d.shape
    k = a.shape[2]
    shapes = ", ".join(f"{each.shape[1]} x {each.shape[2]}" for each in (a, b, c, d))
    fit = (a.shape, b.shape, c.shape) == ((batches, m, k), (batches, k, n), d.shape)
    require(fit, f"op(A), op(B), C and D are {shapes}, or their batches differ")
    scale = scale_type(how.compute_type, forms[0].type, forms[1].type, forms[3].type)
    require_support(c.dtype == d.dtype, "C and D must have the same type")
    require(how.scale_type == scale, "the scale type does not go with the compute type")
    has_bias = bool(how.epilogue & _BIAS)
    is_row_major = forms[3].order == _ROW_MAJOR
    require_support(not (has_bias and is_row_major), "with a bias, D must be column-major")
    bias_type = d.dtype if how.bias_type == _AS_OUTPUT else dtype_of(how.bias_type)
    require(not has_bias or bias_type == d.dtype, "the bias must have the type of D")
    strides = how.bias_stride * bias_type.itemsize, bias_type.itemsize, 0
    return [a, b, c, d, DeviceArray(how.bias, (batches, m, int(has_bias)), strides, bias_type)]


@export("cublasLtMatmulAlgoGetHeuristic")
def find_algorithm(
    context: Context,
    handle: Word,
    descriptor: Word,
    a_layout: Word,
    b_layout: Word,
    c_layout: Word,
    d_layout: Word,
    _preference: Word,
    wanted: int,
    first: Annotated[Out, "64xQif16x"],  # its workspace, its status, and its waves of blocks
    count: IntOut,
) -> None:
    handle_of(context, handle)
    require(wanted > 0, "it asks for no algorithms")
    count.set(0)
    how = context.handles.get(descriptor, MatmulDescriptor)
    _operands(context, how, [a_layout, b_layout, c_layout, d_layout], [0] * 4)
    first.set(0, 0, 1.0)
    count.set(1)


@export("cublasLtMatmul")
def matmul(
    context: Context,
    handle: Word,
    descriptor: Word,
    alpha: Word,
    a: Word,
    a_layout: Word,
    b: Word,
    b_layout: Word,
    beta: Word,
    c: Word,
    c_layout: Word,
    d: Word,
    d_layout: Word,
    _algorithm: Word,
    _workspace: Word,
    _workspace_size: Word,
    stream: Word,
) -> None:
    handle_of(context, handle)
    how = context.handles.get(descriptor, MatmulDescriptor)
    layouts, epilogue = [a_layout, b_layout, c_layout, d_layout], how.epilogue
    left, right, added, result, bias = _operands(context, how, layouts, [a, b, c, d])
    require(epilogue & _BIAS or not how.bias, "it is given a bias, but its epilogue has none")
    factor, kept = (
        host_or_device_value(context, each, dtype_of(how.scale_type), how.pointer_mode)
        for each in (alpha, beta)
    )

    def compute(*arrays: np.ndarray) -> None:
        alpha, a, b, beta, c, bias, d = arrays
        require_apart(d, a, b)
        x = product(alpha, a, b) + scaled(beta, c) + (exact(bias) if epilogue & _BIAS else 0)
        if epilogue & _GELU:  # in its form with tanh
            x = x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
        d[...] = np.maximum(x, 0) if epilogue & _RELU else x

    inputs = [factor, unless_zero(factor, left), unless_zero(factor, right), kept]
    inputs += [unless_zero(kept, added), bias]
    context.submit(stream, LibraryCall(context, compute, [*inputs, written(result)]))
