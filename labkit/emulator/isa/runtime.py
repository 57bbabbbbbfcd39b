"""The functions that the driver would supply to a kernel: printf, assert, malloc and free."""

import math
import re
import struct
from collections.abc import Callable
from typing import Any

from labkit.emulator.isa.allocation import free, malloc
from labkit.emulator.state.machine import Machine
from labkit.emulator.state.program import ALLOCATORS
from labkit.emulator.state.threads import Threads

MAX_STDOUT_BYTES = 2**23
_CONVERSION = re.compile(
    rb"%(?P<flags>[-+ #0]*)(?P<width>\*|\d*)(?P<precision>\.\*|\.\d*)?"
    rb"(?P<length>hh|h|ll|l|z|j|t)?(?P<kind>[%cdiouxXpeEfFgGaAs])"
)


def _string(machine: Machine, thread: Threads, address: int) -> bytes:
    return machine.memory.bytes_at(thread, address, 1, most=2**16).partition(b"\0")[0]


class _Arguments:
    """printf's values lie one after another in memory, each aligned to its size."""

    def __init__(self, machine: Machine, thread: Threads, address: int) -> None:
        self.machine, self.thread, self.address, self.count = machine, thread, address, 0

    def take(self, code: str) -> Any:
        size = struct.calcsize(code)
        self.address += -self.address % size
        data = self.machine.memory.bytes_at(self.thread, self.address, size, most=size)
        self.address += size
        self.count += 1
        return struct.unpack(code, data)[0]


def _format(spec: re.Match[bytes], arguments: _Arguments) -> bytes:
    flags, width_text, precision_text, length, kind = (part.decode() for part in spec.groups(b""))
    if kind == "%":
        return b"%"
    width = arguments.take("i") if width_text == "*" else int(width_text or 0)
    precision = int(precision_text.strip(".*") or 0) if precision_text else -1
    precision = arguments.take("i") if precision_text == ".*" else precision
    flags, width = flags + "-" * (width < 0), min(abs(width), MAX_STDOUT_BYTES)
    precision = min(precision, MAX_STDOUT_BYTES)
    dot = f".{precision}" if precision >= 0 else ""

    def padded(text: bytes) -> bytes:
        return text.ljust(width) if "-" in flags else text.rjust(width)

    if kind == "c":
        return padded(bytes([arguments.take("I") % 256]))
    if kind in "sp":
        address = arguments.take("q")
        if kind == "p":
            return padded(b"%#x" % (address % 2**64) if address else b"(nil)")
        text = _string(arguments.machine, arguments.thread, address) if address else b"(null)"
        return padded(text[:precision] if dot else text)
    if kind in "diouxX":
        code = "q" if length in ("l", "ll", "z", "j", "t") else "i"
        bits = {"h": 16, "hh": 8}.get(length, 8 * struct.calcsize(code))
        value = arguments.take(code) % 2**bits
        if kind in "di" and value >> bits - 1:
            value -= 2**bits
        # Python differs from C on these flags.
        dropped = "0" * bool(dot) + "+ " * (kind not in "di") + "#" * (value == 0 or kind == "o")
        if kind == "o" and "#" in flags and value:
            dot = f".{max(precision, len(f'{value:o}') + 1)}"
        flags = "".join(flag for flag in flags if flag not in dropped)
        return f"%{flags}{width or ''}{dot}{kind}".encode() % value

    number = float(arguments.take("d"))
    if math.isfinite(number) and kind not in "aA":
        return f"%{flags}{width or ''}{dot}{kind}".encode() % number
    sign = "-" if math.copysign(1, number) < 0 else "+" if "+" in flags else " " * (" " in flags)
    digits = sign + re.sub(r"\.?0*p", "p", abs(number).hex())
    return padded((digits.upper() if kind.isupper() else digits).encode())


def _printf(machine: Machine, thread: Threads, format_address: int, arguments_address: int) -> int:
    arguments = _Arguments(machine, thread, arguments_address)
    machine.activity.changed()
    template = _string(machine, thread, format_address)
    text = _CONVERSION.sub(lambda spec: _format(spec, arguments), template)
    if len(machine.stdout) + len(text) > MAX_STDOUT_BYTES:
        machine.report.fail("limit", f"printf wrote more than {MAX_STDOUT_BYTES} bytes", thread)
    machine.stdout += text
    return arguments.count


def _assert_failed(machine: Machine, thread: Threads, condition: int, *_: int) -> int:
    text = _string(machine, thread, condition).decode(errors="replace")
    machine.report.fail("trap", f"the assertion `{text}` failed", thread)


FUNCTIONS: dict[str, Callable[..., int]] = {
    "vprintf": _printf,
    "__assertfail": _assert_failed,
    "free": free,
    **dict.fromkeys(ALLOCATORS, malloc),
}
