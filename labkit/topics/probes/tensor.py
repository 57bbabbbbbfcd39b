"""The tensor cores: mma.sync, wgmma and tcgen05, with Tensor Memory's loads and stores."""

import itertools
from dataclasses import dataclass

import numpy as np

from labkit.hardware.descriptors import InstructionDescriptor
from labkit.hardware.targets import WARP, WARPGROUP
from labkit.hardware.tensor_core import ELEMENTS, depth_of
from labkit.topics.probes.instructions import instruction
from labkit.topics.probes.sass import Sass
from labkit.topics.probes.stopwatch import Figures, Refused, Stopwatch, check

BATCH = 32  # MMAs between two waits, for a rate
_MOVES = 4  # the same for TMEM's loads and stores, which each need registers of their own
_ROW_BYTES, _ROUNDS = 128, 128


@dataclass(frozen=True)
class Operand:
    name: str
    kind: str  # tcgen05's
    result: str = "f32"
    flags: str = ", 1, 1"  # that wgmma takes for it: the signs


OPERANDS = {
    each.name: each
    for each in (
        Operand("bf16", "f16"),
        Operand("tf32", "tf32"),
        Operand("e4m3", "f8f6f4"),
        Operand("s8", "i8", "s32", ""),
    )
}
WIDTHS = {"bf16": (8, 16, 32, 64, 128, 256), "tf32": (256,), "e4m3": (256,), "s8": (256,)}
# Each type's depths, for a tile of 16 by 8.
MMA_DEPTHS = {"f16": (8, 16), "bf16": (16,), "tf32": (8,), "s8": (32,)}


def mma_sync(watch: Stopwatch, name: str) -> Figures:
    result, size = "s32" if name == "s8" else "f32", ELEMENTS[name].itemsize
    for depth in MMA_DEPTHS[name]:
        counts = {"d": 4, "a": 16 * depth * size // 128, "b": 8 * depth * size // 128}
        d, a, b = ("{" + ", ".join(f"{r}{i}" for i in range(n)) + "}" for r, n in counts.items())
        opcode = f"mma.sync.aligned.m16n8k{depth}.row.col.{result}.{name}.{name}.{result}"
        cost = instruction(f"{opcode} {d}, {a}, {b}, {d}", watch)
        yield "mma.sync latency", name, depth, cost.latency
        yield "mma.sync rate", name, depth, cost.throughput / WARP * 2 * 16 * 8 * depth


def _rows(operand: Operand, m: int, n: int, batch: int) -> tuple[np.ndarray, np.ndarray]:
    """The word that each row of A and then of B repeats, and the bits of a round's result."""
    a, b = 1 + np.arange(m) % 3, 1 + np.arange(n) % 5
    elements = np.concatenate([a, b]).astype(ELEMENTS[operand.name])
    product = np.outer(a, b) * depth_of(operand.name) * batch
    bits = product.astype(np.int32 if operand.result == "s32" else np.float32).view(np.uint32)
    return np.repeat(elements, 4 // elements.itemsize).view(np.uint32), bits


def _wgmma_macros(operand: Operand, n: int, a_in_registers: bool) -> dict[str, object]:
    def listed(first: int, count: int) -> str:
        return "{" + ", ".join(f"%{first + i}" for i in range(count)) + "}"

    # In wgmma.cu, the accumulators come first. Then A's descriptor, its registers, B and scale-d.
    at, name = n // 2, operand.name
    a = listed(at + 1, 4) if a_in_registers else f"%{at}"
    majors = (", 0" if a_in_registers else ", 0, 0") if ELEMENTS[name].itemsize == 2 else ""
    text = (
        f"{{ .reg .pred p; setp.ne.u32 p, %{at + 6}, 0; "
        f"wgmma.mma_async.sync.aligned.m64n{n}k{depth_of(name)}.{operand.result}.{name}.{name} "
        f"{listed(0, at)}, {a}, %{at + 5}, p{operand.flags}{majors}; }}"
    )
    accumulators = ", ".join(f'"+r"(d[{i}])' for i in range(at))
    return {"N": n, "WGMMA": f'"{text}"', "ACCUMULATORS(d)": accumulators}


def wgmma(watch: Stopwatch, name: str) -> Figures:
    watch.require(watch.arch == "sm_90a", "wgmma")
    for source, n in itertools.product(("shared", "registers"), WIDTHS[name]):
        operand, series = OPERANDS[name], f"{name}, A in {source}"
        macros = _wgmma_macros(operand, n, source == "registers")
        module = watch.compile("wgmma.cu", macros, ["multiply<1>", f"multiply<{BATCH}>"])
        waits = Sass.of(module[f"multiply<{BATCH}>"].sass).timed().work()["WARPGROUP.DEPBAR.LE"]
        if waits != 1:
            raise Refused(f"the compiler made each wgmma wait for the last, with {series}")
        cycles = {}
        for batch, groups in (1, 1), (BATCH, 2):  # one group's MMAs fill the other's wait
            words, expected = _rows(operand, 64, n, batch)
            product, size = np.zeros((groups, 64, n), np.uint32), _ROW_BYTES * len(words) + 1024
            kernel, args = module[f"multiply<{batch}>"], (words, product)
            timed = watch.time(kernel, groups * WARPGROUP, args, _ROUNDS, shared_mem=size)
            check(f"wgmma with {series}", product, expected)
            cycles[batch] = timed.cycles / (batch * groups)
        yield "wgmma latency", series, n, cycles[1]
        yield "wgmma rate", series, n, 2 * 64 * n * depth_of(name) / cycles[BATCH]


def _require_tcgen05(watch: Stopwatch) -> None:
    watch.require(watch.arch in ("sm_100a", "sm_103a", "sm_110a"), "tcgen05")


def tcgen05_mma(watch: Stopwatch, name: str) -> Figures:
    _require_tcgen05(watch)
    watch.require(name != "s8" or watch.arch != "sm_103a", "tcgen05.mma of integers")
    widths = [n for n in WIDTHS[name] if n >= 16]  # the least, with 128 rows
    for source, n in itertools.product(("shared", "TMEM"), widths):
        operand, series = OPERANDS[name], f"{name}, A in {source}"
        names = {batch: f"multiply<{batch}, {int(source == 'TMEM')}>" for batch in (1, BATCH)}
        module = watch.compile("tcgen05.cu", {"KIND": f'"{operand.kind}"'}, list(names.values()))
        shape = InstructionDescriptor(128, n, name, name, operand.result, kind=operand.kind)
        cycles = {}
        for batch, kernel in names.items():
            words, expected = _rows(operand, 128, n, batch)
            product, size = np.zeros((128, n), np.uint32), _ROW_BYTES * len(words) + 1024
            args = words, n, shape.encode(), product
            timed = watch.time(module[kernel], WARPGROUP, args, _ROUNDS, shared_mem=size)
            check(f"tcgen05.mma with {series}", product, expected)
            cycles[batch] = timed.cycles / batch
        yield "tcgen05.mma latency", series, n, cycles[1]
        yield "tcgen05.mma rate", series, n, 2 * 128 * n * depth_of(name) / cycles[BATCH]


def tensor_memory(watch: Stopwatch, loads: bool) -> Figures:
    _require_tcgen05(watch)
    series, repeats = "tcgen05.ld" if loads else "tcgen05.st", (1, 8, 32)
    sizes = [(batch, repeat) for repeat in repeats for batch in (1, _MOVES)]
    names = {size: f"move<{size[0]}, {size[1]}, {int(loads)}>" for size in sizes}
    module = watch.compile("tcgen05.cu", {"KIND": '"f16"'}, list(names.values()))
    for (batch, repeat), kernel in names.items():
        words = 1 + np.arange(WARPGROUP * batch * repeat, dtype=np.uint32)
        back = np.zeros_like(words)
        cycles = watch.time(module[kernel], WARPGROUP, (words, back), _ROUNDS).cycles
        check(series, back, words)
        if batch == 1:
            yield "TMEM latency", series, repeat, cycles
        else:
            yield "TMEM rate", series, repeat, words.nbytes / cycles
