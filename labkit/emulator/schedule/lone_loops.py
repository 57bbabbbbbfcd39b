"""A loop that one thread runs by itself, with as little as possible done between its steps.

Each straight path through the loop is written out as a Python function, which calls the
instructions' own functions on that thread's registers. For an `add` and then an `ld`, it reads:

    d[me] = add(a[me], four)
    cursor.pc = 31
    cursor.step += 2
    load()

The steps and their effects are the same as under the scheduler, which takes over wherever it has
something to decide.
"""

from collections import Counter
from dataclasses import dataclass
from functools import lru_cache, partial
from types import CodeType
from typing import Any

from labkit.emulator.isa.decode import Code, Step
from labkit.emulator.isa.formulas import Formula
from labkit.emulator.isa.operands import Action
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.registers import RegisterView
from labkit.emulator.state.threads import Threads
from labkit.ptx.syntax import Register

_VISITS_BEFORE_WRITING = 16


@dataclass(slots=True)
class _Path:
    run: Action
    end: int  # the position after it
    branch: Step | None  # if a `bra` stands there
    registers: set[Register]


class LoneLoops:
    def __init__(self, machine: Machine, code: Code) -> None:
        self._machine, self._code = machine, code
        self._visits: Counter[tuple[int, int]] = Counter()  # by thread and position
        self._paths: dict[int, dict[int, _Path]] = {}  # likewise

    def forget(self) -> None:
        """New blocks have started, whose threads have the old ones' numbers."""
        self._visits.clear()
        self._paths.clear()

    def run(self, pc: int, thread: Threads, others_at: int, last_step: int, turn_end: int) -> int:
        """Returns where the thread is then, which is before `others_at`, where others are ready."""
        machine, me = self._machine, thread.first
        self._visits[me, pc] += 1
        if self._visits[me, pc] < _VISITS_BEFORE_WRITING or machine.listeners.wants_registers:
            return pc
        paths, cursor, report = self._paths.setdefault(me, {}), machine.cursor, machine.report
        marked, polling = machine.registers.marked, machine.activity.polling
        while True:
            if not (path := paths.get(pc)):
                path = paths[pc] = self._path_from(pc, thread)
            if path.end >= others_at or cursor.step + path.end - pc >= last_step:
                return pc
            if path.end == pc and not path.branch:
                return pc
            if marked and not marked.isdisjoint(path.registers):
                return pc
            path.run()
            pc = path.end
            if branch := path.branch:
                is_taken = not branch.guard or branch.guard(machine, thread)[0]
                destination = branch.destination if is_taken else pc + 1
                may_give_way = polling[me] or cursor.step + 1 >= turn_end
                if may_give_way or destination >= others_at or cursor.step + 1 >= report.last_step:
                    return pc
                cursor.pc, pc = pc, destination
                cursor.step += 1

    def _path_from(self, pc: int, thread: Threads) -> _Path:
        """It ends after any step that could mark a register, since marks are not watched in it."""
        text, registers = _FunctionText(self._machine, thread), set[Register]()
        while True:
            step = self._code[pc]
            registers.update(step.flow.registers)
            if not step.execute:
                return _Path(
                    text.compiled(), pc, step if step.destination >= 0 else None, registers
                )
            text.add(pc, step)
            pc += 1
            if not (step.formula or step.bind):
                return _Path(text.compiled(), pc, None, registers)


class _FunctionText:
    """Only numbers and its own names go into the text, and nothing that the kernel spells."""

    def __init__(self, machine: Machine, thread: Threads) -> None:
        self._machine, self._thread = machine, thread
        self._names: dict[str, Any] = {"cursor": machine.cursor, "me": thread.first}
        self._lines: list[str] = []
        self._pc = self._steps_to_count = 0

    def add(self, pc: int, step: Step) -> None:
        self._pc = pc
        self._steps_to_count += 1
        if step.formula:
            self._lines.append(self._assignment(step.formula))
            return
        self._move_cursor()  # no formula looks at it
        machine, thread = self._machine, self._thread
        assert step.execute
        action = step.bind(machine, thread) if step.bind else partial(step.execute, machine, thread)
        line = f"{self._name(action)}()"
        if step.guard:
            line = f"if {self._name(partial(step.guard, machine, thread))}()[0]: {line}"
        self._lines.append(line)

    def compiled(self) -> Action:
        self._move_cursor()
        body = "".join(f"    {line}\n" for line in self._lines or ["pass"])
        exec(_compiled(f"def run():\n{body}"), self._names)
        run: Action = self._names.pop("run")
        return run

    def _assignment(self, formula: Formula) -> str:
        """To compute with scalars is several times as quick as with arrays of one."""
        registers, me = self._machine.registers, self._thread.first
        targets = [self._name(registers[each]) for each in formula.results]
        operands = []
        for source in formula.sources:
            values = registers[source] if isinstance(source, RegisterView) else source
            if not formula.takes_scalars:
                operands.append(self._name(values[me : me + 1]))
            elif isinstance(source, RegisterView):
                operands.append(f"{self._name(values)}[me]")
            else:
                operands.append(self._name(values[me]))
        place = "[me]" if formula.takes_scalars else "[me : me + 1]"
        left = ", ".join(target + place for target in targets)
        return f"{left} = {self._name(formula.function)}({', '.join(operands)})"

    def _move_cursor(self) -> None:
        if self._steps_to_count:
            self._lines += [f"cursor.pc = {self._pc}", f"cursor.step += {self._steps_to_count}"]
            self._steps_to_count = 0

    def _name(self, value: object) -> str:
        name = f"v{len(self._names)}"
        self._names[name] = value
        return name


@lru_cache(256)
def _compiled(text: str) -> CodeType:
    return compile(text, "<a lone thread's loop>", "exec")
