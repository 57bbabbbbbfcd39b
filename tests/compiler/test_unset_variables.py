"""A variable with no value is found, whatever its type and whatever the optimiser made of it."""

import warnings

import numpy as np
import pytest

import labkit
from labkit.emulator.schedule import trials
from tests.sweeps import sweep

# In each, START is where the value is missing.
HEADER = """#include <cuda_fp16.h>
using real = float;
struct Two { int a, b; };
struct Sum { float total; __device__ void add(float x) { total += x; } };
template <class T, int N> struct Array { T at[N]; __device__ T& operator[](int i) { return at[i]; } };
__device__ void maybe(float x, float& result) { if (x > 5) result = 2; }
__device__ Two made(float x) { Two two START; two.a = 1; if (x > 5) two.b = 1; return two; }
template <class T> __device__ T sum(const float* x) {
  T total START;
  for (int i = 0; i < 4; ++i) total += x[i];
  return total;
}
struct Padded { char flag; double value; };
struct Bits { unsigned low : 3, high : 4; };
struct Tag {};
struct Tagged { Tag tag; int n; };
struct Optional { bool has; float value; };
__device__ Padded padded(float x) { Padded p; p.flag = 1; p.value = x; return p; }
__device__ Optional optional(float x) { Optional o; o.has = x > 5; if (o.has) o.value = x; return o; }
"""
UNSET = {
    "alias": "real v START; for (int i = 0; i < 4; ++i) v += x[i]; *out = v;",
    "one_branch": "decltype(*x + 1) v START; if (*x > 5) v = 2; *out = v;",
    "never_set": "int v START; out[1] = 1; *out = v + (int)*x;",
    "tested": "bool v START; if (*x > 5) v = true; if (v) *out = 1;",
    "compared": "int v START; if (*x > 5) v = 1; if (v == 1) *out = 1;",
    "compared_with_negative": "long v START; if (*x > 5) v = -1; if (v != -1) *out = 1;",
    "switched_on": "int v START; if (*x > 5) v = 3; switch (v) { case 3: *out = 1; }",
    "compared_with_float": "float v START; if (*x > 5) v = 1; if (1 == v) *out = 1;",
    "compared_with_variable": "int v START; if (*x > 5) v = 0; if (v == threadIdx.x + 9) *out = 1;",
    "one_bit": "int v START; if (*x > 5) v = 4; if (v & 4) *out = 1;",
    "in_a_loop": "for (int i = 0; i < 4; ++i) { float v START; if (x[i] > 1) v = 2; out[i] = v; }",
    "in_a_template": "*out = sum<double>(x);",
    "field": "Two two START; two.a = 1; if (*x > 5) two.b = 2; *(int*)out = two.b;",
    "member_function": "Sum s START; s.add(x[0]); s.add(x[1]); *out = s.total;",
    "returned": "*out = made(*x).b;",
    "by_reference": "float v START; maybe(*x, v); *out = v;",
    "captured": "float v START; auto add = [&](int i) { v += x[i]; }; add(0); *out = v;",
    "array": "float v[4] START; for (int i = 0; i < 4; ++i) v[i] += x[i]; *out = v[0] + v[3];",
    "set_in_dead_code": "float v[2] START; bool no = false; if (no) v[1] = 1; *out = v[1];",
    "wrapped_array": "Array<float, 4> v START; for (int i = 0; i < 4; ++i) v[i] += x[i]; *out = v[1];",
    "half_precision": "__half v START; v += __float2half(*x); *out = __half2float(v);",
}
# These need no second run at all.
PLAINLY_SET = {
    "by_a_loop": "float v[4]; for (int i = 0; i < 4; ++i) v[i] = x[i]; *out = v[0] + v[3];",
    "by_braces": "float v[40] = {}; for (int i = 0; i < 40; ++i) v[i] += *x; *out = v[39];",
    "by_a_copy": "auto v = *(Array<float, 4>*)x; Array<float, 40> w{}, u = w; *out = u[9] + v[1];",
    "by_a_call": "float s, c; sincosf(*x, &s, &c); *out = s + c;",
    "by_an_operator": "Array<float, 4> v; for (int i = 0; i < 4; ++i) v[i] = x[i]; *out = v[1];",
    "padding": "Padded p; p.flag = 1; p.value = *x; *(Padded*)out = p;",
    "returned_padding": "*(Padded*)out = padded(*x);",
    "copied_padding": "Padded p; p.flag = 1; p.value = *x; memcpy(out, &p, sizeof p);",
    "bit_fields": "Bits b; b.low = *x; b.high = 2; *(Bits*)out = b;",
    "empty_member": "Tagged t; t.n = *x; *(Tagged*)out = t;",
}
HARMLESS = {
    "not_used": "Optional o = optional(*x); *out = o.has ? o.value : 1;",
    "compared_to_no_effect": "int v; if (*x > 5) v = 1; bool is = v == 1; *out = *x > 5 && is;",
    "set_by_a_lambda": "float v; auto set = [&] { v = *x; }; set(); *out = v;",
    "every_case": "float v; switch ((int)*x & 1) { case 0: v = 1; break; case 1: v = 2; } *out = v;",
    "padding_in_a_second_run": "float v; [&] { v = *x; }();\n*(Padded*)out = padded(v);",
}
POINTER = {"pointer": "const float* p; if (*x > 5) p = x + 1; *out = *p;"}
FOLDED = {"folded": "bool v START; out[1] = 1; if (v) *out = 1;"}


@pytest.fixture(scope="module", params=sweep(["sm_90a", "sm_100a"], quick=["sm_100a"]))
def modules(request, tmp_path_factory):
    """With the mistakes, and with them mended."""
    folder = tmp_path_factory.mktemp("headers")
    (folder / "types.h").write_text(HEADER)
    bodies = UNSET | PLAINLY_SET | HARMLESS | POINTER | FOLDED
    kernels = (
        f"__global__ void {k}(const float* x, float* out) {{ {v} }}" for k, v in bodies.items()
    )
    text = "\n".join(['#include "types.h"', *kernels])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", labkit.CompileWarning)
        return [
            labkit.compile(text, request.param, {"START": start}, include_dirs=folder)
            for start in ("", "{}")
        ]


def verdicts(kernel):
    try:
        run = kernel(1, 1, (np.zeros(4, np.float32), np.zeros(4, np.float32)), check=True)
    except labkit.KernelError as error:
        run = error.run
    return {(each.severity, each.kind) for each in run.findings}


@pytest.mark.parametrize("name", UNSET)
def test_it_is_found_and_its_twin_is_clean(modules, name):
    faulty, mended = modules
    assert ("error", "uninitialized") in verdicts(faulty[name])
    assert not verdicts(mended[name])


def test_one_that_even_unoptimised_code_has_lost_is_a_warning(modules):
    assert [verdicts(each["folded"]) for each in modules] == [{("warning", "uninitialized")}, set()]


@pytest.mark.parametrize("arch", ["sm_90a", "sm_100a"])
@pytest.mark.parametrize("flag", ["int", "bool", "float"])
def test_a_shared_flag_that_the_optimiser_removes(arch, flag):
    text = """template <bool clears> __device__ void search(const float* x, float* out) {
      __shared__ FLAG found;
      if (clears && threadIdx.x == 0) found = 0;
      __syncthreads();
      if (x[threadIdx.x] > 5) found = 1;
      __syncthreads();
      if (found) *out = 1;
    }
    __global__ void faulty(const float* x, float* out) { search<false>(x, out); }
    __global__ void mended(const float* x, float* out) { search<true>(x, out); }
    __global__ void always_set(const float* x, float* out) {
      __shared__ FLAG one;
      if (threadIdx.x == 0) one = 1;
      __syncthreads();
      *out = one;
    }"""
    module = labkit.compile(text, arch, {"FLAG": flag})
    assert verdicts(module["faulty"]) == {("error", "uninitialized")}
    assert not verdicts(module["mended"]) and not verdicts(module["always_set"])


def test_a_pointer(modules):
    assert verdicts(modules[0]["pointer"]) == {("error", "uninitialized")}


@pytest.mark.parametrize("name", PLAINLY_SET | HARMLESS)
def test_no_alarm(modules, name):
    assert not verdicts(modules[0][name])


def test_ordinary_code_is_not_run_a_second_time(modules):
    tried = " ".join(modules[0]._binary.may_use_unset)
    assert not [name for name in PLAINLY_SET if f"{len(name)}{name}P" in tried]


def test_the_second_run_takes_the_branch_of_the_real_target():
    text = """__global__ void k(const float* x, float* out) {
      float v = 0;
    #if __CUDA_ARCH__ == 1000 && defined(__CUDA_ARCH_FEAT_SM100_ALL) && !defined(__CUDACC_DEBUG__)
      float w; if (*x > 5) w = 2; v = w;
    #endif
      *out = v;
    }"""
    assert verdicts(labkit.compile(text, "sm_100a")["k"]) == {("error", "uninitialized")}
    assert not verdicts(labkit.compile(text, "sm_100")["k"])


def test_it_is_found_in_a_large_launch_too():
    text = """__global__ void k(const float* x, float* out) {
      const int i = blockIdx.x * blockDim.x + threadIdx.x;
      float sign;
      if (x[i] < 0) sign = -1;
      out[i] = sign;
    }"""
    x = np.linspace(-1, 1, 2**18, dtype=np.float32)
    with pytest.raises(labkit.KernelError, match="before it has a value"):
        labkit.compile(text)["k"](1024, 256, (x, np.zeros_like(x)), check=True)


def test_a_kernel_that_is_launched_often_is_tried_only_now_and_then(monkeypatch):
    text = """__global__ void k(const float* x, float* out) {
      float v;
      [&] { v = *x; }();
      for (int i = 0; i < 200; ++i) v += 1;
      *out = v;
    }"""
    kernel, tries, try_unoptimised = labkit.compile(text)["k"], [], trials._try_unoptimised
    monkeypatch.setattr(
        trials, "_try_unoptimised", lambda *given: tries.append(1) or try_unoptimised(*given)
    )
    assert not any(verdicts(kernel) for _ in range(40))
    assert 5 < len(tries) < 20
