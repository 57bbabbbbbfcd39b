"""cuBLAS's GEMM in all its forms, and its sum of two matrices."""

from dataclasses import replace
from typing import Annotated, Any

import ml_dtypes
import numpy as np

from labkit.device.operands import Operand
from labkit.foreign.runtime.api import Word, export, export_with_fields
from labkit.foreign.runtime.context import Context
from labkit.foreign.runtime.errors import Lacking, require
from labkit.foreign.runtime.references.blas_handles import handle_of
from labkit.foreign.runtime.references.work import (
    LibraryCall,
    Matrix,
    exact,
    is_zero,
    require_apart,
    require_support,
    scaled,
    unless_zero,
    vector,
    written,
)

F32, F64, F16, I8, I32, BF16 = 0, 1, 2, 3, 10, 14  # values of cudaDataType
_DTYPES = {F32: "f4", F64: "f8", F16: "f2", I8: "i1", I32: "i4", BF16: ml_dtypes.bfloat16}
_NARROW_INPUTS = {(F16, F16), (F16, F32), (BF16, BF16), (BF16, F32), (I8, F32)}
# By cublasComputeType_t: the type of alpha and beta, and the pairs of input and output types.
_COMPUTE_TYPES = {
    **dict.fromkeys((64, 65), (F16, {(F16, F16)})),
    **dict.fromkeys((68, 69, 74, 75, 77, 78), (F32, {(F32, F32), *_NARROW_INPUTS})),
    **dict.fromkeys((70, 71, 79), (F64, {(F64, F64)})),
    **dict.fromkeys((72, 73), (I32, {(I8, I32)})),
}
_BY_LETTER = {"H": (F16, 64), "S": (F32, 68), "D": (F64, 70)}  # a data type and a compute type


def dtype_of(data_type: int) -> np.dtype:
    if data_type not in _DTYPES:
        raise Lacking(
            f"cuBLAS's calls for cudaDataType {data_type}, such as complex or 8-bit floats"
        )
    return np.dtype(_DTYPES[data_type])


def scale_type(compute_type: int, a_type: int, b_type: int, c_type: int) -> int:
    """Refuses the combinations that cuBLAS does not have."""
    names = ", ".join(str(dtype_of(each)) for each in (a_type, b_type, c_type))
    scale, pairs = _COMPUTE_TYPES.get(compute_type, (F32, set()))
    why = f"compute type {compute_type} does not go with matrices of {names}"
    require_support(a_type == b_type and (a_type, c_type) in pairs, why)
    return scale


def product(alpha: np.ndarray, a: np.ndarray, b: np.ndarray) -> Any:
    return exact(alpha) * (exact(a) @ exact(b)) if alpha and a.size else 0.0


def _multiply(alpha: np.ndarray, beta: np.ndarray, *matrices: np.ndarray) -> None:
    for a, b, c in zip(matrices[::3], matrices[1::3], matrices[2::3], strict=True):
        require_apart(c, a, b)
        c[...] = product(alpha, a, b) + scaled(beta, c)


def _check_int8(given: dict[str, int]) -> None:
    """What cuBLAS has kernels for on Hopper depends on which matrices are transposed."""
    names = ["ldA", "ldB"]
    if given["opB"]:
        names += ["ldC", "m", "n", "k"] if given["opA"] else ["ldC", "m"]
    for name in names:
        why = f"with int8 and these operations, {name.lower()} must be a multiple of 4"
        require_support(given[name] % 4 == 0, why)


def gemm(context: Context, given: dict[str, int]) -> None:
    """C = alpha * op(A) * op(B) + beta * C. `given` has the call's arguments, by name."""
    handle, batches = handle_of(context, given["handle"]), given.get("batches", 1)
    m, n, k = given["m"], given["n"], given["k"]
    types = [given[f"{name}_type"] for name in "ABC"]
    scale = dtype_of(scale_type(given["compute_type"], *types))
    alpha, beta = handle.value(given["alpha"], scale), handle.value(given["beta"], scale)

    def matrix(name: str, data_type: int) -> Matrix:
        layout = given[f"ld{name}"], given.get(f"op{name}", 0), given.get(f"stride{name}", 0)
        return Matrix(name, given[name], dtype_of(data_type), *layout)

    a, b, c = map(matrix, "ABC", types)
    operands = [
        unless_zero(alpha, a.operand(m, k, batches)),
        unless_zero(alpha, b.operand(k, n, batches)),
        written(c.operand(m, n, batches), also_reads=not is_zero(beta)),
    ]
    if types[0] == I8:
        _check_int8(given)
    if 0 in (m, n, batches):
        return
    if "batches" not in given or "strideA" in given:
        return handle.submit(_multiply, alpha, beta, *operands)

    def pointed_to(_alpha: np.ndarray, _beta: np.ndarray, *tables: np.ndarray) -> list[Operand]:
        return [
            replace(each, address=int(address), shape=(1, *each.shape[1:]))
            for addresses in zip(*tables, strict=True)
            for each, address in zip(operands, addresses, strict=True)
        ]

    def multiply(alpha: np.ndarray, beta: np.ndarray, *arrays: np.ndarray) -> None:
        _multiply(alpha, beta, *arrays[len(tables) :])

    tables = [vector(each.address, np.uint64, batches) for each in (a, b, c)]
    task = LibraryCall(context, multiply, [alpha, beta, *tables], pointed_to)
    context.submit(handle.stream, task)


def _export_gemm(name: str, has_types: bool, form: str, fixed: dict[str, int]) -> None:
    """All the forms have their parameters in one order, and each leaves some of them out."""

    def matrix(letter: str) -> dict[str, Any]:
        fields: dict[str, Any] = {letter: Word}
        fields |= {f"{letter}_type": int} if has_types else {}
        fields |= {f"ld{letter}": int}
        return fields | ({f"stride{letter}": Annotated[int, "q"]} if "Strided" in form else {})

    fields = {"handle": Word, "opA": int, "opB": int, "m": int, "n": int, "k": int, "alpha": Word}
    fields |= matrix("A") | matrix("B") | {"beta": Word} | matrix("C")
    fields |= {"batches": int} if form else {}
    fields |= {} if "compute_type" in fixed else {"compute_type": int}
    export_with_fields(name, fields, lambda context, given: gemm(context, fixed | given))


def _export_geam(letter: str, dtype: np.dtype) -> None:
    def add(*arrays: np.ndarray) -> None:
        alpha, a, beta, b, c = arrays
        c[...] = scaled(alpha, a) + scaled(beta, b)

    @export(f"cublas{letter}geam")
    def geam(
        context: Context,
        handle: Word,
        op_a: int,
        op_b: int,
        m: int,
        n: int,
        alpha: Word,
        a: Word,
        lda: int,
        beta: Word,
        b: Word,
        ldb: int,
        c: Word,
        ldc: int,
    ) -> None:
        blas, operands = handle_of(context, handle), []
        for address, term in (
            (alpha, Matrix("A", a, dtype, lda, op_a)),
            (beta, Matrix("B", b, dtype, ldb, op_b)),
        ):
            why = f"C can be {term.name} only if they have the same layout"
            require(term.address != c or (term.leading, term.operation) == (ldc, 0), why)
            factor = blas.value(address, dtype)
            operands += [factor, unless_zero(factor, term.operand(m, n))]
        blas.submit(add, *operands, written(Matrix("C", c, dtype, ldc).operand(m, n)))


for _form in ("", "Batched", "StridedBatched"):
    _export_gemm(f"cublasGemm{_form}Ex", True, _form, {})
    for _letter, (_type, _compute) in _BY_LETTER.items():
        _fixed = {"A_type": _type, "B_type": _type, "C_type": _type, "compute_type": _compute}
        _suffix = _form or ("" if _letter == "H" else "_v2")
        _export_gemm(f"cublas{_letter}gemm{_suffix}", False, _form, _fixed)
_export_gemm("cublasSgemmEx", True, "", {"compute_type": _BY_LETTER["S"][1]})
_export_geam("S", dtype_of(F32))
_export_geam("D", dtype_of(F64))
