"""`.sync.aligned`: instructions that a whole warp or warpgroup must execute together.

ISA: "Divergence of Threads in Control Constructs", and each such instruction's description.
"""

from collections.abc import Callable

import numpy as np

from labkit.emulator.isa.decode import Decoder, Execute, Passes, Stall, Wait
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.threads import Threads, whole_warps
from labkit.hardware.targets import MAX_THREADS, WARP


class Together(Wait):
    """It holds threads back until all `width` of them have come, so `execute` gets whole groups.

    If that returns which threads are done, the others try again, and are said to be `otherwise`.
    """

    def __init__(
        self,
        d: Decoder,
        execute: Callable[[Machine, Threads], Passes],
        width: int = WARP,
        otherwise: str = "",
    ) -> None:
        d.ignore("sync", "aligned")
        self.pc, self._name, self._execute, self._width = d.pc, d.name, execute, width
        self._otherwise = otherwise or f"are at {d.name}"

    def _in_whole_groups(self, threads: Threads) -> np.ndarray:
        group = (threads.slots * MAX_THREADS + threads.in_block) // self._width
        return np.bincount(group)[group] == self._width

    def attempt(self, machine: Machine, threads: Threads) -> Passes:
        if self._width == WARP and whole_warps(threads.ids):
            machine.ordering.synchronize_warps(threads)
            return self._execute(machine, threads)
        done = self._in_whole_groups(threads)
        if not (whole := threads.where(done)):
            return done
        machine.ordering.synchronize_warps(whole)
        passes = self._execute(machine, whole)
        if whole is threads:
            return passes
        done[done] = True if passes is None else passes
        return done

    def explain(self, machine: Machine, threads: Threads) -> Stall:
        width, partial = self._width, threads.where(~self._in_whole_groups(threads))
        if not partial:
            return Stall(self._otherwise)
        first = int(partial.in_block[0]) // width * width
        missing = np.setdiff1d(np.arange(first, first + width), partial.in_block).tolist()
        return Stall(f"wait at {self._name}, which needs all {width} threads together", missing)


def each_warp(d: Decoder, execute: Execute) -> Together:
    def execute_all(machine: Machine, threads: Threads) -> None:
        for _, warp in threads.in_groups(WARP):
            execute(machine, warp)

    return Together(d, execute_all)


def each_thread(execute: Execute) -> Execute:
    """The opposite: every thread that comes issues an operation of its own."""

    def execute_all(machine: Machine, threads: Threads) -> None:
        for _, thread in threads.in_groups(1):
            execute(machine, thread)

    return execute_all


def agreed(
    machine: Machine, threads: Threads, values: np.ndarray, what: str, width: int = WARP
) -> list[int]:
    """An operand that the hardware reads once for each warp or warpgroup."""
    groups = values.reshape(-1, width)
    if np.count_nonzero(differs := groups != groups[:, :1]):
        row = int(differs.argmax())
        first = row // width * width
        message = (
            f"every thread must give the same {what}, but thread {threads.in_block[first]} gives "
            f"{values[first]:#x} and thread {threads.in_block[row]} gives {values[row]:#x}. "
            "What the hardware then does is undefined"
        )
        group = "warp" if width == WARP else "warpgroup"
        fix = f"compute the {what} from values that are the same in every thread of the {group}"
        machine.report.error("divergence", message, threads, row, fix=fix)
    return list(groups[:, 0].tolist())
