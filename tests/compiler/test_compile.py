from pathlib import Path

import numpy as np
import pytest

import labkit

TEMPLATES = """
enum class Mode { Plain, Twice };
namespace lib { template <int N, Mode M = Mode::Plain> __global__ void put(int* out) { *out = M == Mode::Twice ? 2 * N : N; }
__global__ void inner(int* out) { *out = -1; } }
template <int N> __global__ void gemm(int* out) { *out = N + HD; }
template __global__ void gemm<1>(int*);
__global__ void same(int*) {}
__global__ void same(float*) {}
"""

NVCC_PROGRAM = r"""#include <cuda_runtime.h>
#include <algorithm>
#include <cassert>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <float.h>
#include <iostream>
#include <limits>
#include <stdint.h>
#include <vector>
#define CHECK(call) do { if ((call) != cudaSuccess) exit(1); } while (0)
using namespace std;
static int launches = 0; struct { int n; } counter; const float NINE = 9.0f;
constexpr int twice(int x) { return 2 * x; }
std::vector<float> make(int n) { std::vector<float> v(n); for (auto& x : v) { x = rand(); } return v; }
struct Timer {
  int ticks;
 public:
  Timer() : ticks{0} { printf("}"); }
  __device__ static int seven() { return 7; }
};
void check(const std::vector<float>& v, cudaStream_t stream = 0);
__global__ void work(std::int32_t* out, size_t n) {
  __shared__ uint8_t box[twice(4)];
  box[0] = std::min(twice(3), Timer::seven());
  out[0] = box[0] + std::sqrt(NINE) + (FLT_MAX < INFINITY) + (std::numeric_limits<int8_t>::max() == INT8_MAX);
  out[n] = 0;
}
template <class T> static void launch(T* out) { work<<<1, 1>>>(out, 0); ++launches; }
int main(int argc, char** argv) {  // a } in a comment
#ifdef NEVER
  cout << '{';
#endif
  int* out; CHECK(cudaMalloc(&out, 4));
	launch(out);
  constexpr auto same = [](int x) { return x; };
  return same(0);
}
"""


def value_from(kernel, *rest):
    out = np.zeros(2, np.int32)
    kernel(1, 1, (out, *rest), check=True)
    return out[0]


def test_kernels_go_by_the_names_in_the_source():
    module = labkit.compile(TEMPLATES, defines={"HD": 64}, instantiate=["lib::put<3, Mode::Twice>"])
    names = [
        "gemm<1>",
        "gemm< 64 >",
        "lib::put<3, Mode::Twice>",
        "lib::put<5>",
        "lib::inner",
        "inner",
    ]
    assert [value_from(module[name]) for name in names] == [65, 128, 6, 5, -1, -1]
    assert "gemm<1>" in module and "gemmILi64E" in module["gemm<64>"].ptx
    with pytest.raises(KeyError, match=r"no kernel 'gem'.*gemm<1>"):
        module["gem"]
    with pytest.raises(KeyError, match="several kernels"):
        module["same"]
    with pytest.raises(
        labkit.CompileError, match="no kernel can be made from the name gemm<float>"
    ):
        module["gemm<float>"]


@pytest.mark.slow
def test_a_program_for_nvcc_compiles_and_keeps_its_line_numbers():
    work = labkit.compile(NVCC_PROGRAM)["work"]
    assert value_from(work, 1) == 6 + 3 + 1 + 1
    with pytest.raises(labkit.KernelError) as caught:
        value_from(work, 2)
    assert caught.value.findings[0].sites[0].line == 30


def test_host_code_in_a_header_is_left_out_too(tmp_path):
    (tmp_path / "util.h").write_text(
        """#pragma once
        #include <iostream>
        inline void die(const char* why) { std::cerr << why; }
        __host__ __device__ inline int three() { return 3; }"""
    )
    source = '#include <util.h>\n#include "./util.h"\n__global__ void k(int* o) { *o = three(); }'
    assert value_from(labkit.compile(source, include_dirs=[tmp_path])["k"]) == 3


def test_a_helper_that_lacks_device_is_explained():
    with pytest.raises(
        labkit.CompileError, match=r"(?s)helper.*left out at kernel\.cu\(1\).*__device__"
    ):
        labkit.compile("int helper() { return 1; }\n__global__ void k(int* o) { *o = helper(); }")


@pytest.mark.parametrize(
    "header",
    [
        "cuda_fp16.h",
        "cuda_bf16.h",
        "mma.h",
        "cuda.h",
        "cuda/ptx",
        pytest.param("cub/block/block_reduce.cuh", marks=pytest.mark.slow),
        pytest.param("cooperative_groups.h", marks=pytest.mark.slow),
    ],
)
def test_nvidias_headers_work_beside_the_stand_ins(header):
    source = f"#include <cstdint>\n#include <math.h>\n#include <{header}>\n__global__ void k() {{}}"
    assert "k" in labkit.compile(source)


def test_an_error_is_shown_at_its_source_line():
    with pytest.raises(
        labkit.CompileError, match=r'kernel\.cu\(2\): error: identifier "y"'
    ) as caught:
        labkit.compile("__global__ void k() {\n  int x = y;\n}")
    assert "int x = y;" in str(caught.value)


@pytest.mark.parametrize(
    ("instruction", "arch", "has_it"),
    [
        ("tcgen05.wait::st.sync.aligned;", "sm_90a", "sm_100a"),
        ("tcgen05.wait::st.sync.aligned;", "sm_100", "sm_100a"),
        ("wgmma.fence.sync.aligned;", "sm_100a", "sm_90a"),
        ("fence.proxy.async;", "sm_80", "sm_90"),
    ],
)
def test_an_instruction_that_the_target_lacks_names_one_that_has_it(instruction, arch, has_it):
    source = f'__global__ void k() {{\n\n  asm volatile("{instruction}");\n}}'
    with pytest.raises(labkit.CompileError, match=rf'(?s)kernel\.cu\(3\).*arch="{has_it}"'):
        labkit.compile(source, arch)


def test_code_that_crashes_the_compiler_costs_only_an_error():
    crash = '__global__ void k() { __shared__ long b; asm("mbarrier.init.shared.b64 [%0], %1;" :: "l"(__cvta_generic_to_shared(&b)), "r"(0)); }'
    with pytest.raises(labkit.CompileError, match="crashed"):
        labkit.compile(crash, "sm_100a")
    assert "k" in labkit.compile("__global__ void k() { /* after the crash */ }")


def test_ptx_sass_and_resources():
    source = """__global__ void small() {}
    __global__ void __maxnreg__(24) hungry(volatile double* io) {
      __shared__ volatile int box[100];
      double kept[40];
      for (int i = 0; i < 40; ++i) kept[i] = io[i];
      for (int i = 0; i < 40; ++i) io[i] = kept[39 - i];
      box[threadIdx.x] = 1;
    }"""
    module = labkit.compile(source, "sm_90a")
    small, hungry = module["small"].resources, module["hungry"].resources
    assert (small.spill_stores, small.shared_bytes) == (0, 0) and small.registers > 0
    assert (hungry.registers, hungry.shared_bytes) == (24, 400) and hungry.spill_stores > 0
    assert ".target sm_90a" in module.ptx and str(Path.cwd()) not in module.ptx
    assert (
        "STS" in module.sass
        and "STS" in module["hungry"].sass
        and "STS" not in module["small"].sass
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252"])
def test_files_as_editors_save_them(tmp_path, encoding):
    folder = tmp_path / "my kernels é"
    folder.mkdir()
    (folder / "größe.cuh").write_bytes(
        "__device__ int peek(int* p) {\r\n return p[5]; }".encode(encoding)
    )
    name = (
        "größe.cuh"
        if encoding != "cp1252"
        else (folder / "größe.cuh").rename(folder / "a.cuh").name
    )
    text = f'// café\r\n#include "{name}"\r\n__global__ void k(int* o) {{\r\n  *o = peek(o);\r\n}}\r\nint main() {{}}'
    (folder / "é.cu").write_bytes(text.encode(encoding))
    with pytest.raises(labkit.KernelError) as caught:
        value_from(labkit.compile(folder / "é.cu")["k"])
    site = caught.value.findings[0].sites[0]
    assert (site.file, site.line, site.source) == ("é.cu", 4, "*o = peek(o);")


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"source": "kernel.cu"}, ValueError, "Path"),
        ({"source": Path("absent.cu")}, FileNotFoundError, "absent.cu"),
        ({"source": b""}, TypeError, "bytes"),
        ({"source": "a\0b"}, labkit.CompileError, "NUL"),
        ({"source": '#include "absent.cuh"'}, labkit.CompileError, "absent.cuh"),
        ({"arch": "hopper"}, ValueError, "sm_90a"),
        ({"arch": "sm_12"}, labkit.CompileError, "sm_12"),
        ({"defines": {"a b": 1}}, ValueError, "macro name"),
        ({"options": ["-I/somewhere"]}, ValueError, "include_dirs"),
        ({"options": ["--nonsense"]}, labkit.CompileError, "nonsense"),
    ],
)
def test_bad_input_is_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        labkit.compile(**{"source": ""} | arguments)


def test_ptx_from_elsewhere(backend):
    ptx = labkit.compile("__global__ void k(int* o, float x) { *o = x; }", "sm_75").ptx
    foreign = ptx.replace(".version 9.0", ".version 9.4").replace("sm_75", "sm_52")
    out = np.zeros(1, np.int32)
    labkit.load_ptx(foreign)["k"](1, 1, (out, 3), backend=backend)
    assert out[0] == 3


def test_ptx_with_no_signature_takes_what_fits():
    put = labkit.load_ptx(""".version 8.0
        .target sm_80
        .address_size 64
        .entry put(.param .u64 out, .param .u32 value) .reqntid 1 {
            .reg .b64 p; .reg .b32 v;
            ld.param.u64 p, [out]; ld.param.u32 v, [value];
            st.global.u32 [p + 2*2 - 4], v;
        }""")["put"]
    assert [value_from(put, n) for n in (-5, 2**32 - 1)] == [-5, -1]
    with pytest.raises(ValueError, match="does not fit"):
        value_from(put, 2**32)
    with pytest.raises(ValueError, match=r"requires a block of \(1, 1, 1\)"):
        put(1, 2, (None, 0))
    with pytest.raises(labkit.KernelError, match=r"module\.ptx:7"):
        put(1, 1, (None, 0), check=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hello", "not PTX"),
        (".version 8.0\n.target sm_80\n.entry k() {\nnonsense;\n}", r"module\.ptx\(4\)"),
    ],
)
def test_broken_ptx_is_refused(text, message):
    with pytest.raises(labkit.CompileError, match=message):
        labkit.load_ptx(text)
