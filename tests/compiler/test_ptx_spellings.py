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


def test_the_last_line_needs_no_newline():
    for padding in range(16):
        assert "k" in labkit.load_ptx(ptx(STORE + " " * padding).rstrip())


EXPRESSIONS = """
    1+2*3<<1; 1<<65; -8>>1; -8U>>1; -7/2; -7/2U; -7 % 3; (7 % 3)-5<0; ~7>>1; (.s64)~7>>1; !0+1; !5;
    (.u64)-8>>1; (-8&-1)>>1; 1|2^3&4; 1|2==2; 3>2>1; -1<0U; 2&&3; 0||0; 1?2:0?3:4; (1?-1:0U)>0;
    0xffffffffffffffff>0; 0x1e+010-0b11; WARP_SZ>=32; 1.5!=2.5; 0d4000000000000000*2.0>3.0
""".split(";")
REALS = ["1.0/3.0", "-(1.5+2e-1)", ".5*3.", "(0d3FF0000000000001)"]


@pytest.mark.parametrize(("t", "expressions"), [("u64", EXPRESSIONS), ("f64", REALS)])
def test_a_constant_expression_has_the_value_that_ptxas_gives_it(t, expressions):
    body = ".reg .b64 v;"
    for n, expression in enumerate(expressions):
        body += f"mov.{t} v, {expression}; st.b64 [%rd1+16*{n}], v;"
        body += f"ld.global.b64 v, [table+8*{n}]; st.b64 [%rd1+16*{n}+8], v;"
    module = labkit.load_ptx(ptx(body, f".global .{t} table[] = {{{', '.join(expressions)}}};"))
    out = np.zeros((len(expressions), 2), np.uint64)
    module["k"](1, 1, (out,), check=True)
    assert np.array_equal(out[:, 0], out[:, 1])
    assert out[:, 0].tobytes() in module._binary.cubin  # which holds ptxas's own table


def test_an_initial_value_can_be_a_byte_of_an_expression_or_an_address_plus_one():
    top = ".global .u8 a[3] = {1, 2, 0xFF00(1000+900)}; .global .u64 p = generic(a)+(4>>1);"
    body = ".reg .b64 v; ld.global.u64 v, [p]; ld.u8 v, [v]; st.u32 [%rd1], v;"
    out = np.zeros(1, np.int32)
    labkit.load_ptx(ptx(body, top))["k"](1, 1, (out,), check=True)
    assert out[0] == 1900 >> 8
