"""A block's sixteen barriers: `__syncthreads`, its voting forms, and named barriers."""

from dataclasses import dataclass, field

import numpy as np

from labkit.emulator.clocks import NOTHING, Clock
from labkit.emulator.decode import Decoder, Moves, Stall, Step, instruction
from labkit.emulator.machine import Block, Machine
from labkit.emulator.threads import Threads
from labkit.hardware.targets import WARP

BARRIERS = 16


@dataclass
class _Warp:
    """A warp's threads on their way through a barrier. It counts once all of them have come."""

    index: int
    pc: int
    barrier: int
    expected: int  # threads; 0 means all that have not exited
    waits: bool  # false for bar.arrive
    threads: int = 0
    votes: int = 0
    knowledge: Clock = NOTHING  # when it arrived, if it does not wait


@dataclass
class _BlockState:
    """One block's barriers, for the times when its threads do not all come at once."""

    size: int
    gathering: dict[int, _Warp] = field(default_factory=dict)
    arrived: dict[int, list[_Warp]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.inside = np.zeros(self.size, bool)  # for each thread: has come, and not yet left
        self.released = np.zeros(self.size, bool)
        self.tally = np.zeros((self.size, 2), np.int64)  # the votes and voters that it saw


@instruction("bar", "barrier")
def barrier(d: Decoder) -> Step:
    waits = _BarrierInstruction(d)
    return Step(route=waits.route, explain=waits.explain, joins_warps=True)


class _BarrierInstruction:
    def __init__(self, d: Decoder) -> None:
        d.refuse("cluster")
        d.ignore("cta")
        self.pc, self.aligned = d.pc, d.flag("aligned") or d.name == "bar"
        self.action = d.one_of("sync", "arrive", "red")
        operands = d.operands
        if self.action == "red":
            self.reduction, t = d.one_of("popc", "and", "or"), d.type()
            self.write, self.read_vote = d.target(0, t), d.source(operands[-1], "pred")
            operands = operands[1:-1]
        self.read_number = d.source(operands[0], "u32")
        self.counted = len(operands) > 1
        self.read_expected = d.source(operands[1] if self.counted else "0", "u32")

    def route(self, threads: Threads) -> Moves:
        machine = threads.machine
        present = np.bincount(threads.slots, minlength=machine.slots)
        whole_blocks = np.all((present == 0) | (present == machine.block_threads))
        numbers = self.read_number(threads)
        plain = not self.counted and numbers.min() == numbers.max() < BARRIERS
        slots = np.flatnonzero(present).tolist()
        if whole_blocks and plain and not any(machine.blocks[slot].barriers for slot in slots):
            self._pass_together(threads)
            return [(self.pc + 1, threads)]
        passes = np.zeros(threads.count, bool)
        for rows, group in threads.split(threads.slots):
            passes[rows] = self._one_block(group)
        return [(self.pc + 1, threads.where(passes)), (self.pc, threads.where(~passes))]

    def _pass_together(self, threads: Threads) -> None:
        machine = threads.machine
        if self.action == "red":
            votes = np.bincount(threads.slots, self.read_vote(threads))[threads.slots]
            self._write_result(threads, votes, machine.block_threads)
        machine.ordering.synchronize_blocks(threads)

    def _write_result(self, threads: Threads, votes: np.ndarray, voters: np.ndarray | int) -> None:
        self.write(
            threads, {"popc": votes, "and": votes == voters, "or": votes > 0}[self.reduction]
        )

    def _one_block(self, threads: Threads) -> np.ndarray:
        """Let these threads of one block come to the barrier. Returns which of them may leave."""
        block = threads.block
        state = block.barriers = block.barriers or _BlockState(threads.machine.stride)
        if fresh := threads.where(~state.inside[threads.in_block]):
            for _, warp in fresh.split(fresh.warps):
                self._come(state, warp)
        _settle(block, threads)
        passes = state.released[threads.in_block]
        leaving = threads.where(passes)
        state.inside[leaving.in_block] = state.released[leaving.in_block] = False
        if leaving and self.action == "red":
            self._write_result(leaving, *state.tally[leaving.in_block].T)
        if not state.inside.any() and not any(state.arrived.values()):
            block.barriers = None
        return passes

    def _come(self, state: _BlockState, threads: Threads) -> None:
        report = threads.machine.report
        number, expected = int(self.read_number(threads)[0]), int(self.read_expected(threads)[0])
        if number >= BARRIERS or expected % WARP:
            message = f"barrier {number} for {expected} threads: there are 16, and they count warps"
            report.fail("limit", message, threads)
        arrival = _Warp(threads.warp_in_block, self.pc, number, expected, self.action != "arrive")
        warp = state.gathering.setdefault(threads.warp_in_block, arrival)
        if warp.barrier != number or (self.aligned and warp.pc != self.pc):
            start = threads.warp_in_block * WARP
            other = threads.first - threads.lanes[0] + state.inside[start : start + WARP].argmax()
            elsewhere = report.site(other, warp.pc, "a thread of the same warp waits here")
            message = "the threads of one warp have come to different barriers"
            report.fail("divergence", message, threads, 0, elsewhere)
        state.inside[threads.in_block] = True
        warp.threads += threads.count
        warp.votes += int(self.read_vote(threads).sum()) if self.action == "red" else 0

    def explain(self, threads: Threads) -> Stall:
        machine, state = threads.machine, threads.block.barriers
        number = int(self.read_number(threads)[0])
        expected = int(self.read_expected(threads)[0] or machine.live_threads[threads.block.slot])
        warps = list(state.arrived.get(number, [])) if state else []
        warps += [w for w in state.gathering.values() if w.barrier == number] if state else []
        come = sum(warp.threads for warp in warps)
        return Stall(f"wait at barrier {number}, which has {come} of its {expected} threads")


def _settle(block: Block, threads: Threads) -> None:
    """Count the warps that are now whole, and open the barriers that are now full."""
    machine, state = threads.machine, block.barriers
    live = _live_counts(machine, block)
    for index, warp in list(state.gathering.items()):
        if warp.threads == live[index]:
            del state.gathering[index]
            state.arrived.setdefault(warp.barrier, []).append(warp)
            if not warp.waits:
                warp.knowledge = machine.ordering.release(_ids(machine, block, index))
                _release(state, index)

    for arrivals in state.arrived.values():
        while arrivals:
            expected = arrivals[0].expected
            needed = expected // WARP or int(np.count_nonzero(live))
            if len(arrivals) < needed:
                break
            if not expected and live.sum() < machine.block_threads:
                exited = machine.block_threads - live.sum()
                message = (
                    f"{exited} of the block's threads exited without coming to this barrier. "
                    "The hardware stops counting them, so it opens"
                )
                machine.report.warn("divergence", message, threads)
            _open(machine, block, arrivals[:needed])
            del arrivals[:needed]
            machine.progress.changed()


def _open(machine: Machine, block: Block, arrivals: list[_Warp]) -> None:
    tally = np.sum([(warp.votes, warp.threads) for warp in arrivals], axis=0)
    waiting = [warp.index for warp in arrivals if warp.waits]
    for index in waiting:
        _release(block.barriers, index)
        block.barriers.tally[index * WARP : (index + 1) * WARP] = tally
    if not waiting:
        return
    ordering, first = machine.ordering, block.slot * machine.stride
    if len(waiting) == len(arrivals) == np.count_nonzero(_live_counts(machine, block)):
        ordering.synchronize_blocks(Threads(machine, first + np.arange(machine.block_threads)))
        return
    ids = np.concatenate([_ids(machine, block, index) for index in sorted(waiting)])
    ordering.synchronize(ids)
    for warp in arrivals:
        ordering.acquire(ids, warp.knowledge)


def _ids(machine: Machine, block: Block, warp: int) -> np.ndarray:
    in_block = np.arange(warp * WARP, min((warp + 1) * WARP, machine.block_threads))
    return block.slot * machine.stride + in_block


def _live_counts(machine: Machine, block: Block) -> np.ndarray:
    warps = machine.stride // WARP
    return np.bitwise_count(machine.live_lanes[block.slot * warps :][:warps])


def _release(state: _BlockState, warp: int) -> None:
    lanes = slice(warp * WARP, (warp + 1) * WARP)
    state.released[lanes] = state.inside[lanes]
