"""Moving between registers, and between kinds of address."""

import numpy as np

from labkit.emulator import memory
from labkit.emulator.decode import Decoder, Execute, instruction
from labkit.emulator.literals import DTYPES
from labkit.emulator.threads import Threads
from labkit.ptx.syntax import Register

SPACES = {
    "global": "global",
    "local": "local",
    "const": "const",
    **dict.fromkeys(("shared", "shared::cta", "shared::cluster"), "shared"),
    **dict.fromkeys(("param", "param::entry", "param::func"), "param"),
}


def space_of(d: Decoder) -> str:
    """The instruction's state space, or "" for generic addresses."""
    return SPACES.get(d.choice(*SPACES), "")


@instruction("mov")
def move(d: Decoder) -> Execute:
    """One register, or `{low, high}` packed into one or unpacked from it."""
    t, targets, sources = d.type(), d.items(0), d.items(1)
    bits = 8 * DTYPES[t].itemsize
    source_type = f"b{bits // len(sources)}" if len(sources) > 1 else t
    target_type = f"b{bits // len(targets)}" if len(targets) > 1 else t
    readers = [d.source(name, source_type, peek=True) for name in sources]
    writers = [d.target(name, target_type) for name in targets]

    def copy(threads: Threads) -> None:
        writers[0](threads, readers[0](threads))

    def repack(threads: Threads) -> None:
        joined = np.stack([read(threads) for read in readers], axis=1)
        pieces = joined.view(DTYPES[target_type])
        for write, values in zip(writers, pieces.T, strict=True):
            write(threads, values)

    return _passing_tickets_on(d, copy if source_type == target_type else repack, targets, sources)


def _passing_tickets_on(
    d: Decoder, execute: Execute, targets: list[str], sources: list[str]
) -> Execute:
    """Compilers copy a wgmma's unfinished result, and ptxas removes the copy. That is no read."""

    def accumulators(names: list[str]) -> list[Register]:
        symbols = map(d.symbol, names)
        return [s for s in symbols if isinstance(s, Register) and s in d.program.accumulators]

    origins, copies = accumulators(sources), accumulators(targets)
    if not origins:
        return execute

    def execute_and_pass_on(threads: Threads) -> None:
        tickets = threads.machine.accumulators.tickets
        latest = np.max([tickets[origin][threads.index] for origin in origins], axis=0)
        execute(threads)
        for register in copies:
            tickets[register][threads.index] = latest

    return execute_and_pass_on


@instruction("cvta")
def convert_address(d: Decoder) -> Execute:
    """Only shared addresses differ from generic ones here."""
    direction = -1 if d.flag("to") else 1
    space, t = space_of(d), d.type()
    if space == "param" and direction == 1:
        return d.elementwise(lambda a: memory.in_parameters(a.astype(np.int64)), t, t)
    shift = direction * memory.base(memory.SHARED) if space == "shared" else 0
    return d.elementwise(lambda a: a.astype(np.int64) + shift if shift else a, t, t)


@instruction("isspacep")
def is_in_space(d: Decoder) -> Execute:
    space, read, write = space_of(d), d.source(1, "s64"), d.target(0, "pred")

    def execute(threads: Threads) -> None:
        regions = threads.machine.memory.regions.items()
        windows = read(threads) >> memory.WINDOW_BITS
        # Constant memory and the parameters lie within the global window.
        if space == "global":
            write(threads, ~np.isin(windows, (memory.SHARED, memory.LOCAL)))
        else:
            write(threads, np.isin(windows, [n for n, region in regions if region.space == space]))

    return execute
