"""The `%%cuda` cell, which `import labkit` or `%load_ext labkit` switches on."""

import warnings
from typing import Any, NoReturn

from IPython.core.error import UsageError
from IPython.core.magic import Magics, cell_magic, magics_class
from IPython.core.magic_arguments import argument, magic_arguments, parse_argstring

from labkit.compiler.messages import abridged
from labkit.core.module import Module, compile, listed
from labkit.results.errors import CompileError, CompileWarning
from labkit.support.words import counted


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


@magics_class
class CudaMagics(Magics):
    shell: Any

    @magic_arguments()
    @argument("name", nargs="?", default="module", help="the variable that gets the module")
    @argument("--arch", help="the target, such as sm_100a")
    @argument("-D", dest="defines", action="append", default=[], metavar="NAME[=VALUE]")
    @cell_magic
    def cuda(self, line: str, cell: str) -> None:
        """Compile the cell as CUDA C++."""
        options = parse_argstring(self.cuda, line)
        if not options.name.isidentifier():
            raise UsageError(f"{options.name!r} cannot be the name of a variable")
        pairs = (define.partition("=") for define in options.defines)
        defines = {name: value if equals else None for name, equals, value in pairs}
        source = "\n" * self._lines_above(cell) + cell
        self.shell.user_ns[options.name] = _Uncompiled(options.name)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", CompileWarning)  # they are part of the report
            try:
                module = compile(source, options.arch, defines, name=f"{options.name}.cu")
            except ValueError as error:
                raise UsageError(str(error)) from None
        self.shell.user_ns[options.name] = module
        if module.warnings:
            print(abridged(module.warnings, "warning"), end="\n\n")
        print(_report(options.name, module))

    def _lines_above(self, cell: str) -> int:
        """As the editor counts: the %%cuda line, and the blank ones that IPython has dropped."""
        typed = self.shell.history_manager.input_hist_raw[-1].rstrip()
        above = typed.removesuffix(cell.rstrip())
        return above.count("\n") if above != typed and "%%cuda" in above else 1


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
        lines.append(f"main was not run. Launch a kernel from Python: {launch}")
    return "\n".join(lines)
