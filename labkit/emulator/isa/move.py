"""Moving between registers, and between kinds of address.

ISA: "Data Movement and Conversion Instructions" (mov, cvta, isspacep, mapa, getctarank) and
"Generic Addressing".
"""

from collections.abc import Callable

import numpy as np

from labkit.emulator.isa.decode import Decoder, Execute, instruction
from labkit.emulator.isa.operands import read_all, write_all
from labkit.emulator.state.device import LOCAL, SHARED, SHARED_BASE, WINDOW_BITS
from labkit.emulator.state.literals import DTYPES
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.ranks import RANK_BITS, RANK_SHIFT
from labkit.emulator.state.threads import Threads
from labkit.ptx.syntax import Register

SPACES = {
    "global": "global",
    "local": "local",
    "const": "const",
    **dict.fromkeys(("shared", "shared::cta"), "shared"),
    "shared::cluster": "cluster",
    **dict.fromkeys(("param", "param::entry", "param::func"), "param"),
}


def space_of(d: Decoder) -> str:
    """The instruction's state space, or "" for generic addresses."""
    return SPACES.get(d.choice(*SPACES), "")


@instruction("mov")
def move(d: Decoder) -> Execute:
    """One register, or `{low, high}` packed into one or unpacked from it."""
    t, targets, sources = d.type(), d.items(0), d.items(1)
    if d.flag("v2", "v4"):
        return _move_vector(d, t)
    bits = 8 * DTYPES[t].itemsize
    if bits // max(len(sources), len(targets)) < 8 and t != "pred":
        raise NotImplementedError("parts of less than a byte")
    source_type = f"b{bits // len(sources)}" if len(sources) > 1 else t
    target_type = f"b{bits // len(targets)}" if len(targets) > 1 else t

    def pack(*parts: np.ndarray) -> np.ndarray:
        joined = np.empty((len(parts[0]), len(parts)), DTYPES[source_type])
        for column, part in enumerate(parts):
            joined[:, column] = part
        return joined.view(DTYPES[t])[:, 0]

    def unpack(whole: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(whole).view(DTYPES[target_type]).reshape(-1, len(targets)).T

    def copy(value: np.ndarray) -> np.ndarray:
        return value

    function: Callable[..., np.ndarray] = copy
    if len(sources) > 1 and len(targets) > 1:
        raise NotImplementedError("a vector on both sides")
    if len(sources) > 1:
        function = pack
    elif len(targets) > 1:
        function = unpack
    execute = d.computes(
        function,
        [(name, target_type) for name in targets],
        [(name, source_type) for name in sources],
        takes_scalars=function is copy,
        peek=True,
    )
    return _passing_tickets_on(d, execute, targets, sources)


def _move_vector(d: Decoder, t: str) -> Execute:
    """A source with no braces is a special register such as `%tid`."""
    sources = d.items(1) if "{" in d.text(1) else [f"{d.text(1)}.{each}" for each in "xyzw"]
    readers, writers = [d.source(x, t) for x in sources], [d.target(x, t) for x in d.items(0)]
    return lambda m, threads: write_all(m, threads, writers, read_all(m, threads, readers))


def _passing_tickets_on(
    d: Decoder, execute: Execute, targets: list[str], sources: list[str]
) -> Execute:
    """Compilers copy an unfinished result, and ptxas removes the copy. That is no read."""

    def followed(names: list[str]) -> list[Register]:
        symbols = map(d.symbol, names)
        return [s for s in symbols if isinstance(s, Register) and s in d.program.late_results]

    origins, copies = followed(sources), followed(targets)
    if not origins:
        return execute

    def execute_and_pass_on(machine: Machine, threads: Threads) -> None:
        owed = machine.registers.owed
        latest = np.max([owed(origin)[threads.index] for origin in origins], axis=0)
        execute(machine, threads)
        for register in copies:
            owed(register)[threads.index] = latest

    return execute_and_pass_on


@instruction("cvta")
def convert_address(d: Decoder) -> Execute:
    """Only shared addresses, and those cut to 32 bits, differ from generic ones here."""
    direction = -1 if d.flag("to") else 1
    space, t = space_of(d), d.type()
    if space in ("param", "local", "const") and direction == 1:
        read, write = d.source(1, t), d.target(0, t)
        return lambda m, threads: write(
            m, threads, m.memory.widened(space, read(m, threads).astype(np.int64))
        )
    shift = direction * SHARED_BASE if space in ("shared", "cluster") else 0
    return d.arithmetic(
        lambda a: (a.astype(np.int64) + shift).astype(a.dtype) if shift else a, t, t
    )


@instruction("isspacep")
def is_in_space(d: Decoder) -> Execute:
    space, read, write = space_of(d), d.source(1, "s64"), d.target(0, "pred")

    def execute(machine: Machine, threads: Threads) -> None:
        addresses = read(machine, threads)
        windows = addresses >> WINDOW_BITS
        if space == "global":  # constant memory and the parameters lie within its window
            inside = ~np.isin(windows, (SHARED, LOCAL))
        elif space in ("shared", "cluster"):
            is_own = addresses & RANK_BITS == machine.memory.ranks.own_bits(threads)
            inside = (windows == SHARED) & (is_own | (space == "cluster"))
        else:
            wanted = [n for n, region in machine.memory.regions.items() if region.space == space]
            inside = np.isin(windows, wanted)
        write(machine, threads, inside)

    return execute


@instruction("mapa")
def map_address(d: Decoder) -> Execute:
    """The same place in the block of another rank. Nothing is checked until it is used."""
    d.ignore("shared::cluster")
    t = d.type()
    return d.elementwise(lambda a, rank: a ^ (a ^ rank << RANK_SHIFT) & RANK_BITS, t, t, "u32")


@instruction("getctarank")
def rank_of_address(d: Decoder) -> Execute:
    d.ignore("shared::cluster")
    return d.elementwise(lambda a: (a & RANK_BITS) >> RANK_SHIFT, "u32", d.type())
