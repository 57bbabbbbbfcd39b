"""Descriptors, explained bit by bit."""

from labkit.hardware import descriptors
from labkit.hardware.descriptors import CHUNK, InstructionDescriptor, MatrixDescriptor
from labkit.views import Explorer, bit_fields
from labkit.views.picture import BadInput, Picture

_ORIGIN = "Decoded by the PTX ISA's field layout; nothing was run."
_LONGEST = 200
# What each offset steps to, by major and by whether the tile is swizzled.
_STEPS = {
    ("K", False): ("the next 16 bytes of K", "the next 8 rows"),
    ("K", True): ("", "the next 8 rows"),
    ("MN", False): ("the next 8 values of K", "the next 16 bytes of rows"),
    ("MN", True): ("the next swizzle width of rows", "the next 8 values of K"),
}


def _word(value: int | str, bits: int) -> int:
    """An integer, or its text as C, Python or a debugger would write it."""
    if isinstance(value, str) and len(value) > _LONGEST:
        raise BadInput(f"a descriptor has at most {_LONGEST} characters, not {len(value)}")
    try:
        if isinstance(value, str):
            digits = "".join(value.lower().split()).replace("'", "").rstrip("ul,;")
            # Bare digits are hexadecimal when they are as many as a dump would show.
            is_hex = len(digits) == bits // 4 or not digits.lstrip("-").isdigit()
            is_binary = digits.startswith("0b") and len(digits) != bits // 4
            word = int(digits, 2 if is_binary else 16 if is_hex else 10)
        else:
            word = value.__index__()
    except (ValueError, AttributeError):
        raise BadInput(f"{str(value)[:40]!r} is not a number such as 0x4000404000010040") from None
    if not -(2 ** (bits - 1)) <= word < 2**bits:
        raise BadInput(f"{str(value)[:40]} does not fit in {bits} bits")
    return word % 2**bits  # a signed print of the same bits is negative


def _stray(fields: tuple[descriptors.Field, ...], word: int) -> list[str]:
    bits = descriptors.stray_bits(fields, word)
    return [f"Set, but in no field: bit {', '.join(map(str, bits))}."] * bool(bits)


def explain_matrix(descriptor: int | str, family: str = "tcgen05", major: str = "K") -> Picture:
    """A 64-bit shared-memory descriptor. Its major is not in it: the instruction says that."""
    word, fields = _word(descriptor, 64), descriptors.matrix_fields(family)
    if major not in descriptors.MAJORS:
        raise BadInput(f"major must be 'K' or 'MN', not {major!r}")
    raw = {field.name: field.read(word) for field in fields}
    width = descriptors.SWIZZLE_OF_CODE[family].get(raw["swizzle"])
    lbo_step, sbo_step = _STEPS[major, width != 0]
    start, lbo, sbo = (raw[name] * CHUNK for name in ("start", "lbo", "sbo"))
    meanings = {
        "start": f"shared address {start:#x} ({start})",
        "lbo": f"{lbo} bytes, to {lbo_step}" if lbo_step else f"{lbo} bytes; unused in this layout",
        "sbo": f"{sbo} bytes, to {sbo_step}",
        "version": "1 on Blackwell",
        "base_offset": "the 128-byte line, modulo 8, at which the swizzle pattern begins",
        "lbo_mode": "LBO is an address" if raw.get("lbo_mode") else "LBO is an offset",
        "swizzle": {None: "see above", 0: "none"}.get(width, f"{width} bytes"),
    }
    remarks = _stray(fields, word)
    try:
        if MatrixDescriptor.decode(word, family).atom != CHUNK:
            remarks.append("Swizzle code 1 is 128 bytes in 32-byte atoms, for MN-major tf32.")
    except ValueError as error:
        remarks.append(f"Illegal: {error}.")
    if family == "tcgen05" and raw["version"] != 1:
        remarks.append("The version is not 1, so this may be a wgmma descriptor.")
    title = f"{word:#018x} as a {family} descriptor of a {major}-major operand"
    return Picture(title, bit_fields.draw(word, 64, fields, meanings), "\n".join(remarks), _ORIGIN)


def explain_instruction(descriptor: int | str, kind: str = "f16") -> Picture:
    """The 32-bit instruction descriptor of a tcgen05.mma."""
    word, fields = _word(descriptor, 32), descriptors.INSTRUCTION_FIELDS
    mma = InstructionDescriptor.decode(word, kind)
    meanings = {
        "sparse_id": "for a sparse MMA",
        "sparse": "A is sparse" if mma.sparse else "dense",
        "saturate": "for integers",
        "d": f"D is {mma.d}",
        "a": f"A is {mma.a}",
        "b": f"B is {mma.b}",
        "negate_a": "-A" if mma.negate_a else "+A",
        "negate_b": "-B" if mma.negate_b else "+B",
        "a_major": f"A is {mma.a_major}-major",
        "b_major": f"B is {mma.b_major}-major",
        "n": f"N = {mma.n}, in eights",
        "m": f"M = {mma.m}, in sixteens",
        "max_shift": "for tcgen05.mma.ws",
    }
    title = f"{word:#010x} as the instruction descriptor of tcgen05.mma.kind::{kind}"
    body = bit_fields.draw(word, 32, fields, meanings)
    return Picture(title, body, "\n".join(_stray(fields, word)), _ORIGIN)


def descriptor_explorer(descriptor: int | str = "0x4000404000010040") -> Explorer:
    return Explorer(
        explain_matrix,
        descriptor=descriptor if isinstance(descriptor, str) else f"{descriptor:#018x}",
        family=list(descriptors.MATRIX_FIELDS),
        major=descriptors.MAJORS,
    )
