"""The emulator fuses the products and sums that ptxas fuses. ptxas's machine code is the witness."""

import random
import re

import ml_dtypes
import numpy as np
import pytest

import labkit
from labkit.topics.probes.sass import Sass

THREADS, INPUTS = 64, "abcde"
SINGLES = np.random.default_rng(0).uniform(0.5, 2, (len(INPUTS), THREADS)).astype(np.float32)


def module_of(bodies, t="f32", arch="sm_90a"):
    """Kernels that load a to e, and in which `out x` stores the next result. T is the type."""
    bits = {"f64": 64, "f32x2": 64, "f16": 16, "bf16": 16}.get(t, 32)
    row, text = THREADS * bits // 8, f".version 9.0\n.target {arch}\n.address_size 64\n"
    for number, body in enumerate(bodies):
        for place in range(len(INPUTS), len(INPUTS) + body.count("out ")):
            body = body.replace("out ", f"st.volatile.global.b{bits} [P+{place * row}], ", 1)
        loads = [f"ld.volatile.global.b{bits} {x}, [P+{n * row}];" for n, x in enumerate(INPUTS)]
        text += f""".visible .entry k{number}(.param .u64 rows) {{
            .reg .b64 P; .reg .b32 i; .reg .pred yes; .reg .b{bits} a, b, c, d, e, p, q, r, t<16>;
            ld.param.u64 P, [rows]; mov.u32 i, %tid.x; mad.wide.u32 P, i, {bits // 8}, P;
            setp.lt.u32 yes, i, {THREADS}; {" ".join(loads)} {body.replace(".T", "." + t)}; ret; }}\n"""
    return labkit.load_ptx(text)


def machine_code(module):
    return dict(re.findall(r"\.text\.(k\d+):(.*?)(?=\n\.text\.|$)", module.sass, re.DOTALL))


def results(kernel, inputs, count, backend="emulator"):
    rows = np.concatenate([inputs, np.zeros_like(inputs, shape=(count, *inputs.shape[1:]))])
    kernel(1, THREADS, (rows,), backend=backend)
    return rows[len(inputs) :]


def random_expressions(seed):
    """Mostly sums of products, so that products compete and have several uses."""
    choose, lines, values, products, unused = random.Random(seed), [], list(INPUTS), [], set()
    for n in range(choose.randint(4, 14)):
        name = choose.choice(["mul"] * 5 + ["add"] * 3 + ["sub"] * 2 + ["neg"])
        pools = [INPUTS, values] + [products] * 4 * (bool(products) and name != "mul")
        operands = [choose.choice(choose.choice(pools)) for _ in range(1 if name == "neg" else 2)]
        lines.append(f"{name}.T t{n}, {', '.join(operands)}")
        values.append(f"t{n}")
        products += [f"t{n}"] if name in ("mul", "neg") else []
        unused = unused - set(operands) | {f"t{n}"}
    kept = [each for each in values[len(INPUTS) :] if each in unused or choose.random() < 0.05]
    return "; ".join(lines + [f"out {each}" for each in kept])


def random_scalings(seed):
    """Products with constant factors, some of which a multiplication can apply by itself."""
    choose, lines, values = random.Random(seed), [], list(INPUTS)
    inputs = choose.sample(INPUTS, len(INPUTS))
    for n in range(choose.randint(2, 5)):
        name = choose.choice(["mul"] * 5 + ["add"])
        constant = choose.choice(["0.125", "0.25", "0.5", "2.0", "4.0", "8.0", "16.0", "-0.5"])
        other = constant if name == "mul" and n and choose.random() < 0.7 else inputs[n]
        lines.append(f"{name}.T t{n}, {', '.join(choose.sample([values[-1], other], 2))}")
        values.append(f"t{n}")
    kept = [each for each in values[len(INPUTS) : -1] if choose.random() < 0.15]
    return "; ".join(lines + [f"out {each}" for each in (*kept, values[-1])])


def run_machine_code(listing, inputs):
    """Just enough of SASS for straight-line float32 arithmetic."""
    registers, stored = {"RZ": np.zeros(THREADS, np.float32)}, []

    def value(operand):
        if operand[0] == "-":
            return -value(operand[1:])
        return registers[operand].astype(np.float64) if operand[0] == "R" else float(operand)

    arithmetic = {"FMUL": np.multiply, "FADD": np.add, "FFMA": lambda a, b, c: a * b + c}
    for n in (2, 4, 8):
        arithmetic[f"FMUL.M{n}"] = lambda a, b, n=n: a * b * n
        arithmetic[f"FMUL.D{n}"] = lambda a, b, n=n: a * b / n
    for line in Sass.of(listing).lines:
        name, _, rest = line.replace(".reuse", "").partition(" ")
        result, *operands = rest.split(", ")
        if name.startswith("LDG"):
            offset = re.search(r"\+(0x\w+)\]", line)
            registers[result] = inputs[int(offset[1], 16) // (4 * THREADS) if offset else 0]
        elif name.startswith("STG"):
            stored.append(registers[operands[0]])
        elif name in arithmetic:
            registers[result] = arithmetic[name](*map(value, operands)).astype(np.float32)
        elif name == "MOV" and operands[0] in registers:
            registers[result] = registers[operands[0]]
        elif name == "MOV" and operands[0].startswith("0x"):
            registers[result] = np.full(THREADS, int(operands[0], 16), np.uint32).view(np.float32)
    return stored


@pytest.mark.parametrize(
    ("arch", "seeds"),
    [
        ("sm_90a", range(25)),
        *(
            pytest.param(arch, range(100 * n, 100 * n + 100), marks=pytest.mark.slow)
            for n, arch in enumerate(["sm_80", "sm_90a", "sm_100a", "sm_120a"], 1)
        ),
    ],
)
def test_random_expressions_give_what_their_machine_code_gives(arch, seeds):
    assert_as_machine_code(list(map(random_expressions, seeds)), SINGLES, arch)


def assert_as_machine_code(bodies, inputs, arch):
    module = module_of(bodies, arch=arch)
    listings = machine_code(module)
    for number, body in enumerate(bodies):
        expected = run_machine_code(listings[f"k{number}"], inputs)
        assert np.array_equal(results(module[f"k{number}"], inputs, len(expected)), expected), body
    return module


# Only a product that is subnormal shows whether it was rounded before it was scaled.
TINY = SINGLES * np.float32([[1], [1], [1], [1], [2**-129]])


@pytest.mark.parametrize(
    ("arch", "seeds"),
    [("sm_90a", range(25)), pytest.param("sm_100a", range(100, 300), marks=pytest.mark.slow)],
)
def test_random_scalings_give_what_their_machine_code_gives(arch, seeds):
    module = assert_as_machine_code(list(map(random_scalings, seeds)), TINY, arch)
    assert "FMUL.D" in module.sass and "FMUL.M" in module.sass


# Each computes e * a * 8.
SCALINGS = [
    "mul.T p, e, a; mov.b32 q, p; mov.T t0, 0f41000000; mul.T r, t0, q; out r",
    "mul.rn.T p, e, a; mul.T r, p, 8.0; out r",
    "mul.T p, e, a; mul.rn.T r, p, 8.0; out r",
    "mul.T p, e, a; div.full.T r, p, 0.125; out r",
    "mul.T p, e, a; @yes mul.T c, p, 8.0; out c",
    "@yes mul.T e, e, a; mul.T r, e, 8.0; out r",
    "mul.T p, e, a; @yes bra SKIP; bar.sync 0; SKIP: mul.T r, p, 8.0; out r",
    "mul.T p, e, a; neg.T q, p; mul.T r, q, 8.0; neg.T t0, r; out t0",
]


def test_what_lies_before_a_scaling_decides_as_it_does_for_ptxas(backend):
    module = module_of(SCALINGS)
    listings = machine_code(module)
    once, twice = (TINY[4].astype(float) * TINY[0] * 8).astype(np.float32), TINY[4] * TINY[0] * 8
    assert not np.array_equal(once, twice)
    for number, body in enumerate(SCALINGS):
        expected = once if "FMUL.M8" in listings[f"k{number}"] else twice
        assert np.array_equal(results(module[f"k{number}"], TINY, 1, backend)[0], expected), body


# Each computes a * b - c, with something else nearby.
SURROUNDINGS = [
    "mul.T p, a, b; sub.T r, p, c; out r",
    "mul.rn.T p, a, b; sub.T r, p, c; out r",
    "mul.T p, a, b; sub.rn.T r, p, c; out r",
    "mul.ftz.T p, a, b; sub.T r, p, c; out r",
    "mul.ftz.T p, a, b; sub.ftz.T r, p, c; out r",
    "mul.T a, a, b; mov.b32 b, a; sub.T a, b, c; out a",
    "mul.T p, a, b; mul.T q, p, 0fBF800000; add.T r, q, c; neg.T r, r; out r",
    "mul.T p, a, b; bar.sync 0; sub.T r, p, c; out r",
    "mul.T p, a, b; @yes sub.T c, p, c; out c",
    "@yes mul.T a, a, b; sub.T r, a, c; out r",
    "mul.T p, a, b; @yes ld.volatile.global.b32 d, [P]; sub.T r, p, c; out r",
    "mul.T p, a, b; fence.acq_rel.gpu; sub.T r, p, c; out r",
    "mul.T p, a, b; @!yes bra SKIP; sub.T r, p, c; out r; SKIP: bar.sync 0",
    "mul.T p, a, b; sub.T r, p, c; out r; @yes bra SKIP; out p; SKIP: bar.sync 0",
    "mul.T p, a, b; rem.s32 i, i, d; sub.T r, p, c; out r; out i",
]


def is_fused(result, a, b, c):
    once, twice = (a.astype(float) * b - c).astype(np.float32), a * b - c
    assert np.array_equal(result, once) != np.array_equal(result, twice)
    return np.array_equal(result, once)


def test_what_lies_between_the_two_decides_as_it_does_for_ptxas(backend):
    module = module_of(SURROUNDINGS)
    listings = machine_code(module)
    for number, body in enumerate(SURROUNDINGS):
        result = results(module[f"k{number}"], SINGLES, 2, backend)[0]
        assert is_fused(result, *SINGLES[:3]) == ("FFMA" in listings[f"k{number}"]), body


@pytest.mark.parametrize(
    ("t", "dtype", "shape"),
    [
        ("f16", np.float16, ()),
        ("bf16", ml_dtypes.bfloat16, ()),
        ("f16x2", np.float16, (2,)),
        ("bf16x2", ml_dtypes.bfloat16, (2,)),
        ("f32x2", np.float32, (2,)),
    ],
)
def test_every_narrow_type_is_fused(t, dtype, shape):
    module = module_of(SURROUNDINGS[:1], t, "sm_100a")
    inputs = np.random.default_rng(0).uniform(0.5, 2, (5, THREADS, *shape)).astype(dtype)
    assert re.search("[FH]FMA2", module.sass) and not re.search("[FH]ADD2", module.sass)
    a, b, c = inputs[:3].astype(float)
    assert np.array_equal(results(module["k0"], inputs, 1)[0], (a * b - c).astype(dtype))


def test_a_fused_double_keeps_the_low_half_of_its_product(backend):
    a, b = 1 + np.arange(THREADS) * 2.0**-30, np.full(THREADS, 1 + 2.0**-30)
    inputs = np.stack([a, b, a + 2.0**-30, a, a])
    (result,) = results(module_of(SURROUNDINGS[:1], "f64")["k0"], inputs, 1, backend)
    assert np.array_equal(result, np.arange(THREADS) * 2.0**-60)


@pytest.mark.parametrize(
    "options", [[], ["--use_fast_math"], ["--fmad=false"], ["-Xptxas=--fmad=false"], ["-G"]]
)
def test_the_compilers_options_decide_as_they_do_for_ptxas(options, backend):
    source = """__global__ void k(float (*rows)[64]) {
      rows[5][threadIdx.x] = rows[0][threadIdx.x] * rows[1][threadIdx.x] - rows[2][threadIdx.x];
    }"""
    module = labkit.compile(source, "sm_90a", options=options)
    result = results(module["k"], SINGLES, 1, backend)[0]
    assert is_fused(result, *SINGLES[:3]) == ("FFMA" in module.sass)
