"""How a long launch is getting on, judged from a look at its state about once a second.

A look changes nothing, so the wall clock still decides only when a launch ends.
"""

import math
from collections import deque
from functools import cached_property

import numpy as np

from labkit.emulator.state.literals import DTYPES, literal
from labkit.emulator.state.machine import Machine
from labkit.ptx.dataflow import flow_of
from labkit.ptx.loop_exits import counter_comparisons
from labkit.ptx.syntax import Instruction, Register

_DIGESTS_COMPARED = 3
_ROUNDS_BETWEEN_DIGESTS = 2  # every thread has had a whole turn by then
_APPROACHES_NEEDED = 3  # fewer could be chance, in an inner loop that starts again and again
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Pace:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        # Blocks start in waves, each of as many as the emulator keeps resident.
        self._waves = [(1, 0.0)]  # each that a look has found running, and when
        self._countdowns: dict[Instruction, _Countdown] = {}
        self._digests: deque[np.ndarray] = deque(maxlen=_DIGESTS_COMPARED)
        self._next_digest_round = 0
        self.seconds_left: float | None = None  # an estimate, if there is anything to go by

    def look(self, seconds: float) -> None:
        """`seconds` have passed since the launch began."""
        grid, activity = self.machine.grid, self.machine.activity
        if (wave := math.ceil(grid.started / grid.slots)) > self._waves[-1][0]:
            self._waves.append((wave, seconds))
            self._countdowns.clear()
        if activity.round >= self._next_digest_round:
            self._digests.append(self._digest())
            self._next_digest_round = activity.round + _ROUNDS_BETWEEN_DIGESTS
        self.seconds_left = self._estimate(seconds)

    def standing_still(self) -> np.ndarray:
        """For each thread, whether all that could end one of its loops has lately stayed as it is.

        That is what tells a spin from a loop that counts its way to an end.
        """
        if len(self._digests) < _DIGESTS_COMPARED:
            return np.zeros(self.machine.grid.size, bool)
        return np.all(np.array(self._digests) == self._digest(), axis=0)

    @property
    def has_finished_blocks(self) -> bool:
        """Until then, an estimate covers only the loops that the threads have come to."""
        return len(self._waves) > 1

    def _estimate(self, seconds: float) -> float | None:
        grid, (wave, began) = self.machine.grid, self._waves[-1]
        so_far, in_loops = seconds - began, self._seconds_left_in_loops(seconds)
        if self.has_finished_blocks:
            # Only the later half counts, since the emulator takes a while to get up to speed.
            earlier_wave, earlier_began = self._waves[(len(self._waves) - 1) // 2]
            usual_wave = (began - earlier_began) / (wave - earlier_wave)
        elif in_loops:
            usual_wave = so_far + in_loops
        else:
            return None
        later_waves = math.ceil(grid.blocks / grid.slots) - wave
        return max(in_loops, usual_wave - so_far) + later_waves * usual_wave

    def _seconds_left_in_loops(self, seconds: float) -> float:
        """The slowest loop is the outermost. It is 0 if none is seen to near its end."""
        grid, longest = self.machine.grid, 0.0
        is_live = grid.is_live(np.arange(grid.size))
        for comparison in self._comparisons:
            if (gaps := self._gaps(comparison)) is not None:
                countdown = self._countdowns.setdefault(comparison, _Countdown(gaps, seconds))
                countdown.note(gaps, seconds)
                longest = max(longest, countdown.seconds_left(is_live, seconds))
        return longest

    def _gaps(self, comparison: Instruction) -> np.ndarray | None:
        """How far apart its two operands are, in each thread. None if that cannot be read."""
        ptx_type, registers = comparison.name.rpartition(".")[2], self.machine.registers
        dtype, operands, bits = DTYPES[ptx_type], [], registers.bits
        for text in comparison.operands[1:3]:
            symbol = comparison.scope.find(text)
            if isinstance(symbol, Register) and symbol in bits:
                operands.append(bits[symbol].view(dtype))
            elif text.lstrip("-")[0].isdigit():
                operands.append(np.full(registers.size, literal(text, ptx_type)))
            else:
                return None
        difference = operands[0] - operands[1]
        if dtype.kind == "u":  # the difference has wrapped round if it is negative
            difference = difference.view(f"i{dtype.itemsize}")
        return np.abs(difference.astype(float))

    def _digest(self) -> np.ndarray:
        """A number for each thread, made of its block's number and its deciding registers."""
        grid, bits = self.machine.grid, self.machine.registers.bits
        digest = grid.block_numbers.repeat(grid.stride).astype(np.uint64)
        deciding = self.machine.program.instructions_that_end_loops
        for register in (each for step in deciding for each in flow_of(step).writes):
            if register in bits and register.type != "b128":
                digest = digest * _MIXER + bits[register]
        return digest

    @cached_property
    def _comparisons(self) -> set[Instruction]:
        functions = self.machine.program.routines
        return {each for function in functions for each in counter_comparisons(function)}


class _Countdown:
    """For each thread, how fast a loop's counter has neared its limit since it last moved away."""

    def __init__(self, gaps: np.ndarray, seconds: float) -> None:
        self._first_gaps = self._gaps = gaps
        self._began = self._last_approach = np.full(len(gaps), seconds)
        self._approaches = np.zeros(len(gaps), int)

    def note(self, gaps: np.ndarray, seconds: float) -> None:
        is_nearer = gaps < self._gaps
        starts_again = ~is_nearer & ((gaps != self._gaps) | (self._approaches == 0))
        self._first_gaps = np.where(starts_again, gaps, self._first_gaps)
        self._began = np.where(starts_again, seconds, self._began)
        self._approaches = np.where(starts_again, 0, self._approaches + is_nearer)
        self._last_approach = np.where(is_nearer, seconds, self._last_approach)
        self._gaps = gaps

    def seconds_left(self, is_live: np.ndarray, seconds: float) -> float:
        """For the median thread of those that are still on their way. 0 if there are none."""
        watched = self._last_approach - self._began
        has_stopped = (seconds - self._last_approach) * self._approaches > 2 * watched
        steady = is_live & (self._approaches >= _APPROACHES_NEEDED) & ~has_stopped
        steady &= np.isfinite(self._first_gaps)
        if not steady.any():
            return 0.0
        speeds = (self._first_gaps - self._gaps)[steady] / watched[steady]
        return float(np.median(self._gaps[steady] / speeds))
