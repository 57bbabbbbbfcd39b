// The driver's encoders, called directly and through an entry point.
#include <cuda.h>
#include <cudaTypedefs.h>
#include <cuda/barrier>
#include <cuda/ptx>
#include "show.h"

__global__ void corner(const __grid_constant__ CUtensorMap map, float* out) {
    __shared__ alignas(1024) float tile[8][32];
    __shared__ uint64_t full;
    namespace ptx = cuda::ptx;
    ptx::mbarrier_init(&full, 1);
    ptx::fence_proxy_async();
    int32_t at[] = {32, 8};
    ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, tile, &map, at, &full);
    ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, &full, sizeof tile);
    for (long long start = clock64(); clock64() - start < 1000000000;)
        if (ptx::mbarrier_try_wait_parity(&full, 0)) { *out = tile[3][5]; return; }
}

void dump(const CUtensorMap& map) {
    for (int n = 1; n < 8; n++) printf("%016llx%c", ((unsigned long long*)&map)[n], n < 7 ? ' ' : '\n');
}

int main() {
    float host[16 * 64], *data, *out;
    for (int n = 0; n < 16 * 64; n++) host[n] = n;
    cudaMalloc(&data, sizeof host), cudaMallocManaged(&out, 4);
    cudaMemcpy(data, host, sizeof host, cudaMemcpyHostToDevice);
    PFN_cuTensorMapEncodeTiled_v12000 found;
    cudaDriverEntryPointQueryResult status;
    SHOW(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void**)&found, 12000, cudaEnableDefault, &status));
    VALUE(status);
    CUtensorMap map;
    cuuint64_t sizes[] = {64, 4, 4}, strides[] = {256, 1024}, rows[] = {64, 16};
    cuuint32_t box[] = {32, 8}, steps[] = {1, 1, 1};
    auto encode = [&](auto function, int type, void* address, int swizzle, int promotion) {
        return function(&map, CUtensorMapDataType(type), 2, address, rows, strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                        CUtensorMapSwizzle(swizzle), CUtensorMapL2promotion(promotion), CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    };
    for (int type = 0; type < 13; type++) VALUE(encode(cuTensorMapEncodeTiled, type, data, 0, type % 4)), dump(map);
    VALUE(encode(found, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, data + 1, 0, 0));
    VALUE(encode(found, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, data, CU_TENSOR_MAP_SWIZZLE_32B, 0));
    VALUE(cudaGetLastError());
    VALUE(encode(found, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, data, CU_TENSOR_MAP_SWIZZLE_128B, 0));
    corner<<<1, 1>>>(map, out);
    SHOW(cudaDeviceSynchronize());
    VALUE(*out);
    VALUE(cuTensorMapReplaceAddress(&map, data + 64));
    VALUE(*(float**)&map - data);
    int lower[] = {-1}, upper[] = {-1};
    VALUE(cuTensorMapEncodeIm2col(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 3, data, sizes, strides, lower, upper, 16, 8, steps,
                                  CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_64B, CU_TENSOR_MAP_L2_PROMOTION_NONE,
                                  CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
    dump(map);
    SHOW(cudaGetDriverEntryPointByVersion("cuNoSuchFunction", (void**)&found, 12000, cudaEnableDefault, &status));
    VALUE(status), VALUE(found);
    cudaFree(data), cudaFree(out);
}
