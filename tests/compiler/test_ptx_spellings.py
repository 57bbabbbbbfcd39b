"""What ptxas accepts is read as ptxas reads it, however it is laid out or its numbers are spelled."""

import numpy as np
import pytest

import labkit
from labkit.ptx.parser import parse

PTX = """.version 8.0
.target sm_90
.address_size 64
{top}
.visible .entry k(.param .u64 out) {attributes} {{
.reg .b64 %rd<2>;
ld.param.u64 %rd1, [out];
{body}
ret;
}}
.file 1 "k.cu"
"""
STORE = "st.u32 [%rd1], 7;"


def ptx(body=STORE, top="", attributes=""):
    return PTX.format(top=top, attributes=attributes, body=body)


@pytest.mark.parametrize(
    "text",
    [
        ptx(f".loc 1 1 0 {STORE}"),
        ptx(f".loc 1 1 0 {STORE}").replace("\n", " "),
        ptx(f".loc 1\n1\n0\n{STORE}"),
        ptx(f".loc 0x1 WARP_SZ 0 {STORE}"),
        ptx(f'.pragma "nounroll"; {STORE}'),
        ptx(".reg .b32/**/v; mov.b32/**/v, 7; st.u32 [%rd1], v;"),
        ptx(".reg .b32 %r<WARP_SZ>; mov.b32 %r31, 7; st.u32 [%rd1], %r31;"),
        ptx(".reg .b32 %r<0x10>; mov.b32 %r15, 7; st.u32 [%rd1], %r15;"),
        ptx(
            ".reg .b32 v; ld.global.u32 v, [b + 4]; st.u32 [%rd1], v;",
            top='.file 2 "a.h", 1, 2 .global .u32 a = 1, b[2] = {5, 7}, c;',
        ),
    ],
)
def test_no_code_is_lost(text):
    out = np.zeros(1, np.int32)
    labkit.load_ptx(text)["k"](1, 1, (out,), check=True)
    assert out[0] == 7


@pytest.mark.parametrize("spelling", ["32", "0x20", "040", "0b100000", "32U", "WARP_SZ"])
def test_every_spelling_of_a_number(spelling):
    module = parse(
        ptx(
            f".loc 1 {spelling} 0 {STORE}",
            top=f".global .align {spelling} .b8 table[{spelling}];",
            attributes=f".maxntid {spelling}, 1, 1",
        )
    )
    (table,), kernel = module.variables, module.kernels["k"]
    assert (table.size, table.align, kernel.dimensions("maxntid")) == (32, 32, (32, 1, 1))
    assert kernel.instructions[1].locations == (("k.cu", 32),)
