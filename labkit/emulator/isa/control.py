"""Branches, calls, and the ways in which a thread ends."""

import numpy as np

from labkit.emulator import runtime
from labkit.emulator.decode import Decoder, Execute, Moves, Step, instruction
from labkit.emulator.operands import Operands
from labkit.emulator.threads import Threads
from labkit.ptx.syntax import Function, Label, Register, Variable
from labkit.results import Finding


def _position(d: Decoder, name: str) -> int:
    label = d.symbol(name)
    assert isinstance(label, Label)
    return d.program.routine_at[d.pc].start + label.position


def _by_value(threads: Threads, values: np.ndarray) -> list[tuple[int, Threads]]:
    return [(value, threads.where(values == value)) for value in np.unique(values).tolist()]


@instruction("bra")
def branch(d: Decoder) -> Step:
    d.ignore("uni")
    destination = _position(d, d.text(0))
    return Step(route=lambda threads: [(destination, threads)])


@instruction("brx.idx")
def indexed_branch(d: Decoder) -> Step:
    d.ignore("uni")
    table, read_index = d.symbol(1), d.source(0, "u32")
    assert isinstance(table, Label)
    destinations = np.array([_position(d, name) for name in table.targets])

    def route(threads: Threads) -> Moves:
        index = read_index(threads)
        if index.max() >= len(destinations):
            message = f"branch to entry {index.max()} of a table of {len(destinations)}"
            threads.machine.report.fail("out-of-bounds", message, threads, int(index.argmax()))
        return _by_value(threads, destinations[index])

    return Step(route=route)


def _call_operands(call: Operands) -> tuple[list[str], str, list[str]]:
    """`call (results), callee, (arguments)`, in which either list may be absent."""
    has_results = call.text(0).startswith("(")
    callee, *rest = call.operands[has_results:]
    arguments = call.items(rest[0]) if rest and rest[0].startswith("(") else []
    return call.items(0) if has_results else [], callee, arguments


def _bytes_of(threads: Threads, variable: Variable) -> tuple[np.ndarray, np.ndarray]:
    """The index into local memory of a variable in each thread's current frame."""
    machine = threads.machine
    start = machine.calls.frame[threads.index] + machine.program.frame_offsets[variable]
    return threads.ids[:, None], start[:, None] + np.arange(variable.size)


def _variables(call: Operands, names: list[str]) -> list[Variable]:
    variables = [s for s in map(call.symbol, names) if isinstance(s, Variable)]
    if len(variables) != len(names):
        raise NotImplementedError("arguments that are not in .param variables")
    return variables


@instruction("call")
def call(d: Decoder) -> Step:
    d.ignore("uni")
    result_names, callee_name, argument_names = _call_operands(d)
    results, arguments = _variables(d, result_names), _variables(d, argument_names)
    program, named = d.program, d.symbol(callee_name)
    if isinstance(named, Function) and named not in program.routines:
        if named.name not in runtime.FUNCTIONS:
            raise NotImplementedError(f"the external function {named.name}")
        return Step(_call_runtime(named.name, results, arguments))
    assert isinstance(named, Function | Register)
    read_callee = d.source(callee_name, "s64")
    routines = {program.statics.addresses[f]: routine for f, routine in program.routines.items()}

    def route(threads: Threads) -> Moves:
        machine, moves = threads.machine, []
        for address, group in _by_value(threads, read_callee(threads)):
            routine = routines.get(address)
            if not routine or routine.function.is_kernel:
                message = f"call to {address % 2**64:#x}, which is not the address of a function"
                machine.report.fail("out-of-bounds", message, group)
            values = [machine.memory.local[_bytes_of(group, each)] for each in arguments]
            machine.calls.push(group, d.pc, routine.frame_bytes)
            for parameter, value in zip(routine.function.parameters, values, strict=False):
                machine.memory.local[_bytes_of(group, parameter)] = value
            moves.append((routine.start, group))
        return moves

    return Step(route=route)


def _call_runtime(name: str, results: list[Variable], arguments: list[Variable]) -> Execute:
    def execute(threads: Threads) -> None:
        local = threads.machine.memory.local
        for _, thread in threads.split(threads.ids):  # output comes a thread at a time
            values = [int.from_bytes(local[_bytes_of(thread, v)], "little") for v in arguments]
            returned = runtime.FUNCTIONS[name](thread, *values)
            for result in results:
                local[_bytes_of(thread, result)] = list(returned.to_bytes(result.size, "little"))

    return execute


@instruction("ret", "exit")
def leave(d: Decoder) -> Step:
    d.ignore("uni")
    function = d.program.routine_at[d.pc].function

    def end(threads: Threads) -> Moves:
        threads.machine.retire(threads)
        return []

    def go_back(threads: Threads) -> Moves:
        machine, moves = threads.machine, []
        for call_site, group in _by_value(threads, machine.calls.call_sites(threads)):
            values = [machine.memory.local[_bytes_of(group, each)] for each in function.results]
            machine.calls.pop(group, call_site)
            caller = Operands(d.program, call_site)
            results = _variables(caller, _call_operands(caller)[0])
            for result, value in zip(results, values, strict=False):
                machine.memory.local[_bytes_of(group, result)] = value
            moves.append((call_site + 1, group))
        return moves

    return Step(route=end if function.is_kernel or d.name == "exit" else go_back)


@instruction("trap", "brkpt")
def trap(d: Decoder) -> Execute:
    def execute(threads: Threads) -> None:
        report, progress = threads.machine.report, threads.machine.progress
        trapped = Finding(
            "trap", "error", f"the kernel ran `{d.name}`", (report.site(threads.first),)
        )
        # A wait that is bounded by the clock ends in a trap, but the cause is the wait.
        report.stop(*([progress.stall] if progress.stall else []), trapped)

    return execute


@instruction("nanosleep")
def sleep(d: Decoder) -> Execute:
    d.type()
    return lambda threads: threads.machine.progress.give_way(threads)
