"""Numbers in sentences."""

import sys
from collections.abc import Sequence
from itertools import starmap, zip_longest


def plural(count: float, one: str, many: str = "") -> str:
    """The form of a word that goes with `count`: `plural(n, "is", "are")`."""
    return one if count == 1 else many or f"{one}s"


def counted(count: float, one: str, many: str = "") -> str:
    """As in `1 variant` and `1,024 variants`."""
    return f"{count:,} {plural(count, one, many)}"


def listed(items: Sequence[str], last_word: str = "and") -> str:
    """As in `1, 2 or 4`."""
    if len(items) < 2:
        return "".join(items)
    return f"{', '.join(items[:-1])} {last_word} {items[-1]}"


def aligned(rows: Sequence[Sequence[object]], left: int = 1) -> str:
    """A table as plain text. The first `left` columns are set to the left, and the others right."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip_longest(*cells, fillvalue="")]

    def padded(column: int, cell: str) -> str:
        return cell.ljust(widths[column]) if column < left else cell.rjust(widths[column])

    return "\n".join("  ".join(starmap(padded, enumerate(row))).rstrip() for row in cells)


def place_in_file(file: str, line: int) -> str:
    """The file can be a notebook's cell, whose temporary name means nothing to a reader."""
    shell = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
    cell = shell and shell.compile.format_code_name(file)
    return f"{' '.join(cell)}, line {line}" if cell else f"{file}:{line}"
