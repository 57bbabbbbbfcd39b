"""A block's sixteen barriers: `__syncthreads`, its voting forms, and named barriers.

ISA: "Parallel Synchronization and Communication Instructions" (bar, barrier).
"""

from functools import partial

import numpy as np

from labkit.emulator.isa.decode import Decoder, Passes, Stall, Wait, instruction
from labkit.emulator.state.barriers import ArrivingWarp, NamedBarriers
from labkit.emulator.state.block import Block
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.threads import Threads, runs
from labkit.hardware.targets import WARP
from labkit.results.findings import Obstacle

BARRIERS = 16


@instruction("bar", "barrier")
class Barrier(Wait):
    joins_warps = True

    def __init__(self, d: Decoder) -> None:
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

    def attempt(self, machine: Machine, threads: Threads) -> Passes:
        blocks = self._blocks_with_no_state(machine, threads)
        if blocks and threads.count == len(blocks) * machine.grid.block_threads:
            self._pass_together(machine, threads, blocks)
            return None
        passes = np.zeros(threads.count, bool)
        if blocks and self._are_early(machine, threads, blocks):
            enter = partial(self._enter_early_ones, machine, threads)
            for block in blocks:
                block.early_arrival = enter
            return passes
        for rows, group in threads.split(threads.slots):
            passes[rows] = self._one_block(machine, group)
        return passes

    def _blocks_with_no_state(self, machine: Machine, threads: Threads) -> list[Block]:
        """Those of the threads, if this is one plain barrier and none has another in use."""
        if self.counted or machine.program.has_named_arrivals:
            return []
        numbers = self.read_number(machine, threads)
        if numbers.item(0) >= BARRIERS or np.count_nonzero(numbers != numbers.item(0)):
            return []
        blocks = [machine.blocks[slot] for slot in threads.in_each_slot]
        return [] if any(block.barriers for block in blocks) else blocks

    def _are_early(self, machine: Machine, threads: Threads, blocks: list[Block]) -> bool:
        """Whether they can wait with no record, since each block's other threads have yet to come.

        Those usually come to this same instruction, after a branch, and then all pass together.
        """
        if machine.listeners.hearers["barrier_reached"] or any(b.early_arrival for b in blocks):
            return False
        live = machine.grid.live_threads.tolist()
        return all(count < live[slot] for slot, count in threads.in_each_slot.items())

    def _enter_early_ones(self, machine: Machine, threads: Threads, block: Block) -> None:
        own = threads[threads.slots == block.slot]
        block.barriers, block.early_arrival = NamedBarriers(machine.grid.stride), None
        self._come(machine, block.barriers, own)
        _count_whole_warps(machine, block, block.barriers)

    def _pass_together(self, machine: Machine, threads: Threads, blocks: list[Block]) -> None:
        for block in blocks:
            if block.early_arrival:
                block.early_arrival = None
                machine.activity.changed()
        if self.action == "red":
            votes = np.bincount(threads.slots, self.read_vote(machine, threads))[threads.slots]
            self._write_result(machine, threads, votes, machine.grid.block_threads)
        machine.ordering.synchronize_blocks(threads)
        machine.listeners.barrier_opened(threads, ())

    def _write_result(
        self, machine: Machine, threads: Threads, votes: np.ndarray, voters: np.ndarray | int
    ) -> None:
        self.write(
            machine,
            threads,
            {"popc": votes, "and": votes == voters, "or": votes > 0}[self.reduction],
        )

    def _one_block(self, machine: Machine, threads: Threads) -> np.ndarray:
        """Let these threads of one block come to the barrier. Returns which of them may leave."""
        block = machine.block_of(threads)
        state = block.barriers = _barriers_of(block) or NamedBarriers(machine.grid.stride)
        if fresh := threads.where(~state.inside[threads.in_block]):
            self._come(machine, state, fresh)
        _settle(machine, block, state, threads)
        passes = state.released[threads.in_block]
        leaving = threads.where(passes)
        state.inside[leaving.in_block] = state.released[leaving.in_block] = False
        if leaving and self.action == "red":
            self._write_result(machine, leaving, *state.tally[leaving.in_block].T)
        if not state.inside.any() and not any(state.arrived.values()):
            block.barriers = None
        return passes

    def _come(self, machine: Machine, state: NamedBarriers, threads: Threads) -> None:
        """Each warp's first thread names the barrier for it."""
        report, waits = machine.report, self.action != "arrive"
        numbers, counts = self.read_number(machine, threads), self.read_expected(machine, threads)
        votes = self.read_vote(machine, threads) if self.action == "red" else None
        for rows in runs(threads.warps):
            number, expected = numbers.item(rows.start), counts.item(rows.start)
            if number >= BARRIERS or expected % WARP:
                message = f"barrier {number} for {expected} threads"
                report.fail(
                    "limit",
                    (
                        f"{message}: a block has barriers 0 to 15, and the number of threads must "
                        "be a multiple of 32"
                    ),
                    threads[rows],
                )
            index = threads.in_block.item(rows.start) // WARP
            arrival = ArrivingWarp(index, self.pc, number, expected, waits, self.aligned)
            warp = state.gathering.setdefault(index, arrival)
            if warp.barrier != number or (self.aligned and warp.pc != self.pc):
                late = threads[rows]
                other = late.first - late.lanes[0] + state.inside[index * WARP :].argmax()
                elsewhere = report.site(other, warp.pc, "a thread of the same warp waits here")
                message = "the threads of one warp have come to different barriers"
                report.fail("divergence", message, late, 0, elsewhere)
            warp.threads += rows.stop - rows.start
            warp.votes += 0 if votes is None else int(votes[rows].sum())
        state.inside[threads.in_block] = True

    def explain(self, machine: Machine, threads: Threads) -> Stall:
        state = _barriers_of(machine.block_of(threads))
        number = int(self.read_number(machine, threads)[0])
        expected = int(
            self.read_expected(machine, threads)[0] or machine.grid.live_threads[threads.slot]
        )
        warps = list(state.arrived.get(number, [])) if state else []
        warps += [w for w in state.gathering.values() if w.barrier == number] if state else []
        come = sum(warp.threads for warp in warps)
        reason = f"wait at barrier {number}, which has {come} of its {expected} threads"
        is_plain = number == 0 and not self.counted
        return Stall(
            reason, obstacle=Obstacle.BLOCK_BARRIER if is_plain else Obstacle.NAMED_BARRIER
        )


def _barriers_of(block: Block) -> NamedBarriers | None:
    if block.early_arrival:
        block.early_arrival(block)
    return block.barriers


def _count_whole_warps(machine: Machine, block: Block, state: NamedBarriers) -> None:
    live = machine.grid.live_counts(block.slot)
    for index, warp in list(state.gathering.items()):
        if warp.threads == live[index]:
            del state.gathering[index]
            state.arrived.setdefault(warp.barrier, []).append(warp)
            whole = Threads(_ids(machine, block, index), machine.grid.stride)
            role = "wait" if warp.waits else "arrive"
            machine.listeners.barrier_reached(whole, warp.barrier, role, warp.pc)
            if not warp.waits:
                warp.knowledge = machine.ordering.release(_ids(machine, block, index))
                _release(state, index)


def _settle(machine: Machine, block: Block, state: NamedBarriers, threads: Threads) -> None:
    """Count the warps that are now whole, and open the barriers that are now full."""
    _count_whole_warps(machine, block, state)
    live = machine.grid.live_counts(block.slot)
    for arrivals in state.arrived.values():
        while arrivals:
            expected = arrivals[0].expected
            needed = expected // WARP or int(np.count_nonzero(live))
            machine.listeners.warps_arrived(threads, arrivals[:needed])
            if len(arrivals) < needed:
                break
            machine.listeners.barrier_opened(threads, arrivals[:needed])
            _open(machine, block, state, arrivals[:needed])
            del arrivals[:needed]
            machine.activity.changed()


def _open(
    machine: Machine, block: Block, state: NamedBarriers, arrivals: list[ArrivingWarp]
) -> None:
    tally = np.sum([(warp.votes, warp.threads) for warp in arrivals], axis=0)
    waiting = [warp.index for warp in arrivals if warp.waits]
    for index in waiting:
        _release(state, index)
        state.tally[index * WARP : (index + 1) * WARP] = tally
    if not waiting:
        return
    ordering = machine.ordering
    if len(waiting) == len(arrivals) == np.count_nonzero(machine.grid.live_counts(block.slot)):
        ordering.synchronize_blocks(machine.grid.threads_in(np.array([block.slot])))
        return
    ids = np.concatenate([_ids(machine, block, index) for index in sorted(waiting)])
    ordering.synchronize(ids)
    for warp in arrivals:
        ordering.acquire(ids, warp.knowledge)


def _ids(machine: Machine, block: Block, warp: int) -> np.ndarray:
    in_block = np.arange(warp * WARP, min((warp + 1) * WARP, machine.grid.block_threads))
    return block.slot * machine.grid.stride + in_block


def _release(state: NamedBarriers, warp: int) -> None:
    lanes = slice(warp * WARP, (warp + 1) * WARP)
    state.released[lanes] = state.inside[lanes]
