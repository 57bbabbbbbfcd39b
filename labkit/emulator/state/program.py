"""What stays the same from one launch of a kernel to the next: its code and its layout."""

import re
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from labkit.emulator.state.device import Statics
from labkit.emulator.state.registers import RegisterLayout, RegisterView
from labkit.hardware.targets import align_up
from labkit.ptx import thread_bits
from labkit.ptx.dataflow import Dataflow, Dependents, Flow
from labkit.ptx.flow import names, opcode, rounded_apart
from labkit.ptx.fusion import Fusion, Scaling, fusions
from labkit.ptx.loop_exits import deciding_instructions
from labkit.ptx.origins import Root, origins
from labkit.ptx.parameter_uses import bits_loaded, is_relocatable
from labkit.ptx.swizzling import may_swizzle_by_offset
from labkit.ptx.syntax import Function, Instruction, PtxModule, Register, Scope, Variable
from labkit.support.mangling import demangle

SHARED_START = 0x400  # the first KiB of a block's shared memory is reserved
ALLOCATORS = ("malloc", "__cuda_syscall_aligned_malloc")
_NAME = re.compile(r"[A-Za-z_$%][\w$]*")
_COUNTS_TIME = re.compile(r"%(clock|globaltimer|gridid)")
_FEW_REGISTERS = 256
_SYNCHRONISES = re.compile(r"atom|red\.|membar|fence\.(sc|acq)|(ld|st).*\.(volatile|acq|rel)")


def lay_out(variables: Iterable[Variable], start: int = 0) -> tuple[dict[Variable, int], int]:
    """An offset for each variable, in order, and where the last one ends."""
    offsets = {}
    for variable in variables:
        offsets[variable] = align_up(start, variable.align)
        start = offsets[variable] + variable.size
    return offsets, start


@dataclass(frozen=True)
class Routine:
    """A function's place in the program."""

    function: Function
    start: int
    frame_bytes: int
    arrays_start: int  # in the frame, after the parameters
    reentrant: bool  # a call that it makes can lead back into it
    dataflow: Dataflow


class Program:
    """A kernel and the functions that it can call, as one list of instructions."""

    def __init__(self, module: PtxModule, kernel: Function, statics: Statics, fuses: bool) -> None:
        self.kernel, self.statics, self._fuses = kernel, statics, fuses
        self.instructions: list[Instruction] = []
        self.routine_at: list[Routine] = []
        self.routines: dict[Function, Routine] = {}
        self.frame_offsets: dict[Variable, int] = {}
        self._bits_between_copies: dict[int, int] = {}  # by a load's position
        self._has_any: dict[tuple[str, ...], bool] = {}
        self._is_relocatable: dict[tuple[int, ...], bool] = {}
        self._views: dict[tuple[Register, np.dtype], RegisterView] = {}
        uses = _Uses(module)
        reachable = uses.reachable(kernel)
        callees = [f for f in module.functions.values() if f in reachable and not f.is_kernel]
        # The scheduler runs the lowest position first. With callees ahead of the kernel, the
        # threads that skipped a call wait for those that made it.
        for function in [*callees, kernel]:
            if function.instructions or function is kernel:
                self._append(function, uses.can_reenter(function))

        declared = [v for v in module.variables if v in reachable]
        declared += [v for function in self.routines for v in function.variables]
        shared = [variable for variable in declared if variable.space == "shared"]
        offsets, end = lay_out((v for v in shared if v.size), SHARED_START)
        dynamic = [variable for variable in shared if not variable.size]
        self.dynamic_start = align_up(end, max((v.align for v in dynamic), default=1))
        self.shared_offsets = offsets | dict.fromkeys(dynamic, self.dynamic_start)
        self.parameter_offsets, self.parameter_bytes = lay_out(kernel.parameters)

        self._names = {each.name for each in self.instructions}
        self.opcodes = opcodes = {name.partition(".")[0] for name in self._names}
        self.has_named_arrivals = any(
            re.match(r"bar(rier)?(\.cta)?\.arrive", n) for n in self._names
        )
        self.uses_tmem = "tcgen05" in opcodes
        self.maps_addresses, self.steals_work = "mapa" in opcodes, "clusterlaunchcontrol" in opcodes
        # Cooperative groups keep the barriers of large tiles in the reserved first KiB.
        operands = " ".join(text for each in self.instructions for text in each.operands)
        self.uses_reserved = "%reserved_smem" in operands
        self.uses_grid_barrier = "%envreg" in operands
        self.has_local_arrays = "alloca" in opcodes or any(
            each.arrays_start < each.frame_bytes for each in self.routines.values()
        )
        self.allocates = any(isinstance(f, Function) and f.name in ALLOCATORS for f in reachable)
        frees = any(isinstance(f, Function) and f.name == "free" for f in reachable)
        self.changes_heap = self.allocates or frees
        # Code from -G moves a running wgmma's registers through memory, though the source does not.
        self.follows_wgmma_registers = not module.has_debug_info
        self.late_results = _late_results(self.instructions, self.follows_wgmma_registers)

    @cached_property
    def names_read(self) -> set[str]:
        return names(*(text for each in self.instructions for text in each.operands[1:]))

    @cached_property
    def fusions(self) -> dict[int, Fusion | Scaling]:
        """By the position of each sum or scaling that ptxas fuses with a product."""
        return {
            routine.start + position: replace(fusion, product=routine.start + fusion.product)
            for routine in (self.routines.values() if self._fuses else ())
            for position, fusion in fusions(routine.dataflow).items()
        }

    @cached_property
    def factors(self) -> dict[int, list[Register]]:
        """By a fused product's position: two extra registers that keep its factors."""
        products = {each.product: self.flow_at(each.product) for each in self.fusions.values()}
        return {
            position: [Register("a factor", flow.writes[0].type) for _ in range(2)]
            for position, flow in products.items()
        }

    @cached_property
    def register_layout(self) -> RegisterLayout:
        flows = (flow for each in self.routines.values() for flow in each.dataflow.flows)
        named = [register for flow in flows for register in flow.registers]
        return RegisterLayout(named + [each for pair in self.factors.values() for each in pair])

    @cached_property
    def names_used(self) -> set[str]:
        return names(*(text for each in self.instructions for text in each.operands))

    @cached_property
    def stores_rounded_apart(self) -> set[int]:
        return rounded_apart(self.instructions)

    @cached_property
    def has_swizzling_units(self) -> bool:
        return any(re.match(r"wgmma|tcgen05|cp.*tensor", each.name) for each in self.instructions)

    @cached_property
    def may_swizzle_by_offset(self) -> bool:
        """Whether a tile's place in the swizzle's pattern can matter to the threads' own code."""
        shared = {variable.name for variable in self.shared_offsets}
        return any(may_swizzle_by_offset(each.instructions, shared) for each in self.routines)

    @cached_property
    def may_make_undefined_values(self) -> bool:
        divisions = (each for each in self.instructions if re.match(r"(div|rem)\.[su]", each.name))
        may_be_zero = (names(each.operands[-1]) or each.operands[-1] == "0" for each in divisions)
        has_masked_load = any(each.lacks_other for each in self.instructions)
        return any(may_be_zero) or has_masked_load

    @cached_property
    def may_read_unset_registers(self) -> bool:
        return any(each.dataflow.read_before_set for each in self.routines.values())

    @cached_property
    def may_use_flags(self) -> bool:
        """Whether it has the atomics, fences or volatile accesses that pass data between blocks."""
        return any(map(_SYNCHRONISES.match, self._names))

    @cached_property
    def instructions_that_end_loops(self) -> frozenset[Instruction]:
        deciding = map(deciding_instructions, self.routines)
        return frozenset(each for instructions in deciding for each in instructions)

    @cached_property
    def has_hidden_state(self) -> bool:
        """Whether it may read or change something other than memory that outlives a launch."""
        reads_time = any(map(_COUNTS_TIME.match, self.names_used))
        return reads_time or self.changes_heap or "tensormap" in self.opcodes

    @cached_property
    def is_simple(self) -> bool:
        """Whether it has few registers, and only ordinary accesses to global memory beside them."""
        kernel = self.routines[self.kernel]
        has_own_memory = self.shared_offsets or kernel.frame_bytes or self.uses_tmem
        return not (
            has_own_memory
            or self.has_any("call", "alloca", "griddepcontrol", "clusterlaunchcontrol")
            or self.may_use_flags
            or any(re.match(r"st\..*\b(cg|wt)\b", name) for name in self._names)  # relaxed too
            or self.has_hidden_state
            or self.may_read_unset_registers
            or "%smid" in self.names_used
            or len(self.register_layout.rows) > _FEW_REGISTERS
        )

    @cached_property
    def parameter_masks(self) -> list[int]:
        """For each parameter, the bits that can matter."""
        code = self.routines[self.kernel].dataflow
        return [bits_loaded(code, each) if each.size > 8 else -1 for each in self.kernel.parameters]

    def is_relocatable(self, pointers: tuple[int, ...]) -> bool:
        """Whether the arrays that the parameters with these numbers point to could lie anywhere."""
        if pointers not in self._is_relocatable:
            parameters = [self.kernel.parameters[number] for number in pointers]
            self._is_relocatable[pointers] = len(self.routines) == 1 and is_relocatable(
                self.routines[self.kernel].dataflow, parameters
            )
        return self._is_relocatable[pointers]

    def has_any(self, *beginnings: str) -> bool:
        """Whether an instruction's name starts with one of these."""
        if beginnings not in self._has_any:
            self._has_any[beginnings] = any(name.startswith(beginnings) for name in self._names)
        return self._has_any[beginnings]

    def may_linger(self, pc: int) -> bool:
        """Whether it is a load whose value no tensor instruction takes, and so waits for."""
        routine = self.routine_at[pc]
        return routine.dataflow.may_linger(pc - routine.start)

    def dependents(self, pc: int) -> Dependents:
        routine = self.routine_at[pc]
        found = routine.dataflow.dependents(pc - routine.start)
        return Dependents(*({routine.start + position for position in each} for each in found))

    def thread_bits_of_access(self, pc: int) -> int:
        """The bits of a thread's index that decide whether it makes this access, and where."""
        routine = self.routine_at[pc]
        return thread_bits.of_access(routine.dataflow, pc - routine.start)

    def bits_between_copies(self, load: int) -> int:
        if load not in self._bits_between_copies:
            routine = self.routine_at[load]
            bits = thread_bits.between_copies(routine.dataflow, load - routine.start)
            self._bits_between_copies[load] = bits
        return self._bits_between_copies[load]

    def address_of(self, pc: int, verb: str) -> str:
        """The name that an access's address starts from. A copy's source is its second."""
        addresses = [each for each in self.instructions[pc].operands if each.startswith("[")]
        text = addresses[verb == "load" and len(addresses) > 1] if addresses else ""
        return match[0] if "," not in text and (match := _NAME.search(text)) else ""

    def constant(self, pc: int, operand: str) -> str:
        return self.routine_at[pc].dataflow.constant(self.instructions[pc], operand)

    def origin_of(self, pc: int, verb: str, roots: frozenset[Root]) -> Root | None:
        """Which of the roots an access's address is computed from, if the code shows that."""
        start = self.instructions[pc].scope.find(self.address_of(pc, verb))
        root: Hashable = start, 0
        if isinstance(start, Register):
            root = origins(self.routine_at[pc].dataflow, roots).get(start)
        return next((each for each in roots if each == root), None)

    def starts_basic_block(self, pc: int) -> bool:
        routine = self.routine_at[pc]
        return pc - routine.start in routine.dataflow.block_starts

    def flow_at(self, pc: int) -> Flow:
        routine = self.routine_at[pc]
        return routine.dataflow.flows[pc - routine.start]

    def view_of(self, register: Register, dtype: np.dtype) -> RegisterView:
        if not (view := self._views.get((register, dtype))):
            view = self._views[register, dtype] = RegisterView(register, dtype)
        return view

    def shared_span(self, variable: Variable, dynamic_bytes: int) -> range:
        start = self.shared_offsets[variable]
        return range(start, start + (variable.size or dynamic_bytes))

    def shared_arrays(self, dynamic_bytes: int) -> dict[str, range]:
        """The shared addresses of each variable, by its name in the source."""
        arrays: dict[str, range] = {}
        for variable, start in self.shared_offsets.items():
            span = self.shared_span(variable, dynamic_bytes)
            name = demangle(variable.name).rpartition("::")[2] or variable.name
            if span not in arrays.values():  # all the dynamic ones are the same memory
                arrays[f"{name} at {start:#x}" if name in arrays else name] = span
        return arrays

    def _append(self, function: Function, reentrant: bool) -> None:
        passed = [] if function.is_kernel else function.parameters + function.results
        # Arrays last, so that running past one leaves the frame and is noticed.
        own = [v for space in ("param", "local") for v in function.variables if v.space == space]
        offsets, end = lay_out(passed + own)
        self.frame_offsets |= offsets
        arrays = min((offsets[each] for each in own if each.space == "local"), default=end)
        # The compiler leaves no instruction at all in a kernel whose behaviour is undefined.
        last = function.instructions[-1] if function.instructions else None
        place = (last.scope, last.ptx_line, last.locations) if last else (Scope(), 1, ())
        implied_return = Instruction("ret", [], "", *place)
        code = [*function.instructions, implied_return]
        routine = Routine(function, len(self.instructions), end, arrays, reentrant, Dataflow(code))
        self.routines[function] = routine
        self.instructions += code
        self.routine_at += [routine] * len(code)


class _Uses:
    """Which of a module's functions and variables can lead to which others."""

    def __init__(self, module: PtxModule) -> None:
        self._module = module
        self._direct: dict[object, set[object]] = {}

    def reachable(self, start: Function) -> set[object]:
        found: set[object] = set()
        pending: list[object] = [start]
        while pending:
            fresh = self._used_by(pending.pop()) - found
            found |= fresh
            pending += fresh
        return found

    def can_reenter(self, function: Function) -> bool:
        return not function.is_kernel and function in self.reachable(function)

    def _used_by(self, symbol: object) -> set[object]:
        if symbol not in self._direct:
            self._direct[symbol] = set()
            if isinstance(symbol, Variable):
                self._direct[symbol] = self._named_in(symbol.initial)
            elif isinstance(symbol, Function):
                self._direct[symbol] = self._used_by_code(symbol.instructions)
        return self._direct[symbol]

    def _used_by_code(self, instructions: list[Instruction]) -> set[object]:
        named = self._named_in(text for each in instructions for text in each.operands)
        calls = (each for each in instructions if opcode(each) == "call")
        # The pointer may have been made by any kernel of the module, in an earlier launch.
        return named | self._address_taken if any(map(_is_indirect, calls)) else named

    @cached_property
    def _address_taken(self) -> set[object]:
        """The functions that a pointer can lead to, as one in a table of virtual functions does."""
        texts = [text for variable in self._module.variables for text in variable.initial]
        for function in self._module.functions.values():
            texts += [text for variable in function.variables for text in variable.initial]
            others = (each for each in function.instructions if opcode(each) != "call")
            texts += [text for each in others for text in each.operands]
        named = self._named_in(texts)
        return {each for each in named if isinstance(each, Function) and not each.is_kernel}

    def _named_in(self, texts: Iterable[str]) -> set[object]:
        symbols = self._module.scope.symbols
        return {symbols[name] for name in set(_NAME.findall(" ".join(texts))) & symbols.keys()}


def _is_indirect(call: Instruction) -> bool:
    callee = next(text for text in call.operands if not text.startswith("("))
    return not isinstance(call.scope.find(callee), Function)


def _late_results(instructions: list[Instruction], follows_wgmma: bool) -> set[Register]:
    """The registers that an unfinished wgmma or tcgen05.ld can be using, and their copies.

    Of a load's registers, the first stands for all, since to follow one costs time.
    """

    def registers(instruction: Instruction, operand: int) -> set[Register]:
        symbols = map(instruction.scope.find, _NAME.findall(instruction.operands[operand]))
        return {symbol for symbol in symbols if isinstance(symbol, Register)}

    found: set[Register] = set()
    for instruction in instructions:
        if follows_wgmma and instruction.name.startswith("wgmma.mma_async"):
            found |= registers(instruction, 0)
            if instruction.operands[1].startswith("{"):
                found |= registers(instruction, 1)
        elif instruction.name.startswith("tcgen05.ld"):
            first = instruction.scope.find(_NAME.findall(instruction.operands[0])[0])
            found |= {first} if isinstance(first, Register) else set()
            if ".red." in instruction.name:
                found |= registers(instruction, 1)
    if not found:
        return found
    moves = [(registers(i, 0), registers(i, 1)) for i in instructions if i.name.startswith("mov.")]
    while copies := {r for targets, sources in moves if sources & found for r in targets} - found:
        found |= copies
    return found
