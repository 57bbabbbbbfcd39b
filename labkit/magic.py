"""The `%%cuda` cell, which `import labkit` or `%load_ext labkit` switches on."""

import argparse
import re
import shlex
import sys
import warnings
from contextlib import redirect_stderr
from itertools import pairwise
from typing import Any, NoReturn

from IPython.core.error import UsageError
from IPython.core.magic import Magics, cell_magic, magics_class
from IPython.core.magic_arguments import argument, argument_group, magic_arguments

from labkit.compiler.messages import abridged
from labkit.core.module import Module, compile, listed
from labkit.foreign.scripted import run_program
from labkit.results.errors import CompileError, CompileWarning
from labkit.support.words import counted

_ONLY_WITH_RUN = (
    "backend",
    "devices",
    "trace",
    "seed",
    "timeout",
    "may_fail",
    "keep_going",
    "ignore",
    "schedules",
)
_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|\\.|\S)+""")
# The word after one of these is its value, even if that begins with a dash.
_TAKE_A_VALUE = """--options -I -L -l -U -include -std --std -gencode -maxrregcount -Xcompiler
    -Xlinker -Xptxas""".split()
# These concern only host code, which a cell without --run leaves out.
_FOR_HOST_CODE = re.compile(r"-O\d$|-g$|-L|-l(?!ineinfo)|-Xcompiler|-Xlinker")


class _Uncompiled:
    """What a failed cell leaves in its variable, so that its earlier text is not run unawares."""

    def __init__(self, variable: str) -> None:
        self._message = f"the %%cuda cell for {variable} did not compile. Mend it, and run it again"

    def __repr__(self) -> str:
        return f"<{self._message}>"

    def __getitem__(self, name: str) -> NoReturn:
        raise CompileError(self._message)

    def __getattr__(self, name: str) -> NoReturn:
        raise (CompileError if hasattr(Module, name) else AttributeError)(self._message)


class ProgramFailed(Exception):
    def _render_traceback_(self) -> list[str]:
        """For IPython: the findings have been shown, and labkit's own frames do not matter."""
        return [f"ProgramFailed: {self}"]


@magics_class
class CudaMagics(Magics):
    shell: Any

    @magic_arguments()
    @argument("name", nargs="?", help="the variable to set: `module`, or `program` with --run")
    @argument("--arch", "-arch", help="the target, such as sm_100a")
    @argument("-D", dest="defines", action="append", default=[], metavar="NAME[=VALUE]")
    @argument("--options", action="append", help='for the compiler, as in --options "-O2 more.cu"')
    @argument("--run", action="store_true", help="build a whole program, and run its main")
    @argument_group("with --run", "The program's own arguments come last, after --")
    @argument("--backend", help="emulator (the default), or gpu, which checks nothing")
    @argument("--devices", type=int, metavar="N", help="emulate N cards")
    @argument("--trace", action="append", metavar="KERNEL", help="its name, or a launch's number")
    @argument("--seed", type=int, help="the order in which the emulator runs warps")
    @argument("--schedules", type=int, metavar="N", help="try N seeds for each launch")
    @argument("--keep-going", action="store_true", default=None, help="past bad addresses")
    @argument("--ignore", action="append", metavar="KIND[:LINE]", help="set these findings aside")
    @argument("--timeout", type=float, metavar="SECONDS")
    @argument("--may-fail", action="store_true", default=None, help="go on to the next cell anyway")
    @cell_magic
    def cuda(self, line: str, cell: str) -> None:
        """Compile the cell as CUDA C++. Any other flag, such as -G or -I, goes to the compiler."""
        try:
            words = _words(line)
            end = words.index("--") if "--" in words else len(words)
            options, flags = self.cuda.parser.parse_known_args(_with_values_joined(words[:end]))
            flags += [flag for each in options.options or () for flag in shlex.split(each)]
            args = words[end + 1 :]
            options.name = options.name or ("program" if options.run else "module")
            if not options.name.isidentifier():
                raise UsageError(f"{options.name!r} cannot be the name of a variable")
            source = "\n" * self._lines_above(cell) + cell
            if options.run:
                self._run(source, options, flags, args)
            elif args or any(getattr(options, each) is not None for each in _ONLY_WITH_RUN):
                raise UsageError("without --run, %%cuda takes only a name and the compiler's flags")
            else:
                self._compile(source, options, flags)
        except ValueError as error:
            raise UsageError(str(error)) from None

    def _compile(self, source: str, options: argparse.Namespace, flags: list[str]) -> None:
        pairs = (define.partition("=") for define in options.defines)
        defines = {name: value if equals else None for name, equals, value in pairs}
        flags = [each for each in _with_values_joined(flags) if not _FOR_HOST_CODE.match(each)]
        folders = [each[2:].removeprefix("=") for each in flags if each.startswith("-I")]
        others = [each for each in flags if not each.startswith("-I")]
        name = f"{options.name}.cu"
        self.shell.user_ns[options.name] = _Uncompiled(options.name)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", CompileWarning)  # they are part of the report
            module = compile(
                source, options.arch, defines, include_dirs=folders, options=others, name=name
            )
        self.shell.user_ns[options.name] = module
        if module.warnings:
            print(abridged(module.warnings, "warning"), end="\n\n")
        print(_report(options.name, module))

    def _run(
        self, source: str, options: argparse.Namespace, flags: list[str], args: list[str]
    ) -> None:
        flags = [*(f"-D{each}" for each in options.defines), *flags]
        self.shell.user_ns[options.name] = None  # an earlier result must not pass for this one's
        try:
            with redirect_stderr(sys.stdout):  # a notebook keeps the order only within one stream
                result = run_program(
                    source,
                    args,
                    arch=options.arch,
                    devices=1 if options.devices is None else options.devices,
                    options=flags,
                    backend=options.backend,
                    trace=[int(each) if each.isdigit() else each for each in options.trace or ()],
                    seed=options.seed or 0,
                    timeout=options.timeout,
                    keep_going=bool(options.keep_going),
                    ignore=options.ignore,
                    schedules=1 if options.schedules is None else options.schedules,
                    name=f"{options.name}.cu",
                )
        except CompileError as error:
            if not options.may_fail:
                raise
            print(f"It was not built: {error}")
            return
        self.shell.user_ns[options.name] = result
        if (result.returncode or result.errors) and not options.may_fail:
            raise ProgramFailed(result)
        print(result)

    def _lines_above(self, cell: str) -> int:
        """As the editor counts: the %%cuda line, and the blank ones that IPython has dropped."""
        typed = self.shell.history_manager.input_hist_raw[-1].rstrip()
        above = typed.removesuffix(cell.rstrip())
        return above.count("\n") if above != typed and "%%cuda" in above else 1


def _words(line: str) -> list[str]:
    """As a shell would read it, but without --run, a macro's value keeps its quotes."""
    if "--run" in line.split():
        return shlex.split(line)
    words = _WORD.findall(line)
    return [
        word if before == "-D" or word.startswith("-D") else shlex.split(word)[0]
        for before, word in pairwise(["", *words])
    ]


def _with_values_joined(words: list[str]) -> list[str]:
    joined: list[str] = []
    for word in words:
        if joined and joined[-1] in _TAKE_A_VALUE:
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def _report(variable: str, module: Module) -> str:
    kernels = list(module)
    made = f"{counted(len(kernels), 'kernel')} for {module.arch}: {', '.join(kernels)}"
    lines = [f"{variable} has {made}" if kernels else f"{variable} has no kernel"]
    if templates := module.templates:
        lines[0] += "" if kernels else " yet"
        example = f'{variable}["{templates[0]}<...>"]'
        lines.append(f"A template is compiled when it is named, as {example}: {listed(templates)}")
    elif not kernels:
        lines[0] += ". A kernel begins with __global__ void"
    if module.left_out:
        lines.append(f"Left out as host code: {listed(module.left_out)}")
    if "main" in module.left_out:
        launch = f'{variable}["{kernels[0] if kernels else "name"}"](grid, block, args)'
        lines.append(f"main was not run. Add --run, or launch a kernel from Python: {launch}")
    return "\n".join(lines)
