"""Whatever is done to PTX, the answer is a run, or an error of labkit's own that has a line."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import labkit
from labkit.support.paths import ROOT

PTX = (ROOT / "tests/data/triton/sm100_gluon_a_tmem.ptx").read_text()
PIECES = re.findall(r"[\w%$]+|\s+|.", PTX)
ODDITIES = ["", "{", "}", ";", "[", "-1", "99999999999999999999", "/*", '"', "\0", "é", "@"]


def load_and_launch(text):
    try:
        module = labkit.load_ptx(text)
    except labkit.CompileError as error:
        assert re.search(r"module\.ptx\(\d+\)|no \.target line", str(error)), error
        return
    for name in module:
        arrays = np.ones(8192, np.uint16), np.ones(4096, np.uint16), np.ones(8192, np.float32)
        try:
            module[name](1, 128, (*arrays, None, None), 32768, timeout=5)
        except labkit.KernelError as error:
            assert error.findings[-1].sites
        except (TypeError, ValueError) as refusal:  # the signature or the block size has changed
            assert re.search(r"args\[\d\] of|takes \d arguments|block of", str(refusal))


@settings(max_examples=25)
@given(st.integers(0, len(PTX)))
def test_cut_short(length):
    load_and_launch(PTX[:length])


@settings(max_examples=120)
@given(st.randoms(use_true_random=False))
def test_mangled(random):
    pieces, at = list(PIECES), random.randrange(len(PIECES))
    alike = [each for each in PIECES if each[:2] == pieces[at][:2]]  # these often still assemble
    pieces[at] = random.choice(random.choice([ODDITIES, PIECES, alike, alike]))
    load_and_launch("".join(pieces))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (".target sm_100a", ".target sm_"),
        (".target sm_100a", ".target sm_999"),
        (".version 8.8", ""),
        ("ret;", "bra nowhere;"),
        (".address_size 64", ".address_size 32"),
        ("ret;\n}", "ret;"),
    ],
)
def test_damage_to_the_frame(old, new):
    assert old in PTX
    with pytest.raises(labkit.CompileError, match=r"module\.ptx\(\d+\)|no \.target line"):
        labkit.load_ptx(PTX.replace(old, new))
