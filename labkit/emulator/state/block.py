"""What a resident block has besides its threads and its shared memory, and so for its cluster."""

from collections.abc import Callable
from functools import cached_property

from labkit.emulator.state.barriers import ClusterBarrier, MBarrier, NamedBarriers
from labkit.emulator.state.operations import Operation
from labkit.emulator.state.tensor_memory import PairRequest, TensorMemory
from labkit.results import Site


class Cluster:
    """As in a block, its tables are made when they are first used, since most kernels use none."""

    barrier: ClusterBarrier | None = None

    @cached_property
    def in_flight(self) -> list[Operation]:
        """The operations that have yet to signal an mbarrier."""
        return []

    @cached_property
    def pair_requests(self) -> dict[tuple[int, str], list[PairRequest]]:
        """In order, by slot and by the sequence that `pairs.meet` was told."""
        return {}


class Block:
    barriers: NamedBarriers | None = None
    # If some of its threads have come to a barrier and are not yet in `barriers`, it enters them.
    early_arrival: Callable[["Block"], None] | None = None
    found_no_work: Site | None = None  # where it saw a try_cancel fail

    def __init__(self, slot: int, number: int, cluster: Cluster, tmem: TensorMemory | None) -> None:
        """`number` is its linear index in the grid."""
        self.slot, self.number, self.cluster, self.tmem = slot, number, cluster, tmem

    @cached_property
    def mbarriers(self) -> dict[int, MBarrier]:
        """By shared address."""
        return {}

    @cached_property
    def copy_queues(self) -> dict[tuple[int, int], int]:
        """A number for each mbarrier that its copies have completed on, by slot and address."""
        return {}

    @cached_property
    def register_counts(self) -> dict[int, int]:
        """By warp, after setmaxnreg."""
        return {}

    @cached_property
    def collected(self) -> dict[tuple[int, str], tuple[int, int]]:
        """By a thread and a collector buffer: the operand that filled it, and by which MMA."""
        return {}
