"""What a resident block has besides its threads and its shared memory."""

from dataclasses import dataclass, field

from labkit.emulator.state.barriers import MBarrier, NamedBarriers
from labkit.emulator.state.operations import Operation
from labkit.emulator.state.tensor_memory import TensorMemory


@dataclass(slots=True, eq=False)
class Block:
    slot: int
    number: int  # its linear index in the grid
    tmem: TensorMemory | None
    barriers: NamedBarriers | None = None
    mbarriers: dict[int, MBarrier] = field(default_factory=dict)  # by shared address
    in_flight: list[Operation] = field(default_factory=list)  # that have yet to signal an mbarrier
    copy_queues: dict[int, int] = field(default_factory=dict)  # a number for each one's address
    register_counts: dict[int, int] = field(default_factory=dict)  # by warp, after setmaxnreg
