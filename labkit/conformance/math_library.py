"""CUDA's math library and everyday expressions, a kernel for each.

They are long runs of ordinary compiler output, which lean on the approximate instructions and on
the products that ptxas fuses. Each expression can use the numbers a, b, c and d, and the integer n.
"""

from typing import Any

import numpy as np

from labkit.conformance import inputs
from labkit.conformance.outcome import Outcome, digest
from labkit.core.module import compile

THREADS = 256

# C++ picks the float or the double form of each of these by its arguments.
_OF_ONE = """
    acos acosh asin asinh atan atanh cbrt ceil cos cosh cospi cyl_bessel_i0 cyl_bessel_i1 erf erfc
    erfcinv erfcx erfinv exp exp10 exp2 expm1 floor j0 j1 lgamma log log10 log1p log2 logb nearbyint
    normcdf normcdfinv rcbrt rint round rsqrt sin sinh sinpi sqrt tan tanh tgamma trunc y0 y1
""".split()
_OF_TWO = "atan2 fdim fmax fmin fmod hypot nextafter pow remainder".split()
_FUNCTIONS = [*(f"{name}(a)" for name in _OF_ONE), *(f"{name}(a, b)" for name in _OF_TWO)]
_OTHERS = "rhypot@(a, b); norm3d@(a, b, c); rnorm3d@(a, b, c); norm4d@(a, b, c, d)"
_OTHERS += "; rnorm4d@(a, b, c, d); jn@(n, a); yn@(n, a); ldexp@(a, 40 * n); pow(a, n)"
_INTRINSICS = """
    __expf(a); __exp10f(a); __logf(a); __log2f(a); __log10f(a); __powf(a, b); __sinf(a); __cosf(a);
    __tanf(a); __tanhf(a); __fdividef(a, b); fdividef(a, b); __frsqrt_rn(a); __frcp_rn(a);
    __fsqrt_rn(a); __saturatef(a); __expf(a) + b; __fdividef(a, b) + c; __logf(a) - b; __sinf(a) - b
"""
_ARITHMETIC = """
    a * b + c; a * b - c; a - b * c; 1 - a * a; a * b - c * d; a * b + c * d; a + c * (b - a);
    (1 - c) * a + c * b; b * b - 4 * a * c; a / 8 - b * b; a + b + c - 6 * d;
    ((a * b - c) * b - d) * b - a; -(a * b) - c; (a * b - c) * (a * b - d); (a * b - c) / (a * b);
    a / b; a / b + c; c - a / b; a / 3 - b; a / b - c / d; 1 / a; 1 / a - b * c; a * b - c / d
"""
_LAYERS = """
    1 / (1 + exp(-a)); a / (1 + exp(-a)); exp(a - b); exp(a * b - c); exp(a) - exp(b);
    log(1 + exp(a)); log1p(exp(a)); a * tanh(log1p(exp(a)));
    a / 2 * (1 + tanh(T(0.79788456) * (a + T(0.044715) * a * a * a))); a * cos(c) - b * sin(c);
    a * rsqrt(b * b + T(1e-5)); (a - b) / sqrt(c * c + T(1e-5)) * d; a - b * c / (sqrt(d * d) + 1);
    sqrt(a * a + b * b); sqrt(-2 * log(fabs(a))) * cospi(2 * b); -a * log(fabs(a)) - b;
    b * (1 - tanh(a) * tanh(a)); fmax(a, b) + log(exp(a - c) + exp(b - c));
    pow(fabs(a), T(2.4)) - b; T(0.5) * a * (1 + erf(a * T(0.70710678)));
    a * (1 + erf(a * T(0.70710678))) * T(0.5);
    a * (1 + tanh(T(0.79788456) * (a + T(0.044715) * a * a * a))) / 2; a * b / 8; a / b * 4
"""
_OF_HALVES = "hexp hexp2 hexp10 hlog hlog2 hlog10 hsin hcos hsqrt hrsqrt hrcp htanh".split()
_HALF_ARITHMETIC = "a * b + c; a * b - c; a - b * c; a * b - c * d; a * b + c * d; a / b; a / b + c"


def _listed(*texts: str) -> list[str]:
    return [" ".join(each.split()) for text in texts for each in text.split(";")]


_HALVES = [*(f"{name}(a)" for name in _OF_HALVES), *_listed(_HALF_ARITHMETIC)]
_SINGLES = _FUNCTIONS + _listed(_OTHERS.replace("@", "f"), _INTRINSICS, _ARITHMETIC, _LAYERS)
_DOUBLES = _FUNCTIONS + _listed(_OTHERS.replace("@", ""), _ARITHMETIC, _LAYERS)
# For each case: the type in PTX and in C++, the expressions, and the compiler's options.
LIBRARIES: dict[str, tuple[str, str, list[str], list[str]]] = {
    "math_single": ("f32", "float", _SINGLES, []),
    "math_single_fast": ("f32", "float", _SINGLES, ["--use_fast_math"]),
    "math_double": ("f64", "double", _DOUBLES, []),
    "math_half": ("f16", "__half", _HALVES, []),
    "math_half_fast": ("f16", "__half", _HALVES, ["--use_fast_math"]),
    "math_bfloat16": ("bf16", "__nv_bfloat16", _HALVES, []),
    "math_bfloat16_fast": ("bf16", "__nv_bfloat16", _HALVES, ["--use_fast_math"]),
}


def _operands(kind: str) -> np.ndarray:
    """[operand, thread]: mostly everyday sizes, and then the edges and any bits at all."""
    rng, dtype = inputs.generator(f"math {kind}"), inputs.FLOAT_DTYPES[kind]
    sizes = rng.choice([2**-6, 1, 1, 1, 4, 4, 16, 128], THREADS - 64)
    everyday = inputs.narrowed(rng.uniform(-0.5, 1, (inputs.OPERANDS, len(sizes))) * sizes, dtype)
    unusual = inputs.operands(kind, 768)[:, ::12].astype(f"u{everyday.itemsize}")
    return np.concatenate([everyday, unusual.view(dtype)], axis=1)


def _source(cpp_type: str, expressions: list[str]) -> str:
    kernels = (
        f"__global__ void k{number}(const T* in, T* out) {{ OPERANDS; out[t] = {expression}; }}\n"
        for number, expression in enumerate(expressions)
    )
    return f"""#include <cuda_bf16.h>
        #include <cuda_fp16.h>
        using T = {cpp_type};
        #define OPERANDS [[maybe_unused]] const int t = threadIdx.x, n = t % 5; \\
            [[maybe_unused]] const T* own = in + t; [[maybe_unused]] const T a = own[0], \\
            b = own[{THREADS}], c = own[{2 * THREADS}], d = own[{3 * THREADS}]
        {"".join(kernels)}"""


def evaluated(library: str, arch: str = "sm_90a", **options: Any) -> Outcome:
    kind, cpp_type, expressions, flags = LIBRARIES[library]
    module, given = compile(_source(cpp_type, expressions), arch, options=flags), _operands(kind)
    bits, results = f"u{given.itemsize}", {}
    for number, expression in enumerate(expressions):
        out = np.zeros_like(given[0])
        run = module[f"k{number}"](1, THREADS, (given, out), **options)
        out[np.isnan(out)] = np.nan  # which NaN survives depends on how ptxas orders operands
        results[expression] = out.view(bits)

    def place(_: str, index: tuple[int, ...]) -> str:
        return f"thread {index[0]}, from {' '.join(map(hex, given.view(bits)[:, index[0]]))}"

    return Outcome(results, digest(given), run, place)
