"""Branches, calls, and the ways in which a thread ends.

ISA: "Control Flow Instructions", "Abstracting the ABI" and "Miscellaneous Instructions".
"""

from collections.abc import Sequence
from functools import cache
from typing import NoReturn

import numpy as np

from labkit.emulator.isa import runtime
from labkit.emulator.isa.decode import Decoder, Execute, Moves, Step, instruction
from labkit.emulator.isa.operands import Operands
from labkit.emulator.state.calls import MAX_DEPTH
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.threads import Threads, rows_by_value
from labkit.ptx.parser import split_operands
from labkit.ptx.syntax import Function, Label, Variable
from labkit.results import Finding
from labkit.support.loops import inner_loop
from labkit.support.mangling import demangle


def _position(d: Decoder, name: str) -> int:
    label = d.symbol(name)
    if not isinstance(label, Label):
        raise NotImplementedError(f"a branch to {name}")
    return d.program.routine_at[d.pc].start + label.position


def _by_value(threads: Threads, values: np.ndarray) -> list[tuple[int, Threads]]:
    return [(values[rows].item(0), threads[rows]) for rows in rows_by_value(values)]


@instruction("bra")
def branch(d: Decoder) -> Step:
    d.ignore("uni")
    destination = _position(d, d.text(0))
    return Step(jump=lambda machine, threads: [(destination, threads)], destination=destination)


@instruction("brx.idx")
def indexed_branch(d: Decoder) -> Step:
    d.ignore("uni")
    table, read_index = d.symbol(1), d.source(0, "u32")
    if not isinstance(table, Label):
        raise NotImplementedError(f"the table {d.text(1)}")
    destinations = np.array([_position(d, name) for name in table.targets])

    def jump(machine: Machine, threads: Threads) -> Moves:
        index = read_index(machine, threads)
        if index.max() >= len(destinations):
            message = f"branch to entry {index.max()} of a table of {len(destinations)}"
            machine.report.fail("out-of-bounds", message, threads, int(index.argmax()))
        return _by_value(threads, destinations[index])

    return Step(jump=jump)


def _call_operands(call: Operands) -> tuple[list[str], str, list[str]]:
    """`call (results), callee, (arguments)`, in which either list may be absent."""
    has_results = call.text(0).startswith("(")
    callee, *rest = call.operands[has_results:]
    arguments = split_operands(rest[0][1:-1]) if rest and rest[0].startswith("(") else []
    return split_operands(call.text(0)[1:-1]) if has_results else [], callee, arguments


def _bytes_of(
    machine: Machine, threads: Threads, variable: Variable
) -> tuple[np.ndarray, np.ndarray]:
    """The index into local memory of a variable in each thread's current frame."""
    start = machine.calls.frame[threads.index] + machine.program.frame_offsets[variable]
    return threads.ids[:, None], start[:, None] + np.arange(variable.size)


def _pass(
    machine: Machine,
    threads: Threads,
    frames: np.ndarray,
    sources: Sequence[Variable],
    targets: Sequence[Variable],
) -> None:
    """From variables in those frames to variables in the threads' current ones."""
    offsets, current = machine.program.frame_offsets, machine.calls.frame.take(threads.ids)
    for source, target in zip(sources, targets, strict=False):
        origins, places = frames + offsets[source], current + offsets[target]
        size = min(source.size, target.size)
        _copy_bytes(threads.ids, origins, places, size, machine.memory.local)


@inner_loop
def _copy_bytes(
    ids: np.ndarray, origins: np.ndarray, places: np.ndarray, size: int, local: np.ndarray
) -> None:
    for n in range(len(ids)):
        for byte in range(size):
            local[ids[n], places[n] + byte] = local[ids[n], origins[n] + byte]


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
    if callee_name.startswith(("__cudaCDP2", "cudaGetParameterBuffer", "cudaLaunchDevice")):
        raise NotImplementedError("a launch from a kernel (dynamic parallelism)")
    if isinstance(named, Function) and named not in program.routines:
        if named.name not in runtime.FUNCTIONS:
            raise NotImplementedError(f"the external function {named.name}")
        return Step(_call_runtime(named.name, results, arguments))
    read_callee = d.source(callee_name, "s64")
    routines = {program.statics.addresses[f]: routine for f, routine in program.routines.items()}

    def jump(machine: Machine, threads: Threads) -> Moves:
        moves: list[tuple[int, Threads]] = []
        for address, group in _by_value(threads, read_callee(machine, threads)):
            routine = routines.get(address)
            if not routine or routine.function.is_kernel:
                _refuse_call(machine, group, address)
            callers_frames = machine.calls.frame.take(group.ids)
            if (depth := machine.calls.depth[group.index]).max() == MAX_DEPTH:
                message = f"calls are nested more than {MAX_DEPTH} deep"
                machine.report.fail("limit", message, group, int(depth.argmax()))
            if routine.reentrant and machine.job.stack_limit:
                _check_stack(machine, group, int(depth.argmax()), d.pc, routine.start)
            machine.calls.push(group, d.pc, routine.frame_bytes)
            machine.memory.reserve_local(int(machine.calls.top.max()))
            _pass(machine, group, callers_frames, arguments, routine.function.parameters)
            machine.listeners.routine_entered(group, routine)
            moves.append((routine.start, group))
        return moves

    return Step(jump=jump)


def _check_stack(machine: Machine, threads: Threads, row: int, pc: int, target: int) -> None:
    """CUDA makes room for all the frames that ptxas can count. Recursion must fit the limit."""
    places = [target, *(place for place, _ in machine.calls.frames(int(threads.ids[row]), pc))]
    routines = [machine.program.routine_at[place] for place in places]
    sizes, limit = dict(machine.job.frame_bytes), machine.job.stack_limit or 0
    used = sum(sizes.get(each.function.name, 0) for each in routines if each.reentrant)
    if used > limit:
        message = f"recursive calls need {used} bytes of stack, but a thread has {limit}"
        fix = "raise cudaLimitStackSize with cudaDeviceSetLimit, or use a loop"
        machine.report.fail("out-of-bounds", message, threads, row, fix=fix)


def _refuse_call(machine: Machine, threads: Threads, address: int) -> NoReturn:
    function = machine.memory.function_at(address)
    if not function or function.is_kernel:
        message = f"call to {address % 2**64:#x}, which is not the address of a function"
        machine.report.fail("out-of-bounds", message, threads)
    name = demangle(function.name) or function.name
    message = (
        f"call to {name} through a pointer from code that was compiled separately. "
        "The emulator follows a function pointer only within its own module"
    )
    fix = (
        "compile both kernels together. Build a program's files with -rdc=true, or name a "
        "module's template kernels in `instantiate`"
    )
    machine.report.fail("unsupported", message, threads, fix=fix)


def _call_runtime(name: str, results: list[Variable], arguments: list[Variable]) -> Execute:
    def execute(machine: Machine, threads: Threads) -> None:
        local = machine.memory.local
        for _, thread in threads.in_groups(1):  # output comes a thread at a time
            values = [
                int.from_bytes(local[_bytes_of(machine, thread, v)], "little") for v in arguments
            ]
            returned = runtime.FUNCTIONS[name](machine, thread, *values)
            for result in results:
                local[_bytes_of(machine, thread, result)] = list(
                    returned.to_bytes(result.size, "little")
                )

    return execute


@instruction("ret", "exit")
def leave(d: Decoder) -> Step:
    d.ignore("uni")
    function = d.program.routine_at[d.pc].function

    def end(machine: Machine, threads: Threads) -> Moves:
        machine.end_threads(threads)
        return []

    @cache
    def results_at(call_site: int) -> list[Variable]:
        caller = Operands(d.program, call_site)
        return _variables(caller, _call_operands(caller)[0])

    def go_back(machine: Machine, threads: Threads) -> Moves:
        moves: list[tuple[int, Threads]] = []
        for call_site, group in _by_value(threads, machine.calls.call_sites(threads)):
            callees_frames = machine.calls.frame.take(group.ids)
            machine.calls.pop(group, call_site)
            _pass(machine, group, callees_frames, function.results, results_at(call_site))
            moves.append((call_site + 1, group))
        return moves

    return Step(jump=end if function.is_kernel or d.name == "exit" else go_back)


@instruction("trap", "brkpt")
def trap(d: Decoder) -> Execute:
    def execute(machine: Machine, threads: Threads) -> None:
        report, stall = machine.report, machine.activity.lull.stall
        lacks_barrier = machine.program.uses_grid_barrier and not machine.job.cooperative
        fix = "launch with cooperative=True: a grid-wide sync traps without it" * lacks_barrier
        sites = (report.site(threads.first),)
        trapped = Finding("trap", "error", f"the kernel ran `{d.name}`", sites, fix)
        # A wait that is bounded by the clock ends in a trap, but the cause is the wait.
        report.stop(*([stall()] if stall else []), trapped)

    return execute


@instruction("nanosleep")
def sleep(d: Decoder) -> Execute:
    d.type()
    return lambda machine, threads: machine.activity.give_way(threads)
