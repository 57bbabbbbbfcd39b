"""PTX to machine code and on to readable SASS, and what ptxas says along the way."""

import re
from dataclasses import dataclass

from labkit.compiler import libraries
from labkit.compiler.cache import Entry, Inputs, cached
from labkit.compiler.diagnostics import assembler_warnings
from labkit.compiler.isolation import isolated, require_compiler
from labkit.job import PTX_FILE, Binary
from labkit.ptx.parser import without_comments
from labkit.results import CompileError

NEWEST_PTX = (9, 0)  # the ISA version of CUDA 13.0
_TARGETS_TO_SUGGEST = ("sm_80", "sm_89", "sm_90", "sm_90a", "sm_100a", "sm_103a", "sm_120a")
_PTXAS_ERROR = re.compile(r"^ptxas .*?line (\d+); (?:error|fatal)\s*: (.*)", re.MULTILINE)
_ERRORS_SHOWN = 5
_OPENING = {
    ".version 8.8": r"\.version\s+\d+\.\d+\b",
    ".target sm_90a": r"\.target\s+sm_\d{2,3}[af]?\b(\s*,\s*\w+)*",
    ".address_size 64": r"\.address_size\s+64\b|(?!\.address_size)",
}


@dataclass(frozen=True)
class Resources:
    """What ptxas gave a kernel. Registers, spills and stack are for each thread."""

    registers: int
    spill_stores: int  # bytes, like all that follow
    spill_loads: int
    stack_bytes: int
    shared_bytes: int  # static: `shared_mem` comes on top
    barriers: int = 1

    @classmethod
    def from_log(cls, log: str, entry: str) -> "Resources":
        report = log.partition(f"Compiling entry function '{entry}'")[2].partition("Compil")[0]

        def figure(unit: str) -> int:
            match = re.search(rf"(\d+) {unit}", report)
            return int(match[1]) if match else 0

        shared_bytes = figure("bytes smem")
        if linked := re.search(rf"for '{re.escape(entry)}':\n.* (\d+) bytes smem", log):
            reserved = 1024 if "'sm_90" in report else 0  # the linker adds it for that GPU alone
            shared_bytes = max(int(linked[1]) - reserved, shared_bytes)
        return cls(
            registers=figure("registers"),
            spill_stores=figure("bytes spill stores"),
            spill_loads=figure("bytes spill loads"),
            stack_bytes=figure("bytes stack frame"),
            shared_bytes=shared_bytes,
            barriers=figure("barriers"),
        )


def checked_target(ptx: str) -> str:
    """From the opening directives, about which ptxas complains with no line."""
    text, position = without_comments(ptx), 0
    if "\0" in ptx:
        raise _at(ptx, ptx.index("\0"), "there is a NUL byte, so this is not text")
    if ".target" not in text:
        raise CompileError("this is not PTX: it has no .target line")
    if stray := re.search(r"[^\0-\x7f]", re.sub(r'"[^"\n]*"', lambda m: " " * len(m[0]), text)):
        raise _at(text, stray.start(), f"{stray[0]!r} is not ASCII")
    for example, pattern in _OPENING.items():
        position += len(text[position:]) - len(text[position:].lstrip())
        if not (match := re.compile(pattern).match(text, position)):
            raise _at(text, position, f"expected a directive such as `{example}`")
        position = match.end()
    return re.findall(r"sm_\w+", text[:position])[0]


def _at(text: str, position: int, message: str) -> CompileError:
    line = text.count("\n", 0, position) + 1
    return CompileError(f"{PTX_FILE}({line}): error: {message}")


def assemble(ptx: str, arch: str, sources: dict[str, str] | None = None) -> Binary:
    require_compiler()
    from cuda.bindings import nvjitlink

    def build() -> Entry:
        cubin, log = _run_ptxas(ptx, arch)
        binary = Binary(arch, ptx, cubin, log, sources or {}, warnings=assembler_warnings(log))
        if not cubin:
            raise explain_refusal(binary)
        return binary.to_entry()

    inputs = Inputs([ptx, arch, sources, nvjitlink.version()])
    return Binary.from_entry(cached(lambda: inputs, build))


def _run_ptxas(ptx: str, arch: str) -> tuple[bytes, str]:
    """The cubin, empty on failure, and the log."""
    # Triton stamps its PTX with a newer version than its instructions need.
    version = re.search(r"^\s*\.version\s+((\d+)\.(\d+))", ptx, re.MULTILINE)
    if version and (int(version[2]), int(version[3])) > NEWEST_PTX:
        ptx = ptx[: version.start(1)] + "{}.{}".format(*NEWEST_PTX) + ptx[version.end(1) :]
    return isolated(libraries.run_ptxas, ptx, PTX_FILE, arch)


def explain_refusal(binary: Binary) -> CompileError:
    """ptxas's errors, moved from lines of PTX to lines of source."""
    errors = _PTXAS_ERROR.findall(binary.log)
    if not errors:  # it may still name a symbol or a target, which has a line
        names = re.findall(r"(?<=')[\w$%]+(?=')|(?<=target )sm_\w+", binary.log)
        places = [binary.ptx.find(name) for name in names if name in binary.ptx]
        if places and not binary.sources:
            return _at(binary.ptx, places[0], binary.log.strip())
        return CompileError(binary.log.strip())
    functions = binary.syntax.functions.values() if binary.sources else ()
    instructions = {each.ptx_line: each for f in functions for each in f.instructions}
    messages: dict[tuple[str, int], str] = {}
    for ptx_line, message in errors:
        instruction = instructions.get(int(ptx_line))
        file, line = binary.locate(instruction)[0] if instruction else (PTX_FILE, int(ptx_line))
        text = f"{file}({line}): error: {message}\n  {binary.source_line(file, line)}"
        messages.setdefault((file, line), text)
    shown = list(messages.values())[:_ERRORS_SHOWN]
    if any(".target" in message for _, message in errors):
        shown.append(_suggest_target(binary.ptx))
    return CompileError("\n".join(shown))


def _suggest_target(ptx: str) -> str:
    for arch in _TARGETS_TO_SUGGEST:
        retargeted = re.sub(r"\.target\s+sm_\w+", f".target {arch}", ptx, count=1)
        retargeted = re.sub(r"\.version\s+\S+", ".version {}.{}".format(*NEWEST_PTX), retargeted)
        if _run_ptxas(retargeted, arch)[0]:
            return f'This code assembles for {arch}: compile it with arch="{arch}".'
    return f"None of {', '.join(_TARGETS_TO_SUGGEST)} accepts all of this code."
