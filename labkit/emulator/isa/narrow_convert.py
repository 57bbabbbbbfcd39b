"""cvt for Blackwell's numbers of 4 and 6 bits, for its scales, and with stochastic rounding.

ISA: "Data Movement and Conversion Instructions: cvt". The first source goes to the highest bits.
"""

import numpy as np

from labkit.emulator.isa.decode import Decoder, Execute, instruction
from labkit.emulator.isa.floating import clamp, unpack
from labkit.emulator.isa.operands import read_all
from labkit.emulator.state.literals import DTYPES
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.threads import Threads
from labkit.hardware import narrow
from labkit.hardware.numbers import BF16, F32, FORMATS, UE8M0

_NARROW = ("e2m1x2", "e2m3x2", "e3m2x2")


def _element(ptx_type: str) -> str:
    return ptx_type.partition("x")[0]


def _numbers(sources: tuple[np.ndarray, ...], ptx_type: str) -> np.ndarray:
    """As float64 [thread, number], the lowest first."""
    if len(sources) > 1:
        return np.column_stack(sources[::-1]).astype(np.float64)
    element, (packed,) = _element(ptx_type), sources
    if bits := narrow.BITS.get(element):
        data = packed.copy().view(np.uint8)
        packed = narrow.unpacked(data, bits) if bits == 4 else data & 2**bits - 1
    return unpack(packed, FORMATS[element], flush=False).astype(np.float64).reshape(-1, 2)


def _register(values: np.ndarray, ptx_type: str, relu: bool, finite: bool) -> np.ndarray:
    """Round [thread, number] to the nearest, and pack each row."""
    element = _element(ptx_type)
    to, values = FORMATS[element], clamp(values, False, relu)
    if element in narrow.BITS:  # these have no NaN
        values = np.where(np.isnan(values), to.largest, values)
    codes = to.round(values.clip(-to.largest, to.largest) if finite else values).view(np.uint8)
    return (narrow.packed(codes, 4) if element == "e2m1" else codes).view(DTYPES[ptx_type])[:, 0]


@instruction("cvt", types=_NARROW)
def convert_narrow(d: Decoder) -> Execute:
    result, source, relu, finite = d.type(), d.type(), d.flag("relu"), d.flag("satfinite")
    d.one_of("rn")

    def compute(*sources: np.ndarray) -> np.ndarray:
        return _register(_numbers(sources, source), result, relu, finite)

    return d.elementwise(compute, result, *[source] * (len(d.operands) - 1))


@instruction("cvt", types=("ue8m0x2",))
def convert_scales(d: Decoder) -> Execute:
    """A scale is a float32's exponent field, and has neither sign nor zero."""
    result, source, mode = d.type(), d.type(), d.one_of("rn", "rz", "rp")
    highest = UE8M0.nan_bits - d.flag("satfinite")

    def widen(pair: np.ndarray) -> np.ndarray:
        return BF16.round(_numbers((pair,), source)).view(np.uint32)[:, 0]

    def narrow_down(*sources: np.ndarray) -> np.ndarray:
        values = np.abs(_numbers(sources, source))
        exponent, fraction = np.divmod(values.astype(np.float32).view(np.uint32), 2**23)
        if mode == "rp":
            exponent += (fraction > 0) & (values > 2.0 ** (F32.min_exponent - 1))
        codes = np.where(np.isnan(values), UE8M0.nan_bits, np.minimum(exponent, highest))
        return codes.astype(np.uint8).view(np.uint16)[:, 0]

    compute = widen if source == "ue8m0x2" else narrow_down
    return d.elementwise(compute, result, *[source] * (len(d.operands) - 1))


@instruction("cvt", types=("rs",))
def convert_stochastically(d: Decoder) -> Execute:
    """`d, a, b, random bits` or `d, {a, b, e, f}, random bits`"""
    d.ignore("rs")
    result, source, relu, finite = d.type(), d.type(), d.flag("relu"), d.flag("satfinite")
    to, names = FORMATS[_element(result)], [n for each in d.operands[1:-1] for n in d.items(each)]
    readers, read_bits = [d.source(name, source) for name in names[::-1]], d.source(-1, "b32")
    write = d.target(0, result)

    def execute(machine: Machine, threads: Threads) -> None:
        values = read_all(machine, threads, readers).astype(np.float64)
        last_place = to.exponent(values) - to.fraction_bits
        steps = np.ldexp(np.abs(values), -last_place) + _chances(
            read_bits(machine, threads), result
        )
        rounded = np.copysign(np.ldexp(np.floor(steps), last_place), values)
        write(machine, threads, _register(rounded, result, relu, finite))

    return execute


def _chances(words: np.ndarray, ptx_type: str) -> np.ndarray:
    """A fraction of the last place for each number, the lowest first. Four share the 32 bits."""
    data = words[:, None].copy().view(np.uint8)
    if ptx_type.endswith("x2"):
        width = 13 if ptx_type == "f16x2" else 16
        return (data.view(np.uint16) & 2**width - 1) / 2**width
    pairs = data[:, [[0, 2], [1, 3]] if ptx_type == "e2m1x4" else [[0, 1], [2, 3]]]
    bits = np.unpackbits(pairs, axis=-1, bitorder="little")
    weights = 2.0 ** np.arange(-16, 0)
    return np.stack([bits @ weights, bits @ weights[::-1]], axis=-1).reshape(-1, 4)
