"""What the reader is told of a compile: the compiler's own words, and what it cannot know."""

import re
from collections.abc import Iterator, Sequence

from labkit.compiler import headers
from labkit.compiler.diagnostics import Diagnostic, assembler_warnings, diagnostics
from labkit.compiler.host_code import DeviceProgram, misspelt_mark
from labkit.support.words import counted, plural

_MOST_SHOWN = 10
_UNKNOWN = re.compile('undefined|no member|followed by "::"|not a template|qualified name is not')
_NEVER_USED = (177, 550)
_ONLY_IN_A_KERNEL = r"\b(threadIdx|blockIdx|__syncthreads|__shared__)\b"


def refusal(log: str, program: DeviceProgram) -> str:
    errors = [each for each in diagnostics(log) if each.is_error]
    if not errors:
        return log.strip()
    # An unknown type derails the parser, and all else that it says of that line would mislead.
    derailed = {(each.file, each.line) for each in errors if _UNKNOWN.search(each.message)}
    errors = [e for e in errors if _UNKNOWN.search(e.message) or (e.file, e.line) not in derailed]
    errors = [each for each in errors if not each.is_about_host_code] or errors
    if errors[0].file == "__nv_name_map":  # NVRTC's own file, which lists the names asked for
        asked = errors[0].text.split("\n")[1].strip().removeprefix("#pragma nv_mangled_name ")
        return f"no kernel can be made from the name {asked}: {errors[0].message}"
    notes = dict.fromkeys(note for each in errors[:_MOST_SHOWN] for note in _notes(each, program))
    return "\n\n".join([abridged([each.text for each in errors], "error"), *notes])


def abridged(messages: Sequence[str], kind: str) -> str:
    more = len(messages) - _MOST_SHOWN
    rest = [f"and {counted(more, f'more {kind}')}"] if more > 0 else []
    return "\n\n".join([*messages[:_MOST_SHOWN], *rest])


def _notes(
    error: Diagnostic, program: DeviceProgram, seen: tuple[Diagnostic, ...] = ()
) -> Iterator[str]:
    if absent := re.match(r'cannot open source file "(.*)"', error.message):
        yield (
            f"If a kernel needs {absent[1]}, give its folder in include_dirs. "
            "If only host code does, remove the #include."
        )
        return
    if misspelt := misspelt_mark(error.text.partition("\n")[2]):
        yield "Is {} meant to be {}, with two underscores at each end?".format(*misspelt)
        return
    named = {error.message.split()[0], *re.findall(r'(\w+)"', error.message)}
    missed = next((each for each in program.left_out if each.name in named), None)
    if missed and not missed.cause:
        yield (
            f"{missed.name} was left out at {missed.place}, as host code. "
            "If a kernel needs it, mark it __device__."
        )
    elif missed and missed.cause and missed.cause not in seen:
        yield f"{missed.name} was left out at {missed.place}, because of:\n{missed.cause.text}"
        yield from _notes(missed.cause, program, (*seen, missed.cause))
    elif _UNKNOWN.search(error.message):
        if "std::" in error.text:
            yield "The standard library's containers, strings and streams are for host code only."
        elif names := program.headers_left_out:
            yield (
                f"{', '.join(names)} {plural(len(names), 'was', 'were')} left out with the host "
                "code. A kernel cannot use what a host library declares."
            )
    if "curand" in error.text and not headers.is_installed("curand_kernel.h"):
        yield "cuRAND's device functions need its headers: install the nvidia-curand package."


def warnings(log: str, program: DeviceProgram, has_kernels: bool) -> list[str]:
    """Those about the user's own files, less any that come from compiling only part of them."""

    def is_our_doing(warning: Diagnostic) -> bool:
        """A constant looks unused if its users are host code, or templates not yet named."""
        name = re.search(r'"(?:[^"]*::)?(\w+)', warning.message)
        if not (warning.number in _NEVER_USED and name):
            return False
        code = [*program.files.values(), *(each.code for each in program.left_out)]
        if len(re.findall(rf"\b{name[1]}\b", " ".join(code))) < 2:
            return False
        position = warning.position_in(program.files[warning.file])
        around = program.declarations(warning.file)
        return not any(each.is_function and each.body < position < each.end for each in around)

    found = [
        each.text
        for each in diagnostics(log)
        if each.file in program.files and not is_our_doing(each)
    ]
    found += [
        f"{each.place}: warning: {each.name} uses {word[0]}, but it is marked neither __global__ "
        "nor __device__, so it was left out as host code"
        for each in program.left_out
        if (word := re.search(_ONLY_IN_A_KERNEL, each.code))
    ]
    if program.left_out and not (has_kernels or found):
        first = program.left_out[0]
        found.append(
            f"{first.place}: warning: there is no kernel. {first.name} is not marked __global__, "
            "so it was left out as host code"
        )
    return list(dict.fromkeys(found + assembler_warnings(log)))
