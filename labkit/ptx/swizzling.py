"""How a function's own loads and stores find their way in a swizzled tile.

The TMA and the tensor cores swizzle by the shared address. Code that swizzles by the offset in a
tile agrees with them only if the tile is aligned to the pattern. Code that swizzles by the address,
as CuTe's does, agrees wherever the tile is.
"""

import re
from collections import Counter
from collections.abc import Sequence

from labkit.ptx.flow import derived, names, opcode, written
from labkit.ptx.syntax import Instruction

# The units that follow the address themselves, and the instructions that move no tile.
_NOT_BY_THREADS = re.compile(r"cp\.\S*\.tensor|tcgen05|wgmma|mbarrier|clusterlaunch|\S*\.param")
_VARYING = re.compile(r"%(tid|laneid)")


def is_by_threads(instruction: Instruction) -> bool:
    return not _NOT_BY_THREADS.match(instruction.name)


def may_swizzle_by_offset(instructions: Sequence[Instruction], shared: set[str]) -> bool:
    """`shared` has the names of the shared variables."""
    computing = [each for each in instructions if "[" not in "".join(each.operands)]
    addresses = shared | derived(computing, lambda each: bool(names(*each.operands) & shared))
    mixed = (names(*each.operands[1:]) for each in computing if opcode(each) == "xor")
    if any(len(inputs & addresses) == 2 for inputs in mixed):
        return False
    writes = Counter(name for each in instructions for name in written(each))
    rewritten = {name for name, count in writes.items() if count > 1}

    def varies(each: Instruction) -> bool:
        is_carried = not rewritten.isdisjoint(written(each))
        return is_carried or bool(_VARYING.search(" ".join(each.operands)))

    varying = derived(computing, varies) & addresses
    return any(
        each.name.startswith("cp.async.bulk.shared") or names(operand) & varying
        for each in instructions
        if is_by_threads(each)
        for operand in each.operands
        if operand.startswith("[")
    )
