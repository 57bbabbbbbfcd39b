"""Leave the host code out of a program written for nvcc.

NVRTC refuses `main`, launches and host helpers. It points at each of them, and the declaration
around that point is blanked, so that every other line keeps its number.
"""

import re

_DIRECTIVE = r"^[ \t]*\#(?:\\\n|[^\n])*"
_NOT_CODE = re.compile(
    rf"""//[^\n]* | /\*.*?\*/ | "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])' | {_DIRECTIVE}""",
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
_ACCESS_LABEL = re.compile(r"\b(?:public|private|protected)[ \t]*:")


def without_host_code(text: str, file: str, log: str) -> tuple[str, list[int]]:
    """`text` without the declarations that `log` calls host code, and the lines they were on."""
    refusal = rf"^{re.escape(file)}\((\d+)\): error: .*not allowed in JIT mode.*\n.*\n  (\s*)\^"
    code = _NOT_CODE.sub(lambda match: re.sub(".", " ", match[0]), text)
    code = _ACCESS_LABEL.sub(lambda match: ";".rjust(len(match[0])), code)
    line_starts = [0, *(match.end() for match in re.finditer("\n", text))]
    declarations = {
        _declaration(code, line_starts[int(line) - 1] + len(indent)): int(line)
        for line, indent in re.findall(refusal, log, re.MULTILINE)
        if int(line) <= len(line_starts)
    }
    removed = []
    for (start, end), line in sorted(declarations.items(), reverse=True):
        if any(first < start < last for first, last in declarations):
            continue  # it goes with the function around it
        if keyword := re.match(r"[^({]*?\b(constexpr)\b", code[start:end]):
            position = start + keyword.start(1)  # device code may evaluate these, so they stay
            text = f"{text[:position]}__device__ {text[position:]}"
        else:
            text = text[:start] + _blank(text[start:end]) + text[end:]
            removed.append(line)
    return text, sorted(removed)


def _declaration(code: str, name_position: int) -> tuple[int, int]:
    """Where the declaration whose name is at this position starts and ends."""
    start = max(code.rfind(mark, 0, name_position) for mark in ";{}") + 1
    start = name_position - len(code[start:name_position].lstrip())
    depth = 0
    for match in re.compile(r"[(){};]").finditer(code, name_position):
        depth += (match[0] in "({") - (match[0] in ")}")
        more_initializers = re.compile(r"\s*[,{]").match(code, match.end())
        if depth == 0 and (match[0] == ";" or (match[0] == "}" and not more_initializers)):
            return start, match.start() if match[0] == ";" else match.end()
    return start, name_position


def _blank(text: str) -> str:
    """Spaces for all but the preprocessor's lines, whose #if and #endif must stay paired."""
    return re.sub(rf"({_DIRECTIVE})|.", lambda match: match[1] or " ", text, flags=re.MULTILINE)
