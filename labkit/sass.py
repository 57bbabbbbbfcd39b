"""Machine code (SASS) as nvdisasm prints it, with the line of PTX behind each instruction."""

import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

_INSTRUCTION = re.compile(r"\s*/\*[0-9a-f]{4,}\*/\s+(?:@(!?\w+)\s+)?([\w.]+)\s*(.*?)\s*;")
_PTX_LINE = re.compile(r'\s*//## File ".*", line (\d+)')
_LABEL = re.compile(r"(\S+):$")
_SECTION = re.compile(r"\s*\.section\s+\.text\.([^,]+)")
_BITS = re.compile(r"\.[USF]?(8|16|64|128|256)\b")
_LOADS_AND_STORES = ("LD", "LDG", "LDS", "LDL", "LDSM", "ST", "STG", "STS", "STL", "STSM")


@dataclass(frozen=True, eq=False)
class MachineInstruction:
    name: str  # with its modifiers: "LDS.128"
    operands: str
    guard: str
    ptx_line: int  # 0 if the cubin does not say
    labels: tuple[str, ...]  # those that stand before it
    function: str
    section: str  # a kernel's section also holds the functions that only it calls

    @property
    def opcode(self) -> str:
        return self.name.partition(".")[0]

    @property
    def target(self) -> str:
        """The label or the function that it names, if any."""
        return match[1] if (match := re.search(r"`\((.*)\)", self.operands)) else ""

    @property
    def width(self) -> int:
        """The bytes that a load or a store moves for each thread."""
        return int(match[1]) // 8 if (match := _BITS.search(self.name)) else 4


@lru_cache(maxsize=4)  # the kernels of one module share a cubin
def disassemble(cubin: bytes, lines: str = "--print-line-info") -> str:
    from cuda import pathfinder

    nvdisasm = pathfinder.find_nvidia_binary_utility("nvdisasm")
    if not nvdisasm:
        raise RuntimeError("SASS needs nvdisasm: install the nvidia-cuda-nvdisasm package")
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        return subprocess.check_output([nvdisasm, "--print-code", lines, file.name], text=True)


@lru_cache(maxsize=4)
def instructions_of(cubin: bytes) -> tuple[MachineInstruction, ...]:
    found, labels = [], list[str]()
    section = function = ""
    ptx_line = 0
    for text in disassemble(cubin, "--print-line-info-ptx").splitlines():
        if match := _INSTRUCTION.match(text):
            guard, name, operands = match.groups("")
            place = ptx_line, tuple(labels), function, section
            found.append(MachineInstruction(name, operands, guard, *place))
            labels = []
        elif match := _PTX_LINE.match(text):
            ptx_line = int(match[1])
        elif match := _SECTION.match(text):
            section, ptx_line = match[1], 0
        elif match := _LABEL.match(text):
            labels.append(match[1])
            function = function if match[1].startswith(".") else match[1]
    return tuple(found)


def access_widths(code: Iterable[MachineInstruction]) -> dict[int, int]:
    """By line of PTX, the width of the machine's load or store.

    ptxas merges neighbouring accesses into a wider one, which it gives to the line of just one
    of them. So the others are missing here.
    """
    widths: dict[int, int] = defaultdict(int)
    for each in code:
        if each.ptx_line and each.opcode in _LOADS_AND_STORES:
            widths[each.ptx_line] = max(widths[each.ptx_line], each.width)
    return dict(widths)
