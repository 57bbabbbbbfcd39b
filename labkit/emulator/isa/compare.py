"""Comparison and selection.

ISA: "Comparison and Selection Instructions" and "Half Precision Comparison Instructions".
"""

import operator
from collections.abc import Callable

import numpy as np

from labkit.emulator.isa.bits import LOGIC
from labkit.emulator.isa.decode import Decoder, Execute, instruction
from labkit.emulator.isa.floating import FLOATS, format_of, unpack
from labkit.emulator.state.literals import DTYPES
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.threads import Threads
from labkit.hardware.numbers import F32

# Any comparison with NaN is false, except the "unordered" ones that end in u.
_COMPARISONS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "eq": operator.eq,
    "ne": lambda a, b: (a < b) | (a > b),
    **dict.fromkeys(("lt", "lo"), operator.lt),
    **dict.fromkeys(("le", "ls"), operator.le),
    **dict.fromkeys(("gt", "hi"), operator.gt),
    **dict.fromkeys(("ge", "hs"), operator.ge),
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": operator.ne,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: ~(np.isnan(a) | np.isnan(b)),
    "nan": lambda a, b: np.isnan(a) | np.isnan(b),
}


def _comparison(d: Decoder, t: str) -> Callable[[Machine, Threads], tuple[np.ndarray, np.ndarray]]:
    """The results p and q: a comparison and its opposite, or those of a pair's two halves."""
    compare, flush = _COMPARISONS[d.one_of(*_COMPARISONS)], d.flag("ftz")
    read_a, read_b = d.source(1, t), d.source(2, t)
    combine = LOGIC.get(d.choice(*LOGIC))
    read_c = d.source(3, "pred") if combine else None

    def evaluate(machine: Machine, threads: Threads) -> tuple[np.ndarray, np.ndarray]:
        a, b = read_a(machine, threads), read_b(machine, threads)
        if t in FLOATS:
            a, b = unpack(a, format_of(t), flush), unpack(b, format_of(t), flush)
        holds = compare(a, b)
        p, q = (holds[0::2], holds[1::2]) if t.endswith("x2") else (holds, ~holds)
        if combine and read_c:
            return combine(p, read_c(machine, threads)), combine(q, read_c(machine, threads))
        return p, q

    return evaluate


@instruction("setp")
def set_predicate(d: Decoder) -> Execute:
    t = d.type()
    is_plain = t not in FLOATS or (t in ("f32", "f64") and "ftz" not in d.modifiers)
    if is_plain and len(d.operands) == 3 and len(d.items(0)) == 1:
        name = d.one_of(*_COMPARISONS)
        name = "neu" if name == "ne" and t not in FLOATS else name  # which is the quicker one
        return d.arithmetic(_COMPARISONS[name], "pred", t, t)
    evaluate = _comparison(d, t)
    writers = [d.target(name, "pred") for name in d.items(0)]

    def execute(machine: Machine, threads: Threads) -> None:
        for write, result in zip(writers, evaluate(machine, threads), strict=False):
            write(machine, threads, result)

    return execute


@instruction("set")
def set_value(d: Decoder) -> Execute:
    """True is 1.0 in a float type, and all ones in an integer type."""
    result, t = d.type(), d.type()
    evaluate, write = _comparison(d, t), d.target(0, result)
    if result in FLOATS:
        true = np.array(1, format_of(result).dtype)
    else:
        true = np.array(-1).astype(np.uint16 if t.endswith("x2") else DTYPES[result])

    def execute(machine: Machine, threads: Threads) -> None:
        p, q = evaluate(machine, threads)
        holds = np.stack([p, q], axis=1).ravel() if t.endswith("x2") else p
        write(machine, threads, np.where(holds, true, np.zeros_like(true)).view(DTYPES[result]))

    return execute


@instruction("selp")
def select(d: Decoder) -> Execute:
    t = d.type()

    def compute(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
        return np.where(c, a, b) if c.ndim else a if c else b

    return d.arithmetic(compute, t, t, t, "pred")


@instruction("slct")
def select_by_sign(d: Decoder) -> Execute:
    t, sign_type, flush = d.type(), d.type(), d.flag("ftz")

    def compute(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
        return np.where((F32.flush(c) if flush else c) >= 0, a, b)

    return d.elementwise(compute, t, t, t, sign_type)
