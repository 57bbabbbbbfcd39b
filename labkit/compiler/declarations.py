"""Split C++ into its declarations by brackets alone, which works even where names are unknown."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

MACRO = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)((?:\\\n|.)*)", re.MULTILINE)  # name, body
_STRING = r'"(?:\\.|[^"\\\n])*"'
_COMMENT = r"//(?:\\\n|[^\n])*|/\*.*?\*/"
_DIRECTIVE = rf"^[ \t]*\#(?:\\\n|{_STRING}|{_COMMENT}|[^\n])*"
_NOT_CODE = re.compile(
    rf"""(?P<directive>{_DIRECTIVE}) | {_COMMENT} | {_STRING} | '(?:\\.|[^'\\\n])'
    | \b(?:u8|[uUL])?R"(?P<fence>[^\s()]*)\(.*?\)(?P=fence)" """,
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
_BRANCH = re.compile(
    r"^[ \t]*#[ \t]*(if[ \t]+0\b|else|elif).*?(?=^[ \t]*#[ \t]*(?:if|else|elif|endif))",
    re.DOTALL | re.MULTILINE,
)
_ATTRIBUTES = """__attribute__ __declspec alignas decltype noexcept __align__ __launch_bounds__
    __cluster_dims__ __maxnreg__""".split()
_CLASS = re.compile(r"(?:typedef |static |const |template )*(?:struct|class|union)\b")


def blank(text: str) -> str:
    return re.sub(r"[^\n]", " ", text)


def blank_but_directives(text: str) -> str:
    """The preprocessor's lines stay, since #if and #endif must go on being paired."""
    pieces, position = [], 0
    for match in _NOT_CODE.finditer(text):
        if match["directive"]:
            pieces += [blank(text[position : match.start()]), match[0]]
            position = match.end()
    return "".join(pieces) + blank(text[position:])


def bare_code(text: str) -> str:
    """With spaces for comments, strings and directives, and every character still in its place."""
    code = _NOT_CODE.sub(lambda match: blank(match[0]), text)
    for branch in _BRANCH.finditer(text):
        part = code[branch.start() : branch.end()]
        # Two branches that each open a brace open only one between them.
        if branch[1].startswith("if") or part.count("{") != part.count("}"):
            code = code[: branch.start()] + blank(part) + code[branch.end() :]
    return code


def after_bracket(code: str, opening: int) -> int:
    """The position after the bracket that closes this one."""
    pair, depth = "()" if code[opening] == "(" else "{}", 0
    for bracket in re.compile(f"[{pair}]").finditer(code, opening):
        depth += 1 if bracket[0] == pair[0] else -1
        if not depth:
            return bracket.end()
    return len(code)


def _outline(head: str) -> str:
    """`template <int N> alignas(8) Box<N> f(int a = 0)` as `template Box f()`."""
    head = re.sub(r"\boperator\s*(\(\s*\)|[^\w\s(]+)", "operator", head)
    head, position = re.sub(r"\[\[.*?\]\]|->", " ", head), 0
    while (opening := head.find("(", position)) >= 0:
        position = opening + 1
        pointer = "*" * head.startswith(("*", "&"), position)
        head = f"{head[:position]}{pointer}){head[after_bracket(head, opening) :]}"
    found = 1
    while found:
        head, found = re.subn(r"<[^<>]*>", " ", head)
    return " ".join(re.sub(rf"\b({'|'.join(_ATTRIBUTES)})\s*\(\*?\)", " ", head).split())


@dataclass(frozen=True)
class Declaration:
    code: str  # all of the file's
    start: int
    end: int
    body: int  # where its first brace opens; `end` if it has none

    @cached_property
    def outline(self) -> str:
        """What comes before its body or its initializer."""
        return _outline(self.code[self.start : self.body]).partition("=")[0].rstrip("; ")

    @property
    def line(self) -> int:
        return self.code.count("\n", 0, self.start) + 1

    @property
    def text(self) -> str:
        return self.code[self.start : self.end]

    @property
    def is_function(self) -> bool:
        return bool(re.match(r"(?!typedef\b)[^(]*\w ?\(\)", self.outline))

    @property
    def is_class(self) -> bool:
        return self.body < self.end and not self.is_function and bool(_CLASS.match(self.outline))

    @property
    def name(self) -> str:
        head = re.split(r"[(\[]|(?<!:):(?!:)| final\b", self.outline)[0]
        if self.outline.startswith("typedef") and self.body < self.end:
            head = self.text.rpartition("}")[2]
        return (re.findall(r"\w+", head) or [""])[-1]

    @cached_property
    def members(self) -> "list[Declaration]":
        if not self.is_class:
            return []
        return list(split(self.code, self.body + 1, after_bracket(self.code, self.body) - 1))


def split(code: str, start: int, end: int, whole_macros: str = "") -> Iterator[Declaration]:
    """The declarations in `bare_code`, those inside namespaces included.

    `whole_macros` matches the macros that are a declaration with no semicolon after them.
    """
    first_word = re.compile(r"(?:(?:public|private|protected)\s*:|[\s;])*+(?=.)", re.DOTALL)
    while first := first_word.match(code, start, end):
        start = first.end()
        if whole_macros and (
            use := re.compile(rf"(?:{whole_macros})\b(\s*\()?").match(code, start)
        ):
            stop = body = after_bracket(code, use.end() - 1) if use[1] else use.end()
        else:
            stop, body = _extent(code, start, end)
        if body < stop and _is_namespace(code[start:body]):
            yield from split(code, body + 1, stop - 1, whole_macros)
        else:
            yield Declaration(code, start, stop, body)
        start = stop


def _is_namespace(head: str) -> bool:
    return bool(re.fullmatch(r"(inline\s+)?namespace\b[\w\s:]*|extern\s*", head))


def _extent(code: str, start: int, end: int) -> tuple[int, int]:
    """Where the declaration that starts here ends, and where its body begins."""
    position, body = start, 0
    while mark := re.compile(r"[({};]").search(code, position, end):
        if mark[0] in "};":
            return mark.end(), body or mark.end()
        position = after_bracket(code, mark.start())
        if mark[0] == "{":
            if not body:
                body = mark.start()
                head = code[start:body]
                needs_semicolon = not (
                    _is_namespace(head) or Declaration(code, start, body, body).is_function
                )
            more_initializers = re.compile(r"\s*[,{]").match(code, position)
            if not (needs_semicolon or more_initializers):
                return position, body
    return end, body or end
