"""An extension that uses PyTorch's usual helpers. The tests of findings import it for its kernels."""

import torch
from torch.utils.cpp_extension import load_inline

CUDA = r"""
#include <ATen/cuda/Atomic.cuh>
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>
#include <ATen/cuda/CUDAEvent.h>

template <typename T>
__global__ void scale_kernel(const T* x, T* y, float factor, int count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) y[i] = x[i] * factor;
}

__global__ void row_sum_kernel(torch::PackedTensorAccessor32<float, 2, torch::RestrictPtrTraits> x, float* sums) {
  gpuAtomicAdd(&sums[blockIdx.x], x[blockIdx.x][threadIdx.x]);
}

torch::Tensor scale(torch::Tensor x, double factor, int64_t count, int64_t threads) {
  TORCH_CHECK(x.is_cuda(), "x must be on the GPU");
  const at::cuda::OptionalCUDAGuard guard(device_of(x));
  auto y = torch::empty_like(x);
  AT_DISPATCH_FLOATING_TYPES_AND_HALF(x.scalar_type(), "scale", [&] {
    scale_kernel<<<(count + threads - 1) / threads, threads, 0, at::cuda::getCurrentCUDAStream()>>>(
        x.data_ptr<scalar_t>(), y.data_ptr<scalar_t>(), factor, count);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
  });
  return y;
}

// It names no stream, so it runs on the default one.
torch::Tensor row_sums(torch::Tensor x) {
  auto sums = torch::zeros({x.size(0)}, x.options());
  row_sum_kernel<<<x.size(0), x.size(1)>>>(x.packed_accessor32<float, 2, torch::RestrictPtrTraits>(), sums.data_ptr<float>());
  return sums;
}

torch::Tensor copy_on_another_stream(torch::Tensor x) {
  auto y = torch::empty_like(x);
  auto own = c10::cuda::getCurrentCUDAStream(), other = c10::cuda::getStreamFromPool();
  at::cuda::CUDAEvent ready, copied;
  ready.record(own);
  ready.block(other);
  {
    c10::cuda::CUDAStreamGuard guard(other);
    AT_CUDA_CHECK(cudaMemcpyAsync(y.data_ptr(), x.data_ptr(), x.nbytes(), cudaMemcpyDeviceToDevice, other));
    y.add_(1);
    c10::cuda::CUDACachingAllocator::recordStream(x.storage().data_ptr(), other);
    copied.record();
  }
  copied.block(own);
  return y;
}

int64_t multiprocessors() { return at::cuda::getCurrentDeviceProperties()->multiProcessorCount; }
"""

DECLARATIONS = """
torch::Tensor scale(torch::Tensor x, double factor, int64_t count, int64_t threads);
torch::Tensor row_sums(torch::Tensor x);
torch::Tensor copy_on_another_stream(torch::Tensor x);
int64_t multiprocessors();
TORCH_LIBRARY(small_kernels, library) { library.def("scale", scale); }
"""

FUNCTIONS = ["scale", "row_sums", "copy_on_another_stream", "multiprocessors"]
kernels = load_inline("small_kernels", DECLARATIONS, CUDA, functions=FUNCTIONS)

if __name__ == "__main__":
    x = torch.arange(6.0, device="cuda")
    for dtype in (torch.float16, torch.float32, torch.float64):
        print(kernels.scale(x.to(dtype), 0.1, 6, 4))
    print(
        kernels.row_sums(x.view(2, 3).t()),
        kernels.copy_on_another_stream(x),
        kernels.multiprocessors(),
    )
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = kernels.scale(x + 1, 2, 6, 4)
    x.mul_(10)
    graph.replay()
    print(y)
    for tensor, threads in ((x.cpu(), 4), (x.long(), 4), (x, 2048)):
        try:
            kernels.scale(tensor, 1, 6, threads)
        except RuntimeError as error:
            print(str(error).splitlines()[0])
