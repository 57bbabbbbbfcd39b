"""The `%%cuda` cell, which `%load_ext labkit` switches on."""

from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import Magics, cell_magic, magics_class
from IPython.core.magic_arguments import argument, magic_arguments, parse_argstring

from labkit.core.module import compile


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
        source = "\n" + cell  # the %%cuda line is line 1, as the editor counts
        module = compile(source, options.arch, defines, name=f"{options.name}.cu")
        self.shell.user_ns[options.name] = module
