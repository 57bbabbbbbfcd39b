"""Kernels whose work the optimiser has thrown away.

C++ lets a compiler assume that every loop ends, that no pointer in use is null, and that every
value was set. Code that breaks the assumption may vanish. To tell that from a kernel which really
does nothing, a suspect is compiled again with no optimisation, and the cause is looked for there.
"""

import re
from collections.abc import Callable, Iterator

from labkit.compiler.declarations import after_bracket, bare_code
from labkit.compiler.diagnostics import Diagnostic, diagnostics
from labkit.job import Binary
from labkit.ptx import flow
from labkit.ptx.syntax import Function, Instruction, PtxModule, Register, Variable

ENDLESS = "this loop can never end, since nothing in it changes its condition"
NULL = "this pointer is null, or was never set"
UNDEFINED = (
    "this store changes nothing, or depends on something undefined: a loop that never ends, a "
    "null pointer, a division by zero, or a value that was never set"
)
UNEXPLAINED = "", 0, "it never ends, or all that it does is undefined"
_UNDEFINED_VALUE = (39, 549, 940)  # warnings: division by zero, used before it is set, no return
# The first still drops code under a constant `false`, but an access through null as well.
BARELY_OPTIMISED, _UNOPTIMISED = "--Ofast-compile=max", "-G"
_WRITES = ("st", "atom", "red")


def does_nothing(kernel: Function) -> bool:
    return all(flow.only_computes(each) or each.name == "trap" for each in kernel.instructions)


def can_return(kernel: Function) -> bool:
    return any(flow.opcode(each) in ("ret", "exit") for each in kernel.instructions)


def note_removed_code(binary: Binary, text: str, compiled_with: Callable[[str], PtxModule]) -> None:
    """Fill `binary.removed`, and add to its warnings. `text` is the main file's device code."""
    idle = [
        kernel
        for kernel in binary.syntax.kernels.values()
        if does_nothing(kernel) and not _is_written_empty(binary, kernel)
    ]
    if not (idle or _has_suspect_loop(text)):
        return
    warned = [each for each in diagnostics(binary.log) if each.number in _UNDEFINED_VALUE]
    said = {}
    for name, kernel in binary.syntax.kernels.items():
        functions = _reachable(compiled_with(BARELY_OPTIMISED), kernel)
        if kernel in idle:
            cause = next(_causes(kernel, compiled_with, warned), None)
        else:  # a loop with no condition at all is meant to be endless
            loops = (loop for each in functions for loop in flow.endless_loops(each))
            cause = next(((loop[0], ENDLESS) for loop in loops if loop[0].guard), None)
        if cause:
            file, line = binary.locate(cause[0])[0]
            binary.removed[name] = file, line, cause[1]
            said[file, line] = explanation(kernel, cause[1])
        elif kernel in idle and not can_return(kernel):
            binary.removed[name] = UNEXPLAINED
    binary.warnings[:0] = [
        f"{file}({line}): warning: {message}\n  {binary.source_line(file, line)}".rstrip()
        for (file, line), message in said.items()
    ]


def explanation(kernel: Function, cause: str) -> str:
    if does_nothing(kernel):
        return f"the compiler removed the kernel's body, because {cause}"
    return f"{cause}. The compiler may have removed it, with all that it computes"


def _is_written_empty(binary: Binary, kernel: Function) -> bool:
    if not can_return(kernel):
        return False
    last_line = binary.source_line(*binary.locate(kernel.instructions[-1])[0])
    return bool(re.fullmatch(r"[^{]*__global__[^{]*\{\s*\}", last_line))


def _has_suspect_loop(text: str) -> bool:
    """Whether some loop assigns to no name in its condition. It only decides whether to look."""
    code = bare_code(text)
    for loop in re.finditer(r"\b(for|while)\s*\(", code):
        end = after_bracket(code, loop.end() - 1)
        clauses = code[loop.end() : end - 1].split(";")
        condition, step = clauses[1:] if len(clauses) == 3 else (clauses[0], "")
        if loop[1] == "for" and len(clauses) != 3:
            continue
        if body := re.compile(r"[^;{]*[;{]").match(code, end):
            step += code[
                end : after_bracket(code, body.end() - 1) if "{" in body[0] else body.end()
            ]
        changed = re.findall(r"(\w+)\s*(?:\+\+|--|(?:[-+*/%&|^]|<<|>>)?=(?!=))", condition + step)
        changed += re.findall(r"(?:\+\+|--)\s*(\w+)", condition + step)
        tested = flow.names(condition) - {"true", "false"}
        if tested and tested.isdisjoint(changed) and not re.search(r"\w\s*\(", condition):
            return True
    return False


def _reachable(module: PtxModule, kernel: Function) -> list[Function]:
    functions = [module.functions.get(kernel.name, kernel)]
    for function in functions:
        functions += dict.fromkeys(f for _, f in _calls(module, function) if f not in functions)
    return functions


def _causes(
    kernel: Function, compiled_with: Callable[[str], PtxModule], warned: list[Diagnostic]
) -> Iterator[tuple[Instruction, str]]:
    """Instructions from before the optimiser that explain a kernel's loss, the surest first."""
    module = compiled_with(BARELY_OPTIMISED)
    functions = _reachable(module, kernel)
    yield from ((loop[0], ENDLESS) for each in functions for loop in flow.endless_loops(each))
    has_conditions = any(each.guard for function in functions for each in function.instructions)
    has_loops = any(next(flow.loops(each), None) for each in functions)
    arguments = {each.name for each in kernel.parameters}
    # Where no branch is left, any access through null that is gone was in dead code.
    may_hide_null = has_conditions or not all(map(can_return, functions))
    suspects = _reachable(compiled_with(_UNOPTIMISED), kernel) if may_hide_null else functions
    yield from ((access, NULL) for each in suspects for access in _null_accesses(each))
    if warned:
        whole = compiled_with(_UNOPTIMISED)
        as_written = _reachable(whole, kernel)
        if any(_lies_in(warning, each) for warning in warned for each in as_written):
            yield from ((s, UNDEFINED) for s in _stores_through(whole, as_written[0], arguments))
    # A store under a condition may rightly be gone: the condition can be false for every thread.
    if has_loops or not has_conditions:
        yield from ((each, UNDEFINED) for each in _stores_through(module, functions[0], arguments))


def _lies_in(warning: Diagnostic, function: Function) -> bool:
    places = (place for each in function.instructions for place in each.locations)
    lines = [line for file, line in places if file == warning.file]
    return bool(lines) and min(lines) <= warning.line <= max(lines)


def _calls(module: PtxModule, function: Function) -> Iterator[tuple[Instruction, Function]]:
    for each in function.instructions:
        if flow.opcode(each) == "call":
            yield from ((each, module.functions[o]) for o in each.operands if o in module.functions)


def _address(instruction: Instruction) -> set[str]:
    """The names in a generic or global address, or none for any other instruction."""
    if flow.opcode(instruction) not in ("ld", *_WRITES):
        return set()
    if re.search(r"\.(param|shared|local|const)", instruction.name):
        return set()
    return flow.names(*(each for each in instruction.operands if each.startswith("[")))


def _null_accesses(function: Function) -> Iterator[Instruction]:
    """Accesses whose address comes from no argument, variable or loaded pointer."""

    def names_a_variable(each: Instruction) -> bool:
        symbols = map(each.scope.find, flow.names(*each.operands))
        return flow.opcode(each) != "ld" and any(isinstance(s, Variable) for s in symbols)

    def gives_a_pointer(each: Instruction) -> bool:
        loads = flow.opcode(each) in ("ld", "atom") and each.name.endswith("64")
        return loads or names_a_variable(each)

    pointers = flow.derived(function.instructions, gives_a_pointer)
    for each in function.instructions:
        address = _address(each)
        in_registers = all(isinstance(each.scope.find(name), Register) for name in address)
        if address and in_registers and not address & pointers:
            yield each


def _stores_through(
    module: PtxModule, function: Function, arguments: set[str], callers: tuple[Function, ...] = ()
) -> Iterator[Instruction]:
    """Stores through these pointer arguments, in this function or any that it passes them to."""

    def loads_an_argument(each: Instruction) -> bool:
        is_load = each.name.startswith("ld.param") and each.name.endswith("64")
        return is_load and bool(flow.names(*each.operands) & arguments)

    pointers = flow.derived(function.instructions, loads_an_argument)
    callees, passed = dict(_calls(module, function)), set()
    for each in function.instructions:
        if flow.opcode(each) in _WRITES and _address(each) & pointers:
            yield each
        elif each.name.startswith("st.param") and flow.names(each.operands[1]) & pointers:
            passed |= flow.names(each.operands[0])
        elif callee := callees.get(each):
            given = zip(callee.parameters, each.operands[-1].strip("()").split(","), strict=False)
            theirs, passed = {inner.name for inner, outer in given if outer in passed}, set()
            if theirs and callee not in callers:
                for _ in _stores_through(module, callee, theirs, (*callers, callee)):
                    yield each
