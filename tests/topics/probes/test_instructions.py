import math

import numpy as np
import pytest

from labkit.topics import probes
from labkit.topics.probes import chains, instructions
from labkit.topics.probes.sass import Sass
from tests.sweeps import sweep


def emulated(text):
    return probes.instruction(text, probes.Stopwatch("sm_90a", "emulator"))


TYPED = [
    ("fma.rn.f32", "fma.rn.f32 d, d, b, c;", "FFMA"),
    (" mul.rn.f64 %fd3, %fd1, %fd2; // mine", "mul.rn.f64 %fd3, %fd3, %fd2;", "DMUL"),
    ("bar.sync", "bar.sync 0;", "BAR.SYNC.DEFER_BLOCKING"),
    ("shfl.sync.bfly.b32", "shfl.sync.bfly.b32 x, x, 1, 31, -1;", "SHFL.BFLY"),
    ("ld.shared.u32", "ld.shared.u32 d, [d];", "LDS"),
    ("div.approx.f32 d, a, b", "div.approx.f32 d, a, d;", "MUFU.RCP"),
    ("vote.sync.any.pred p, q, -1", "vote.sync.any.pred p, p, -1;", "VOTE.ANY"),
    ("ld.global.u64 x, [x]", "ld.global.u64 x, [x];", "LDG.E.64"),
    ("atom.shared.exch.b32 d, [a], b", "atom.shared.exch.b32 d, [a], d;", "ATOMS.EXCH"),
    (
        "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {d}, [a]",
        "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {d}, [d];",
        "LDSM.16.M88",
    ),
]


@pytest.mark.parametrize(("text", "ptx", "opcode"), sweep(TYPED, quick=[TYPED[0], TYPED[7]]))
def test_what_is_typed_becomes_a_chain_of_that_instruction(text, ptx, opcode, backend):
    cost = probes.instruction(text, probes.Stopwatch("sm_90a", backend))
    assert cost.ptx == ptx
    assert [sass.work()[opcode] for sass in cost.sass.values()] == [256, 256]
    if backend == "gpu":
        assert 4 <= cost.latency < 100 and 1 < cost.throughput <= 128
        assert f"{cost.latency:.1f} cycles" in repr(cost) and "<table>" in cost._repr_html_()
    else:
        assert math.isnan(cost.latency) and math.isnan(cost.throughput)
        assert "cycle" not in cost._repr_html_() and "Only a GPU" in repr(cost)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("add.u32 x, x, a", "merged some of the copies: 256 instructions became about 13"),
        ("xor.b32 x, x, a", "removed the chain"),
        ("div.approx.f32 x, x, a", r"does part of it \(.*MUFU.*\) once"),
        ("mad.wide.u32 x, a, b, x", "cut the chain"),
        ("mul.lo.u32 t, a, b; xor.b32 x, x, t", "`mul.lo.u32 t, a, b;` reads nothing that changes"),
        ("setp.lt.f32 p, a, b", "a different width from each of its inputs"),
        ("bar.sync 1, 64", "every thread is waiting"),
        ("frobnicate.f32 x, x", "does not assemble for sm_90a"),
        ("bra again", "jumps out of the chain"),
        ('add.u32 x, x, 1"); //', "is not a PTX instruction"),
        ("FFMA R0, R0, R1, R2", "is not a PTX instruction"),
        (" ; ", "not 0"),
        ("add.u32 x, x, a;" * 9, "not 9"),
        ("x" * 1001, "the limit is 1,000"),
        (7, "give PTX in quotes"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_figure_that_would_be_wrong_is_refused_with_the_reason(text, reason):
    with pytest.raises(probes.Refused, match=reason):
        emulated(text)


def test_the_timed_kernel_computes_what_numpy_does(backend):
    chain, watch = chains.parse("mad.lo.u32 x, x, a, b"), probes.Stopwatch("sm_90a", backend)
    kernel = watch.compile("chain.cu", chain.macros(1))["chains<1, 256>"]
    values = np.random.default_rng(0).integers(2**32, size=(32, 3), dtype=np.uint64) | 1
    x, a, b = values.T.astype(np.uint32)
    timed = watch.time(kernel, 32, (values, np.zeros(128, np.uint8)), 2, shared_mem=128, launches=1)
    for _ in range(256 * timed.rounds):
        x = x * a + b
    assert values[:, 0].tolist() == x.tolist()


def test_a_chain_that_ends_in_the_wrong_place_gives_no_figure(monkeypatch):
    monkeypatch.setattr(instructions, "_why_not_whole", lambda chain, module: "")
    monkeypatch.setattr(instructions, "_timed", lambda module, n: module[f"chains<{n}, 1>"])
    with pytest.raises(RuntimeError, match="gave a wrong result"):
        emulated("fma.rn.f32")


@pytest.mark.parametrize(
    ("lines", "depth"),
    [
        (["FADD R0, R0, R1", "MOV R2, R0", "FADD R0, R2, R1"], 2),
        (["FADD R0, R4, R1", "FADD R0, R4, R1", "FADD R2, R2, R1"], 1),
        (["FSETP.GT.AND P0, PT, R0, R1, PT", "FSEL R0, R2, R3, P0", "SHFL.UP PT, R1, R0, 0x1"], 3),
    ],
)
def test_depth_counts_the_instructions_that_wait_in_turn(lines, depth):
    assert Sass(tuple(lines)).depth() == depth
