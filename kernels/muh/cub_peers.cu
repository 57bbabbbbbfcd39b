// CUB's own device-wide algorithms, as peers for the benchmark. They launch from host code, so nvcc
// builds this file. Each first says, when `scratch` is null, how many bytes of it are needed.
#include <cub/device/device_memcpy.cuh>
#include <cub/device/device_reduce.cuh>
#include <cub/device/device_scan.cuh>
#include <cub/version.cuh>

extern "C" {

int version() { return CUB_VERSION; }

int reduce(void* scratch, size_t* bytes, cudaStream_t stream, size_t size, const float* in,
           float* out) {
  return cub::DeviceReduce::Sum(scratch, *bytes, in, out, int(size), stream);
}

int scan(void* scratch, size_t* bytes, cudaStream_t stream, size_t size, const float* in,
         float* out) {
  return cub::DeviceScan::InclusiveSum(scratch, *bytes, in, out, int(size), stream);
}

int batch_memcpy(void* scratch, size_t* bytes, cudaStream_t stream, size_t count, void** sources,
                 void** destinations, const int* sizes) {
  return cub::DeviceMemcpy::Batched(scratch, *bytes, sources, destinations, sizes, count, stream);
}
}
