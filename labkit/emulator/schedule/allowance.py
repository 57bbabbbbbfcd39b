"""How much a launch may spend on running its kernel's unoptimised code.

That code takes many times the steps, and keeps in memory much of what the real code has in
registers. So a kernel's launches earn the work for it, and one that is launched often is tried
only now and then. Work is steps times threads, and never time, so that the result can be repeated.
"""

from weakref import WeakKeyDictionary

from labkit.emulator.schedule.launch import Launch, Plan
from labkit.emulator.state.program import Program

FEWEST_THREADS = 1024  # a step takes about as long for fewer
_STARTING_WORK = 20_000 * FEWEST_THREADS
_FREE_WORK, _FEWEST_FREE_STEPS = 5_000 * FEWEST_THREADS, 200
_STEPS_TO_EARN_ONE = 4
_MOST_SLOWDOWN = 20
_MOST_STACK_BYTES = 2**27  # for all resident threads

_balances: WeakKeyDictionary[Program, int] = WeakKeyDictionary()


class Allowance:
    """For a launch that is over, and for any later one that takes the same steps."""

    def __init__(self, first: Launch) -> None:
        grid, self._kernel = first.machine.grid, first.plan.code.program
        # Unoptimised code is not simple enough to have more threads resident than usual.
        self._threads, steps = grid.size // grid.widening, first.step * grid.widening
        self._step_cost = max(self._threads, FEWEST_THREADS)
        earned = steps // _STEPS_TO_EARN_ONE
        self._earned = earned * self._step_cost
        _balances.setdefault(self._kernel, _STARTING_WORK)
        # To meet a variable with no value, and then to finish the run.
        self.steps_to_look = earned + max(_FREE_WORK // self._step_cost, _FEWEST_FREE_STEPS)
        self.steps_to_finish = _MOST_SLOWDOWN * steps + 4 * self.steps_to_look

    def has_room_for(self, unoptimised: Plan) -> bool:
        stack = sum(each.frame_bytes for each in unoptimised.code.program.routines.values())
        return stack * self._threads <= _MOST_STACK_BYTES

    @property
    def is_due(self) -> bool:
        """Whether what the launch is about to earn is enough for a try."""
        return _balances[self._kernel] + self._earned > 0

    def earn(self) -> None:
        _balances[self._kernel] += self._earned

    def spend(self, steps: int) -> None:
        _balances[self._kernel] -= steps * self._step_cost
