import re

import pytest

import labkit
from labkit.paths import ROOT


def test_the_example_works_and_fails_as_it_says():
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)[
        1
    ]
    exec(example, {})
    with pytest.raises(
        labkit.KernelError, match=r"(?s)args\[0\].*kernel.cu:3.*thread \(32, 0, 0\)"
    ):
        exec(example.replace("(1, 32,", "(1, 33,"), {})
