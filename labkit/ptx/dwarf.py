"""The PTX's debug sections, which are lists of numbers and labels, as bytes for pyelftools."""

import io
import re
from typing import Any

from elftools.dwarf.dwarfinfo import DebugSectionDescriptor, DwarfConfig, DWARFInfo

from labkit.ptx.files import numbered_files
from labkit.ptx.parser import without_comments
from labkit.ptx.syntax import PtxModule, integer

_SECTION = re.compile(r"\.section\s+\.debug_(\w+)\s*\{([^}]*)\}")
_ITEM = re.compile(r"([\w$]+):|\.b(\d+)\s+([^\n]+)")
_OTHER_SECTIONS = (
    "aranges frame line pubtypes pubnames addr str_offsets line_str loclists rnglists sup types"
)


class Sections:
    """PTX has no addresses, so each function and variable is given 2**32 of them."""

    def __init__(self, ptx: str, module: PtxModule) -> None:
        self.symbols: list[str] = ["", *module.functions]
        self._values = {
            label: self.address(name, position)
            for name, function in module.functions.items()
            for label, position in function.labels.items()
        }
        files = sorted((int(number), name) for number, name in numbered_files(ptx))
        self.files = ["", *(name for _, name in files)]  # by DWARF's number for each
        texts = dict(_SECTION.findall(without_comments(ptx)))
        self._values |= {f".debug_{name}": 0 for name in (*texts, "line")}
        strings = self._assembled(texts.pop("str", ""))  # first, for the labels that it defines
        data = {name: self._assembled(text) for name, text in texts.items()} | {"str": strings}
        given: dict[str, Any] = {f"debug_{name}_sec": None for name in _OTHER_SECTIONS.split()}
        for name in ("info", "abbrev", "str", "loc", "ranges"):
            content = data.get(name, b"")
            section = DebugSectionDescriptor(io.BytesIO(content), name, 0, len(content), 0)
            given[f"debug_{name}_sec"] = section if content else None
        config = DwarfConfig(little_endian=True, machine_arch="", default_address_size=8)
        self.dwarf = DWARFInfo(config, eh_frame_sec=None, gnu_debugaltlink_sec=None, **given)

    def address(self, symbol: str, offset: int = 0) -> int:
        if symbol not in self.symbols:
            self.symbols.append(symbol)
        return self.symbols.index(symbol) << 32 | offset

    def symbol_at(self, address: int) -> str:
        return self.symbols[address >> 32]

    def _assembled(self, text: str) -> bytes:
        data = bytearray()
        for label, bits, items in _ITEM.findall(text):
            if label:
                self._values[label] = len(data)
            for item in filter(None, items.split(",")):
                value = sum(map(self._value, item.split("+")))
                data += (value % 2 ** int(bits)).to_bytes(int(bits) // 8, "little")
        return bytes(data)

    def _value(self, term: str) -> int:
        if (term := term.strip()) in self._values:
            return self._values[term]
        return integer(term) if re.match(r"-?\d", term) else self.address(term)
