"""Ordinary files, written for nvcc: their host code goes, and none of their device code does."""

import re

import numpy as np
import pytest

import labkit

pytestmark = pytest.mark.filterwarnings("error::labkit.CompileWarning")

KERNEL = "__global__ void k(float* a) { a[0] = 1; }\n"

EXTENSION = r"""#include <torch/extension.h>
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAException.h>
#include "cublas_v2.h"
#include <cudaTypedefs.h>
#include <curand.h>
#include <strings.h>
#include <string>
#include <vector>
#define KERNEL(name) __global__ void name(float* a)
#define INSTANCE(n) template __global__ void fill<n>(float*);
using namespace torch::indexing;
using std::vector;
typedef cublasHandle_t Handle;
static Handle handle;
const int WARM_UP = 3;
const uint SCALE = 2;
enum class Mode : int { Fast };
struct Config { std::string name; std::vector<int> sizes; Config() : name{"x"}, sizes(3) {} };
struct Pair {
  float x, y;
  std::string describe() const { return std::to_string(x); }
  __host__ __device__ float sum() const { return x + y; }
};
constexpr int label_length() { return std::string("abc").size(); }
template <int N> __global__ void fill(float* a) { a[0] = N * SCALE + Pair{1, 2}.sum(); }
INSTANCE(4)
namespace ops { extern "C" {
#ifdef OLD
void run(PFN_cuTensorMapEncodeTiled encode) {
#else
void run(Config config) {
#endif
  for (int i = 0; i < WARM_UP; ++i) fill<4><<<1, 1>>>(nullptr);
}
KERNEL(by_macro) { a[0] = sizeof(Pair); }
} }
torch::Tensor forward(torch::Tensor x, curandGenerator_t random) {
  AT_DISPATCH_FLOATING_TYPES(x.scalar_type(), "f", ([&] { C10_CUDA_KERNEL_LAUNCH_CHECK(); }));
  return x;
}
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("forward", &forward); }
"""


def result_of(kernel, size=1):
    out = np.zeros(size, np.float32)
    kernel(1, 1, (out,), check=True)
    return out.tolist()


def test_host_libraries_do_not_stop_kernels_that_do_not_use_them():
    module = labkit.compile(EXTENSION)
    assert sorted(module) == ["by_macro", "fill<4>"]
    assert result_of(module["fill<4>"]) + result_of(module["by_macro"]) == [11, 8]
    assert {"forward", "Config", "handle", "cublas_v2.h"} <= set(module.left_out)
    assert "Pair" not in module.left_out and "left out as host code" in repr(module)
    with pytest.raises(KeyError, match=r"'forward'.*left out as host code.*fill<\.\.\.>"):
        module["forward"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            "__global__ void k(flaot* a) { a[0] = 1; }",
            r'^kernel\.cu\(1\): error: identifier "flaot"',
        ),
        ("template <int N> __global__ void k(flaot* a) {}\nint main() {}", "flaot"),
        ("#define K(n) __global__ void n\nK(k)(flaot* a) {}\nint main() {}", "flaot"),
        ("__device__ flaot f() { return 1; }\nint main() {}", "flaot"),
        ("__constant__ flaot table[2];\nint main() {}", "flaot"),
        ("_global_ void k(int* a) {}\nint main() {}", "_global_ meant to be __global__"),
        ("__globl__ void k(int* a) {}", "__globl__ meant to be __global__"),
        ("global void k(int* a) {}", "global meant to be __global__"),
        ("_device_ float f(float x) { return x; }", "_device_ meant to be __device__"),
        ("__global__ void größe(int* a) {}", "unrecognized token"),
        ("struct A { int x; }\n__global__ void k(A* a) {}\nint main() {}", r"kernel\.cu\(2\)"),
        ("__global__ void k(int* a) { } a[0] = 1; }\nint main() {}", "expected a declaration"),
        ("constexpr int TILE = BLOK * 2;\n" + KERNEL, "BLOK"),
        ("static_assert(sizeof(int) == 8);\nint main() {}", "static assertion"),
        (
            "template <class T> struct S { int n = 1; };\ntemplate <> struct S<int> { flaot n; };\n"
            "__global__ void k(int* a) { *a = S<int>().n; }\nint main() {}",
            "flaot",
        ),
        (
            "struct P { flaot x; };\ntypedef P Q;\n__global__ void k(Q* q) {}\nint main() {}",
            r"Q was left out at kernel\.cu\(2\).*P was left out.*flaot",
        ),
        ("int n = 3;\n__global__ void k(int* a) { *a = n; }", r"n was left out.*__device__"),
        (
            "#include <cublas_v2.h>\n__global__ void k(cublasHandle_t h) {}",
            "cublasHandle_t.*cublas_v2.h was left out",
        ),
        (
            "#include <torch/types.h>\n__global__ void k(at::Half* a) {}",
            r"kernel\.cu\(2\).*torch/types.h was left out",
        ),
        ("#include <vector>\n__global__ void k() { std::vector<int> v; }", "for host code only"),
        ("#include <mine.h>\n" + KERNEL, r"mine\.h.*include_dirs"),
    ],
)
def test_a_mistake_in_device_code_is_never_taken_for_host_code(source, message):
    with pytest.raises(labkit.CompileError, match=f"(?s){message}") as caught:
        labkit.compile(source)
    assert "JIT" not in str(caught.value)


def test_a_kernel_with_no_mark_gets_a_warning():
    with pytest.warns(labkit.CompileWarning, match="there is no kernel. fill is not marked"):
        labkit.compile("__kernel void fill(int* a) { a[0] = 1; }")
    with pytest.warns(labkit.CompileWarning, match=r"kernel\.cu\(2\).*add uses threadIdx"):
        assert list(labkit.compile(KERNEL + "void add(int* a) { a[threadIdx.x]++; }")) == ["k"]


@pytest.mark.parametrize(
    "source",
    [
        KERNEL + "/* 主函数入口 */\tint counter; /* é */ void declared();",
        "\ufeff" + KERNEL,
        KERNEL.replace("\n", "\r") + "int main() {}\r",
        KERNEL + 'int main() { const char* s = R"x(\n}")\n#endif\n)x"; k<<<1, 1>>>(0); }',
        KERNEL + "#if 0\nvoid old() { it's {\n#endif\nint main() { return '}'; }",
        '#define URL "a/*b" // {\nint main() { // \\\n }\n}\n' + KERNEL + "/* */",
        "int main() {}" + KERNEL,
        KERNEL.replace("__global__", "__attribute__((global))") + "int main() {}",
        "#ifndef __linux__\n#error unsupported\n#endif\n" + KERNEL,
    ],
)
def test_however_the_text_is_written(source):
    assert result_of(labkit.compile(source)["k"]) == [1]


def test_a_mark_on_the_declaration_holds_for_the_definition():
    source = "__device__ int one();\nint one() { return 1; }\nint main() {}\n"
    with pytest.warns(labkit.CompileWarning, match="redeclared without __device__"):
        assert result_of(labkit.compile(source + KERNEL.replace("1", "one()"))["k"]) == [1]


def test_a_header_of_the_users_own_is_not_taken_for_a_host_librarys(tmp_path):
    (tmp_path / "signal.h").write_text("#define LEVEL 5")
    source = "#include <signal.h>\n__global__ void k(float* a) { *a = LEVEL; }\nint main() {}"
    assert result_of(labkit.compile(source, include_dirs=tmp_path)["k"]) == [5]


@pytest.mark.parametrize("first", ["assert.h", "cassert", "cfloat", "float.h", "climits", "math.h"])
def test_a_header_that_holds_only_macros_can_come_first(first):
    assert list(labkit.compile(f"#include <{first}>\nusing namespace std;\n{KERNEL}")) == ["k"]


def test_math_after_using_namespace_std():
    includes = "#include <cassert>\n#include <iostream>\n#include <cmath>\n"
    kernel = """using namespace std;
    #define ROOT(x) sqrtf(x)
    __global__ void k(float* a) {
      a[0] = sqrt(a[0] + 9) + ROOT(a[1] + 16) + std::fmin(1.f, 2.f) + abs(int(a[2]) - 2);
    }"""
    assert result_of(labkit.compile(includes + kernel)["k"], 3)[0] == 3 + 4 + 1 + 2


def test_names_that_nvcc_knows_with_no_include():
    module = labkit.compile(
        """constexpr float LOWEST = -INFINITY;
    __global__ void k(float* a) {
      const uint i = 2; uint8_t small = 255;
      a[0] = LOWEST; a[1] = NAN; a[i] = M_PI; a[3] = INT_MAX / small;
    }
    __global__ void later() { cudaGridDependencySynchronize(); }""",
        "sm_90a",
    )
    wanted = np.array([-np.inf, np.nan, np.pi, (2**31 - 1) // 255], np.float32)
    np.testing.assert_array_equal(result_of(module["k"], 4), wanted)
    assert "griddepcontrol.wait" in module.ptx


def test_a_source_for_nvrtc_keeps_its_own_meaning_for_those_names():
    source = """using uint = unsigned char; constexpr float INFINITY = 7;
    __global__ void k(float* a) { *a = sizeof(uint) + INFINITY; }"""
    assert result_of(labkit.compile(source)["k"]) == [8]


def test_what_a_host_header_would_have_brought_along():
    source = """#include <cublas_v2.h>
    typedef __nv_bfloat16 Real;
    template <class T> struct Pack { static constexpr int size = 16 / sizeof(T); };
    __global__ void k(float* a) { *a = Pack<Real>::size + (FLT_MAX > 1); }"""
    assert result_of(labkit.compile(source)["k"]) == [9]


def test_a_template_named_later_shows_only_its_own_warnings():
    source = "__global__ void k() { int idle; }\n"
    source += "constexpr int PAD = 4;\n"
    source += "template <int N> __global__ void t(int* a) { *a = N + PAD; a[1] = 1 << N; }"
    with pytest.warns(labkit.CompileWarning, match="idle"):
        module = labkit.compile(source)
    assert len(module.warnings) == 1
    module["t<1>"]
    with pytest.warns(labkit.CompileWarning, match="shift count") as seen:
        module["t<40>"]
    assert not re.search("idle", str(seen[0].message)) and seen[0].filename == __file__
