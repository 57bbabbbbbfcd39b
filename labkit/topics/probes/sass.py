"""The machine code that a probe times, and whether it is still a chain."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass

_LINE = re.compile(r"/\*[0-9a-f]{4,}\*/\s+(.*?)\s*;")
_REGISTER = re.compile(r"\bU?[RP]\d+")
_MOVES = re.compile(r"U?MOV|IMAD\.MOV|NOP|CS2R|HFMA2\S* R\d+, -RZ, RZ")
_FLOATS = re.compile(r"MUFU|I2F|F2[IF]|[FDH](ADD|MUL|FMA|SETP|MNMX)")
_WRITES_ONLY_PREDICATES = re.compile(r"\w*SETP|FCHK|U?PLOP3")


@dataclass(frozen=True)
class Sass:
    lines: tuple[str, ...]

    @classmethod
    def of(cls, listing: str) -> "Sass":
        return cls(tuple(" ".join(line.split()) for line in _LINE.findall(listing)))

    def __str__(self) -> str:
        return "\n".join(self.lines)

    def timed(self) -> "Sass":
        reads = [n for n, line in enumerate(self.lines) if "SR_CLOCKLO" in line]
        return Sass(self.lines[reads[0] : reads[-1] + 1])

    def work(self) -> Counter[str]:
        """How often each opcode occurs, apart from those that only move a value."""
        lines = map(_unguarded, self.lines)
        return Counter(line.split()[0] for line in lines if not _MOVES.match(line))

    def done_once(self, steps: int) -> list[str]:
        """Floating-point work that is not in each step. The probe has none of its own."""
        main = Sass(self.lines[: max(n for n, line in enumerate(self.lines) if "EXIT" in line)])
        kinds = Counter(opcode.partition(".")[0] for opcode in main.work().elements())
        return [kind for kind, count in kinds.items() if _FLOATS.match(kind) and count < steps // 4]

    def depth(self) -> int:
        """The longest run of instructions in which each reads what the one before wrote."""
        depths: defaultdict[str, int] = defaultdict(int)
        deepest = last_call = 0
        for line in self.lines:
            opcode, _, operands = _unguarded(line).partition(" ")
            parts = operands.split(",")
            # A predicate can come before the result proper.
            count = 2 if re.match(r"U?P[T\d]", operands) and len(parts) > 2 else 1
            results = _REGISTER.findall(" ".join(each for each in parts[:count] if "[" not in each))
            if _WRITES_ONLY_PREDICATES.match(opcode):
                results = [name for name in results if "P" in name]
            sources = Counter(_REGISTER.findall(line)) - Counter(results)
            depth = max([last_call, *(depths[name] for name in sources)])
            depth += not _MOVES.match(_unguarded(line))
            if opcode.startswith("CALL"):  # its arguments and its result are not named
                depth = last_call = deepest + 1
            for name in results:
                depths[name] = max(depth, depths[name] if line.startswith("@") else 0)
            deepest = max(deepest, depth)
        return deepest


def _unguarded(line: str) -> str:
    return re.sub(r"^@\S+ ", "", line)
