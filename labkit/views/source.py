"""The lines of a kernel that matter, straight from its file."""

import re
from pathlib import Path

from IPython.display import Markdown


def show_source(path: Path, first: str, last: str = "}") -> Markdown:
    """From the line that contains `first` to the next one that begins with `last`."""
    text = path.read_text(encoding="utf-8")
    pattern = rf"^[^\n]*{re.escape(first)}.*?^{re.escape(last)}[^\n]*"
    match = re.search(pattern, text, re.MULTILINE | re.DOTALL)
    if not match:
        raise ValueError(f"{path.name} has no lines from {first!r} to {last!r}")
    line = text.count("\n", 0, match.start()) + 1
    return Markdown(fenced(f"// {path.name}, from line {line}\n{match[0]}", "c++"))


def fenced(code: str, language: str) -> str:
    fence = "`" * (3 + code.count("`"))
    return f"{fence}{language}\n{code.rstrip()}\n{fence}"
