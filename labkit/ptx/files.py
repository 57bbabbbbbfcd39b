"""The source files that PTX's line information names, for a caller that need not parse it."""

import re

_DIRECTIVE = re.compile(r'\.file\s+(\d+)\s+"([^"]*)"')


def numbered_files(ptx: str) -> list[tuple[str, str]]:
    """The number and the name in each `.file` directive, in order."""
    return _DIRECTIVE.findall(ptx)


def file_names(ptx: str) -> list[str]:
    return [name for _, name in numbered_files(ptx)]
