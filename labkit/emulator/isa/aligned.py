"""`.sync.aligned`: instructions that a whole warp or warpgroup must execute together."""

from collections.abc import Callable

import numpy as np

from labkit.emulator.decode import Decoder, Execute, Moves, Stall, Step
from labkit.emulator.threads import Threads
from labkit.hardware.targets import MAX_THREADS, WARP


def together(d: Decoder, execute: Execute, width: int = WARP) -> Step:
    """Hold threads back until all `width` of them have come. `execute` gets whole groups only."""

    def attempt(threads: Threads) -> np.ndarray:
        execute(threads)
        return np.ones(threads.count, bool)

    return together_when_possible(d, attempt, f"are at {d.name}", width)


def together_when_possible(
    d: Decoder, attempt: Callable[[Threads], np.ndarray], otherwise: str, width: int = WARP
) -> Step:
    """As `together`, but `attempt` returns which threads are done. The others try again."""
    d.ignore("sync", "aligned")

    def is_whole(threads: Threads) -> np.ndarray:
        group = (threads.slots * MAX_THREADS + threads.in_block) // width
        return np.bincount(group)[group] == width

    def route(threads: Threads) -> Moves:
        done = is_whole(threads)
        if done.any():
            whole = threads.where(done)
            threads.machine.ordering.synchronize_warps(whole)
            done[done] = attempt(whole)
        return [(d.pc + 1, threads.where(done)), (d.pc, threads.where(~done))]

    def explain(threads: Threads) -> Stall:
        partial = threads.where(~is_whole(threads))
        if not partial:
            return Stall(otherwise)
        first = int(partial.in_block[0]) // width * width
        missing = np.setdiff1d(np.arange(first, first + width), partial.in_block).tolist()
        return Stall(f"wait at {d.name}, which needs all {width} threads together", missing)

    return Step(route=route, explain=explain)


def each_thread(execute: Execute) -> Execute:
    """The opposite: every thread that comes issues an operation of its own."""

    def execute_all(threads: Threads) -> None:
        for _, thread in threads.split(threads.ids):
            execute(thread)

    return execute_all


def agreed(threads: Threads, values: np.ndarray, what: str) -> int:
    """An operand that the hardware reads once for all of these threads."""
    if (differs := values != values[0]).any():
        report, row = threads.machine.report, int(differs.argmax())
        message = (
            f"every thread must give the same {what}, but thread {threads.in_block[0]} gives "
            f"{values[0]:#x} and thread {threads.in_block[row]} gives {values[row]:#x}. "
            "What the hardware then does is undefined"
        )
        report.fail("divergence", message, threads, row)
    return int(values[0])
