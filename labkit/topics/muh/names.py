"""The enumerations of muh and CUB. They number their members differently, so only names count."""

from enum import StrEnum, auto
from typing import Any, Self


class Name(StrEnum):
    """Each member's value is its name."""

    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[str]) -> str:
        return name

    def __repr__(self) -> str:
        return repr(self.value)

    @classmethod
    def checked(cls, name: str, value: Any) -> Self:
        if not isinstance(value, str) or value not in list(cls):
            raise ValueError(f"{name} must be one of {', '.join(cls)}, not {value!r}")
        return cls(value)


class Algorithm(Name):
    reduce = auto()
    topk = auto()
    scan = auto()
    batch_memcpy = auto()
    transform = auto()
    for_each = auto()


class Vendor(Name):
    nvidia = auto()
    iluvatar = auto()
    unknown = auto()


class Type(Name):
    boolean = auto()
    int8 = auto()
    int16 = auto()
    int32 = auto()
    int64 = auto()
    int128 = auto()
    uint8 = auto()
    uint16 = auto()
    uint32 = auto()
    uint64 = auto()
    uint128 = auto()
    float32 = auto()
    float64 = auto()
    other = auto()


class Operation(Name):
    plus = auto()
    min = auto()
    max = auto()
    other = auto()


class Determinism(Name):
    not_guaranteed = auto()
    run_to_run = auto()
    gpu_to_gpu = auto()


class Origin(Name):
    """Where a value came from. muh measured none of them."""

    copied = auto()  # from CUB, so tuned, if at all, on NVIDIA's cards
    derived = auto()  # by arithmetic
    guessed = auto()
    cub = auto()  # what CUB's own selector returned
    changed = auto()  # after the selector returned it


class ReduceAlgorithm(Name):
    BLOCK_REDUCE_RAKING_COMMUTATIVE_ONLY = auto()
    BLOCK_REDUCE_RAKING = auto()
    BLOCK_REDUCE_WARP_REDUCTIONS = auto()
    BLOCK_REDUCE_WARP_REDUCTIONS_NONDETERMINISTIC = auto()


class LoadModifier(Name):
    LOAD_DEFAULT = auto()
    LOAD_CA = auto()
    LOAD_CG = auto()
    LOAD_CS = auto()
    LOAD_CV = auto()
    LOAD_LDG = auto()


# The striped algorithms are left out: they give a thread items that are not neighbours.
class LoadAlgorithm(Name):
    BLOCK_LOAD_DIRECT = auto()
    BLOCK_LOAD_VECTORIZE = auto()
    BLOCK_LOAD_TRANSPOSE = auto()
    BLOCK_LOAD_WARP_TRANSPOSE = auto()
    BLOCK_LOAD_WARP_TRANSPOSE_TIMESLICED = auto()


class StoreAlgorithm(Name):
    BLOCK_STORE_DIRECT = auto()
    BLOCK_STORE_VECTORIZE = auto()
    BLOCK_STORE_TRANSPOSE = auto()
    BLOCK_STORE_WARP_TRANSPOSE = auto()
    BLOCK_STORE_WARP_TRANSPOSE_TIMESLICED = auto()


class BlockScanAlgorithm(Name):
    BLOCK_SCAN_RAKING = auto()
    BLOCK_SCAN_RAKING_MEMOIZE = auto()
    BLOCK_SCAN_WARP_SCANS = auto()


class ScanAlgorithm(Name):
    lookback = auto()
    lookahead = auto()


class TransformAlgorithm(Name):
    prefetch = auto()
    vectorized = auto()
    ldgsts = auto()
    ublkcp = auto()


class DelayKind(Name):
    no_delay = auto()
    fixed_delay = auto()
    exponential_backoff = auto()
    exponential_backoff_jitter = auto()
    exponential_backoff_jitter_window = auto()
    exponential_backon_jitter_window = auto()
    exponential_backon_jitter = auto()
    exponential_backon = auto()
