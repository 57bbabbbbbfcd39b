"""The fields of each policy, under the names that muh and CUB give them."""

from dataclasses import dataclass

from labkit.topics.muh import names
from labkit.topics.muh.names import Algorithm
from labkit.topics.muh.policy import Policy


@dataclass(frozen=True)
class Shape:
    threads_per_block: int
    items_per_thread: int


@dataclass(frozen=True)
class Delay:
    kind: names.DelayKind
    delay: int  # nanoseconds, like the latency
    l2_write_latency: int


@dataclass(frozen=True)
class ReducePass(Shape):
    vec_size: int
    reduce_algorithm: names.ReduceAlgorithm
    load_modifier: names.LoadModifier


@dataclass(frozen=True)
class ReducePolicy(Policy):
    NAME = Algorithm.reduce
    SHAPE = ("multi_tile.threads_per_block", "multi_tile.items_per_thread")
    multi_tile: ReducePass
    single_tile: ReducePass


@dataclass(frozen=True)
class TopKPolicy(Policy):
    NAME = Algorithm.topk
    threads_per_block: int
    items_per_thread: int
    load_algorithm: names.LoadAlgorithm
    scan_algorithm: names.BlockScanAlgorithm
    bits_per_pass: int


@dataclass(frozen=True)
class Lookback(Shape):
    load_algorithm: names.LoadAlgorithm
    load_modifier: names.LoadModifier
    store_algorithm: names.StoreAlgorithm
    scan_algorithm: names.BlockScanAlgorithm
    lookback_delay: Delay


@dataclass(frozen=True)
class Lookahead:
    reduce_and_scan_warps: int
    items_per_thread: int
    lookahead_items_per_thread: int
    lookahead_stages: int
    block_idx_stages: int


@dataclass(frozen=True)
class ScanPolicy(Policy):
    """muh fills in both parts. CUB leaves out the one that it did not choose."""

    NAME = Algorithm.scan
    SHAPE = ("lookback.threads_per_block", "lookback.items_per_thread")
    algorithm: names.ScanAlgorithm
    lookback: Lookback | None
    lookahead: Lookahead | None


@dataclass(frozen=True)
class SmallBuffer:
    threads_per_block: int
    buffers_per_thread: int
    bytes_per_thread: int
    prefer_pow2_bits: bool
    block_level_tile_size: int
    warp_level_threshold: int
    block_level_threshold: int
    buffer_lookback_delay: Delay
    block_lookback_delay: Delay


@dataclass(frozen=True)
class LargeBuffer:
    threads_per_block: int
    bytes_per_thread: int


@dataclass(frozen=True)
class BatchMemcpyPolicy(Policy):
    NAME = Algorithm.batch_memcpy
    SHAPE = ("small_buffer.threads_per_block", "small_buffer.buffers_per_thread")
    small_buffer: SmallBuffer
    large_buffer: LargeBuffer


@dataclass(frozen=True)
class Vectorized(Shape):
    vec_size: int


@dataclass(frozen=True)
class AsyncCopy:
    threads_per_block: int
    min_items_per_thread: int
    store_vec_size: int


@dataclass(frozen=True)
class Prefetch:
    threads_per_block: int


@dataclass(frozen=True)
class TransformPolicy(Policy):
    NAME = Algorithm.transform
    SHAPE = ("vectorized.threads_per_block", "vectorized.items_per_thread")
    vectorized: Vectorized
    async_copy: AsyncCopy
    prefetch: Prefetch
    fill: Shape


@dataclass(frozen=True)
class CubAsyncCopy(AsyncCopy):
    max_items_per_thread: int


@dataclass(frozen=True)
class CubPrefetch(Prefetch):
    items_per_thread_no_input: int


@dataclass(frozen=True)
class CubTransformPolicy(Policy):
    """Unlike muh's, it says which of its parts to use."""

    NAME, SHAPE = TransformPolicy.NAME, TransformPolicy.SHAPE
    algorithm: names.TransformAlgorithm
    min_bytes_in_flight: int
    vectorized: Vectorized
    async_copy: CubAsyncCopy
    prefetch: CubPrefetch


@dataclass(frozen=True)
class ForEachPolicy(Policy):
    NAME = Algorithm.for_each
    threads_per_block: int
    items_per_thread: int


LAYOUTS: dict[Algorithm, type[Policy]] = {
    layout.NAME: layout
    for layout in (
        ReducePolicy,
        TopKPolicy,
        ScanPolicy,
        BatchMemcpyPolicy,
        TransformPolicy,
        ForEachPolicy,
    )
}
