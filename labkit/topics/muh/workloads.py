"""A random problem for each algorithm, and NumPy's answer to it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from labkit.core.timing import Timing, benchmark
from labkit.support.words import counted
from labkit.topics.muh import variants
from labkit.topics.muh.copies import batch_memcpy, copy_by_tables
from labkit.topics.muh.elementwise import for_each, transform
from labkit.topics.muh.largest import topk
from labkit.topics.muh.policy import Policy
from labkit.topics.muh.sums import accumulator, reduce, scan
from labkit.topics.muh.variants import Variant

K = 50
EXPRESSION, STATEMENT = "2 * x + 1", "x = 1 - x"
LARGEST_BUFFER_BITS = 16
_UFUNCS: dict[str, Any] = {"plus": np.add, "min": np.minimum, "max": np.maximum}


@dataclass(frozen=True)
class Workload:
    description: str
    bytes_moved: int  # each input read once, and each output written once
    arrays: tuple[Any, ...]
    expected: Any
    variant: Callable[[Policy], Variant]
    compute: Callable[..., Any]  # the values, from a policy and the arrays
    backend: str

    def check(self, compute: Callable[..., Any]) -> bool:
        """Whether `compute(*arrays)` gives exactly the expected values, on fresh copies."""
        # Freed memory is handed out again. So a first call's result is spoiled, and freed for the
        # second call to write, which then cannot pass on an answer that was left there.
        if self.backend == "gpu":
            compute(*(array.copy() for array in self.arrays)).fill(77)
        values = compute(*(array.copy() for array in self.arrays))
        return values.shape == self.expected.shape and bool((values == self.expected).all())

    def time(self, compute: Callable[..., Any], samples: int = 20) -> Timing:
        # A batch's arrays are only tables of addresses, whose copies would share the buffers.
        return benchmark(compute, self.arrays, samples=samples, rotate=len(self.arrays) == 1)


def workload(policy: Policy, dtype: np.dtype, size: int, xp: Any, backend: str) -> Workload:
    """For the problem that `policy` was selected for, in NumPy or CuPy arrays."""
    rng = np.random.default_rng(0)
    if policy.NAME == "batch_memcpy":
        return _buffers(rng, size, xp, backend)
    operation = policy.inputs.get("operation_t", "plus")
    if policy.NAME == "topk" or operation != "plus":
        values = _keys(rng, dtype, size)
    else:  # small whole numbers, whose sums are exact in any order
        values = rng.integers(-8, 9, size, np.int8).astype(dtype)
    make = {"topk": _topk, "transform": _transform, "for_each": _for_each}.get(policy.NAME, _sums)
    what, expected, variant, compute = make(policy, values)

    def values_of(policy: Policy, array: Any) -> Any:
        return compute(policy, array, backend=backend).values

    arrays, moved = (xp.asarray(values),), values.nbytes + expected.nbytes
    description = f"{what} {size:,} {dtype}"
    return Workload(description, moved, arrays, xp.asarray(expected), variant, values_of, backend)


def _keys(rng: np.random.Generator, dtype: np.dtype, size: int) -> np.ndarray:
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, size, dtype, endpoint=True)
    return rng.standard_normal(size, np.float32).astype(dtype)


def _sums(problem: Policy, values: np.ndarray) -> tuple[Any, ...]:
    operation = problem.inputs["operation_t"]
    if operation not in _UFUNCS:
        raise ValueError(f"a sweep needs the operation plus, min or max, not {operation}")
    ufunc, dtype = _UFUNCS[operation], values.dtype
    total = accumulator(dtype, None, problem)
    if problem.NAME == "scan":
        return (
            f"{operation} scan of",
            ufunc.accumulate(values.astype(total, copy=False), dtype=total),
            lambda policy: variants.scan(policy, dtype, total, operation),
            lambda policy, array, **options: scan(array, policy, **options),
        )
    return (
        f"{operation} reduction of",
        ufunc.reduce(values.astype(total, copy=False), dtype=total),
        lambda policy: variants.reduce(
            policy, dtype, total, operation, problem.inputs["determinism"]
        ),
        lambda policy, array, **options: reduce(array, policy, **options),
    )


def _topk(_: Policy, values: np.ndarray) -> tuple[Any, ...]:
    best = np.sort(values.astype(variants.widened(values.dtype)))[::-1][:K].astype(values.dtype)
    return (
        f"top {K} of",
        best,
        lambda policy: variants.topk(policy, values.dtype),
        lambda policy, array, **options: topk(array, K, policy, **options),
    )


def _transform(_: Policy, values: np.ndarray) -> tuple[Any, ...]:
    return (
        f"{EXPRESSION} for",
        (2 * values + 1).astype(values.dtype, copy=False),
        lambda policy: variants.transform(policy, EXPRESSION, values.dtype, values.dtype),
        lambda policy, array, **options: transform(EXPRESSION, array, policy=policy, **options),
    )


def _for_each(_: Policy, values: np.ndarray) -> tuple[Any, ...]:
    return (
        f"{STATEMENT} for",
        (1 - values).astype(values.dtype, copy=False),
        lambda policy: variants.for_each(policy, STATEMENT, values.dtype),
        lambda policy, array, **options: for_each(STATEMENT, array, policy, **options),
    )


def _buffers(rng: np.random.Generator, count: int, xp: Any, backend: str) -> Workload:
    """Buffers of 1 byte to 64 KiB, as many in each octave, from and to any alignment."""
    sizes = (2 ** rng.uniform(0, LARGEST_BUFFER_BITS, count)).astype(np.int32)
    total, order = int(sizes.sum()), rng.permutation(count)
    to, start = np.cumsum(sizes) - sizes, np.empty(count, np.int64)
    start[order] = np.cumsum(sizes[order]) - sizes[order]
    source = np.frombuffer(rng.bytes(total), np.uint8)
    expected = np.concatenate([source[a : a + n] for a, n in zip(start, sizes, strict=True)])

    def on_host(policy: Policy) -> Any:
        out = np.zeros(total, np.uint8)
        sources = [source[a : a + n] for a, n in zip(start, sizes, strict=True)]
        batch_memcpy(sources, np.split(out, to[1:]), policy, backend=backend)
        return out

    description = f"{counted(count, 'buffer')} of 1 B to 64 KiB"
    if xp is np:
        return Workload(
            description, 2 * total, (), expected, variants.batch_memcpy, on_host, backend
        )

    # Tables of addresses are made once, since Python would take far longer than the copies do.
    arena, out = xp.asarray(source), xp.zeros(total, np.uint8)
    tables = xp.asarray(arena.data.ptr + start), xp.asarray(out.data.ptr + to), xp.asarray(sizes)

    def on_device(policy: Policy, sources: Any, destinations: Any, sizes: Any) -> Any:
        copy_by_tables(sources, destinations, sizes, arena.size, policy, {"backend": backend})
        return out

    wanted = xp.asarray(expected)
    return Workload(
        description, 2 * total, tables, wanted, variants.batch_memcpy, on_device, backend
    )
