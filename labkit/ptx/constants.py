"""The value of a constant expression, such as `4*8+16` or `WARP_SZ>16?1:2`.

ISA: "Constant Expressions". The operators are those of C. A number is a double, or else a signed
or an unsigned integer of 64 bits.
"""

import math
import operator
import re
import struct
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple

from labkit.ptx.syntax import integer

_DECIMAL = re.compile(r"(?:\d+\.\d*|\.\d+)(?:[eE][-+]?\d+)?|\d+[eE][-+]?\d+")
_TOKEN = re.compile(rf"\(\.[su]64\)|{_DECIMAL.pattern}|\w+|[<>=!]=|<<|>>|&&|\|\||\S")
# From the loosest to the tightest.
_LEVELS = ("||", "&&", "|", "^", "&", "== !=", "< > <= >=", "<< >>", "+ -", "* / %")
_PRECEDENCE = {symbol: level for level, group in enumerate(_LEVELS) for symbol in group.split()}
_TESTS: dict[str, Callable[[Any, Any], Any]] = {
    "||": lambda a, b: bool(a or b),
    "&&": lambda a, b: bool(a and b),
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "<=": operator.le,
    ">=": operator.ge,
}
_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "|": operator.or_,
    "^": operator.xor,
    "&": operator.and_,
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": lambda a, b: a / b if isinstance(a, float) else math.trunc(Fraction(a, b)),
}


class _Number(NamedTuple):
    value: Any  # an int or a float
    is_unsigned: bool = False


@lru_cache(4096)
def evaluate(text: str) -> int | float:
    """Raises ValueError if the text is not a constant expression."""
    tokens = _TOKEN.findall(text)[::-1]  # so that `pop` takes the next one
    try:
        number = _conditional(tokens)
    except (IndexError, TypeError, ZeroDivisionError):
        number = None
    if number is None or tokens:
        raise ValueError(f"{text} is not a constant")
    return number.value


def _wrapped(value: Any, is_unsigned: bool) -> _Number:
    if isinstance(value, float):
        return _Number(value)
    lowest = 0 if is_unsigned else -(2**63)
    return _Number((value - lowest) % 2**64 + lowest, is_unsigned)


def _expect(tokens: list[str], token: str) -> None:
    if tokens.pop() != token:
        raise ValueError(f"a {token} is missing")


def _conditional(tokens: list[str]) -> _Number:
    condition = _binary(tokens, 0)
    if tokens[-1:] != ["?"]:
        return condition
    tokens.pop()
    if_true = _conditional(tokens)
    _expect(tokens, ":")
    if_false = _conditional(tokens)
    return if_true if condition.value else if_false  # unlike the ISA, ptxas converts neither


def _binary(tokens: list[str], lowest_precedence: int) -> _Number:
    result = _unary(tokens)
    while tokens and _PRECEDENCE.get(tokens[-1], -1) >= lowest_precedence:
        symbol = tokens.pop()
        result = _combined(result, symbol, _binary(tokens, _PRECEDENCE[symbol] + 1))
    return result


def _combined(left: _Number, symbol: str, right: _Number) -> _Number:
    if symbol in ("<<", ">>"):
        shift = operator.lshift if symbol == "<<" else operator.rshift
        return _wrapped(shift(left.value, right.value % 64), left.is_unsigned)
    is_unsigned = left.is_unsigned or right.is_unsigned or symbol == "%"
    a, b = (_wrapped(each.value, is_unsigned).value for each in (left, right))
    if symbol in _TESTS:
        return _Number(int(_TESTS[symbol](a, b)))
    return _wrapped(a % b if symbol == "%" else _ARITHMETIC[symbol](a, b), is_unsigned)


def _unary(tokens: list[str]) -> _Number:
    match token := tokens.pop():
        case "(":
            inner = _conditional(tokens)
            _expect(tokens, ")")
            return inner
        case "+":
            return _unary(tokens)
        case "-":
            operand = _unary(tokens)
            return _wrapped(-operand.value, operand.is_unsigned)
        case "!":
            return _Number(int(not _unary(tokens).value))
        case "~":
            return _wrapped(~_unary(tokens).value, is_unsigned=True)
        case "(.s64)" | "(.u64)":
            return _wrapped(_unary(tokens).value, is_unsigned=token == "(.u64)")
    return _literal(token)


def _literal(token: str) -> _Number:
    if re.fullmatch(r"0[fF]\w{8}|0[dD]\w{16}", token):
        return _Number(*struct.unpack(f">{token[1].lower()}", bytes.fromhex(token[2:])))
    if _DECIMAL.fullmatch(token):
        return _Number(float(token))
    value = integer(token)
    return _wrapped(value, token.endswith("U") or value >= 2**63)
