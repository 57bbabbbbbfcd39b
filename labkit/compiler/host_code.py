"""Make a program that was written for nvcc fit for NVRTC, which refuses all host code.

Host code is blanked, so every other line keeps its number. What is plainly host code goes at once.
The compiler points at the rest, a pass at a time. Nothing that is marked as device code ever goes.
"""

import difflib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from labkit.compiler import headers, missing_names, stand_ins
from labkit.compiler.declarations import MACRO, Declaration, bare_code, blank_but_directives, split
from labkit.compiler.diagnostics import Diagnostic
from labkit.compiler.draft import Draft

_MARKS = ("__global__", "__device__", "__constant__", "__shared__", "__managed__")
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)
# Spelled so that it is not taken for the author's own mark, and the function can still be left out.
_ALSO_ON_DEVICE = "__attribute__((device, unused)) "


@dataclass(frozen=True)
class LeftOut:
    name: str
    place: str  # "file(line)"
    code: str
    cause: Diagnostic | None  # None for what is simply not marked as device code


class DeviceProgram(Draft):
    """The user's files, as they are edited until only device code is left."""

    def __init__(self, files: dict[str, str], options: Sequence[str]) -> None:
        super().__init__(files)
        self.left_out: list[LeftOut] = []
        self.headers_left_out: list[str] = []
        self._options = options
        self._macros = [pair for text in files.values() for pair in MACRO.findall(text)]
        self._macros += re.findall(r"^-D(\w+)(.*)", "\n".join(options), re.MULTILINE)
        self._marks = set(_MARKS)
        while more := {n for n, text in self._macros if self._marks & _words(text)} - self._marks:
            self._marks |= more
        self._included = {name for text in files.values() for name in _INCLUDE.findall(text)}
        self._host_headers = set(filter(stand_ins.is_for_the_host, self._included))
        # Most of a pass is spent in headers, so one that is sure to fail is worth saving.
        main = next(iter(files.values()))
        if self._host_headers or re.search(r"\bmain\s*\(|<<<", main):
            self._leave_out_headers(installed_too=False)
            self._leave_out_plain_functions()
            self.apply()

    def mend(self, errors: Sequence[Diagnostic]) -> bool:
        """Act on the errors that nvcc would not have given. Returns whether there were any."""
        if any(each.file not in self.files for each in errors):
            self._leave_out_headers(installed_too=True)
        if any(each.is_about_host_code for each in errors):
            self._leave_out_plain_functions()
        others = []
        for error, declaration in self._placed(errors):
            if not declaration or not self._may_go(declaration, error):
                missing_names.supply(self, error, self._has_host_headers)
            elif error.is_about_host_code and declaration.is_function:
                self._leave_out_or_promote(error, declaration)
            elif error.is_about_host_code and not re.search(r"\bconst", declaration.outline):
                self._leave_out(error.file, declaration)
            elif not missing_names.supply(self, error, self._has_host_headers):
                others.append((error, declaration))
        # One error can bring on false ones. So a type or a constant goes only as the last resort.
        if not self.has_changes:
            for error, declaration in sorted(others, key=lambda pair: pair[0].is_about_host_code):
                self._leave_out(error.file, declaration, error)
        return self.apply()

    def declarations(self, file: str) -> list[Declaration]:
        whole = [name for name, text in self._macros if text.rstrip().endswith((";", "{", "}"))]
        code = bare_code(self.files[file])
        return list(split(code, 0, len(code), "|".join(whole)))

    def templates(self) -> list[str]:
        """The names of the kernels that are templates."""
        kernels = [
            each
            for file, text in self.files.items()
            if "__global__" in text
            for each in self.declarations(file)
            if "__global__" in each.outline and re.match(r"template\s*<\s*\w", each.text)
        ]
        return list(dict.fromkeys(each.name for each in kernels))

    def _placed(
        self, errors: Sequence[Diagnostic]
    ) -> Iterator[tuple[Diagnostic, Declaration | None]]:
        """Each error in code that is staying, with the least that could go because of it."""
        declared = {f: self.declarations(f) for f in self.files.keys() & {e.file for e in errors}}
        for error in errors:
            if error.file in declared:
                position = error.position_in(self.files[error.file])
                if not self.is_replaced(error.file, position):
                    yield error, _around(position, declared[error.file])

    def _is_device_code(self, declaration: Declaration) -> bool:
        return bool(
            self._marks & _words(declaration.code[declaration.start : declaration.body])
            or "__global__" in declaration.text
            or misspelt_mark(declaration.outline)
        )

    def _may_go(self, declaration: Declaration, error: Diagnostic) -> bool:
        # An error in a template's instance is the fault of whatever named that instance.
        if self._is_device_code(declaration) or "detected during" in error.text:
            return False
        # Without a specialisation, a kernel would quietly get the general template.
        is_special = re.match(r"template\b[^{]*\b(struct|class)\s+[\w:]+\s*<", declaration.text)
        if is_special and error.position_in(self.files[error.file]) > declaration.body:
            return False
        for_nvcc = self.left_out or self._has_host_headers
        return error.is_about_host_code or bool(for_nvcc and error.is_about_an_unknown_name)

    @property
    def _has_host_headers(self) -> bool:
        return bool(self._host_headers or self._included.intersection(stand_ins.EMPTY))

    def _leave_out_headers(self, installed_too: bool) -> None:
        going = {h for h in self._host_headers if installed_too or not headers.is_installed(h)}
        for file, text in self.files.items():
            for include in _INCLUDE.finditer(text):
                if include[1] in going:
                    self.replace(file, *include.span(), " " * len(include[0]))
        self.headers_left_out += sorted(going.difference(self.headers_left_out))
        if going:
            missing_names.stand_in_for(self, going)

    def _leave_out_plain_functions(self) -> None:
        if any(re.search("default-device|device-as-default", each) for each in self._options):
            return
        declared = [(file, each) for file in self.files for each in self.declarations(file)]
        for file, each in declared:
            declared += [(file, member) for member in each.members]
        # A mark on a function's declaration holds for its definition too.
        marked = {each.name for _, each in declared if self._is_device_code(each)}
        for file, each in declared:
            # A macro from a header that we have not read may hold a mark.
            in_doubt = re.search(r"\bconst(expr|eval)\b|\b[A-Z]*_[A-Z_\d]+\b", each.outline)
            if each.is_function and each.body < each.end and not (in_doubt or each.name in marked):
                self._leave_out(file, each)

    def _leave_out_or_promote(self, error: Diagnostic, function: Declaration) -> None:
        keyword = re.match(r"[^{]*?\b(constexpr)\b", function.text)
        if keyword and _ALSO_ON_DEVICE not in function.text:  # device code may evaluate these
            position = function.start + keyword.start(1)
            self.replace(error.file, position, position, _ALSO_ON_DEVICE)
        else:
            self._leave_out(error.file, function)

    def _leave_out(self, file: str, going: Declaration, error: Diagnostic | None = None) -> None:
        start, end = going.start, going.end
        if self.replace(file, start, end, blank_but_directives(self.files[file][start:end])):
            cause = None if error and error.is_about_host_code else error
            launch = re.match(r"\w+(?=\s*<<<)", going.text)
            name = f"a launch of {launch[0]}" if launch else going.name
            self.left_out.append(LeftOut(name, f"{file}({going.line})", going.text, cause))


def misspelt_mark(code: str) -> tuple[str, str] | None:
    """A word such as `_global_`, and the mark that it was meant to be."""
    for word in re.findall(r"\b(?:_\w+|\w+_)(?= +\w+[ *&:<]+\w)|\b\w+(?= void\b)", code):
        meant = difflib.get_close_matches(f"__{word.strip('_').lower()}__", _MARKS, 1, 0.85)
        if meant and word not in _MARKS:
            return word, meant[0]
    return None


def _words(code: str) -> set[str]:
    """`__attribute__((global))` is what `__global__` stands for."""
    return set(re.findall(r"\w+", re.sub(r"__attribute__\s*\(\((\w+)\)\)", r" __\1__ ", code)))


def _around(position: int, declarations: Sequence[Declaration]) -> Declaration | None:
    """A member can go alone, unless it is data, which would change its class's layout."""
    found = next((each for each in declarations if each.start <= position < each.end), None)
    member = _around(position, found.members) if found else None
    has_no_storage = member and re.match(r"(static|using|typedef|friend)\b", member.outline)
    if member and (member.is_function or has_no_storage):
        return member
    return found
