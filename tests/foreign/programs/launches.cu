// Every way to launch, and what the runtime says of a kernel.
#include <cooperative_groups.h>
#include "show.h"
namespace cg = cooperative_groups;

struct Pair { int* where; double scale; char term; };
template <int N> __global__ void store(Pair pair) { *pair.where = N * pair.scale + pair.term; }
__global__ void __launch_bounds__(256) tiled(int* out) {
    __shared__ int tile[5000];
    tile[threadIdx.x] = threadIdx.x;
    __syncthreads();
    *out = tile[*out];
}
__global__ void across_grid(int* out) {
    atomicAdd(out, 1);
    cg::this_grid().sync();
    if (cg::this_grid().thread_rank() == 0) *out *= 2;
}
__global__ void cluster_size(int* out) { if (cg::this_grid().thread_rank() == 0) *out = cg::this_cluster().num_blocks(); }
__global__ void __cluster_dims__(2, 2) fixed(int* out) { if (cg::this_grid().thread_rank() == 0) *out = cg::this_cluster().num_blocks(); }
__global__ void dependent(int* out) { cudaGridDependencySynchronize(); *out += 1; }

int* out;
int result() { cudaDeviceSynchronize(); return *out; }

int main() {
    cudaMallocManaged(&out, 4);
    Pair pair = {out, 1.5, 7};
    store<2><<<1, 1>>>(pair);
    VALUE(result());
    void *by_value[] = {&pair}, *pointer[] = {&out};
    SHOW(cudaLaunchKernel((void*)store<4>, 1, 1, by_value));
    VALUE(result());
    SHOW(cudaLaunchCooperativeKernel((void*)across_grid, 3, 32, pointer));
    VALUE(result());

    cudaLaunchAttribute attribute = {cudaLaunchAttributeCooperative};
    attribute.val.cooperative = 1;
    cudaLaunchConfig_t config = {dim3(8), dim3(32), 0, 0, &attribute, 1};
    SHOW(cudaLaunchKernelEx(&config, across_grid, out));
    VALUE(result());
    attribute = {cudaLaunchAttributeClusterDimension};
    attribute.val.clusterDim = {4, 1, 1};
    SHOW(cudaLaunchKernelEx(&config, cluster_size, out));
    VALUE(result());
    int count, size;
    SHOW(cudaOccupancyMaxActiveClusters(&count, cluster_size, &config));
    VALUE(count > 0);
    SHOW(cudaOccupancyMaxPotentialClusterSize(&size, cluster_size, &config));
    VALUE(size);
    fixed<<<dim3(2, 2), 32>>>(out);
    VALUE(result());
    attribute = {cudaLaunchAttributeProgrammaticStreamSerialization};
    attribute.val.programmaticStreamSerializationAllowed = 1;
    config.gridDim = config.blockDim = 1;
    SHOW(cudaLaunchKernelEx(&config, dependent, out));
    VALUE(result());

    cudaFuncAttributes about;
    SHOW(cudaFuncGetAttributes(&about, tiled));
    VALUE(about.sharedSizeBytes), VALUE(about.localSizeBytes), VALUE(about.numRegs);
    VALUE(about.maxThreadsPerBlock), VALUE(about.ptxVersion), VALUE(about.binaryVersion);
    VALUE(about.maxDynamicSharedSizeBytes), VALUE(about.preferredShmemCarveout);
    cudaFuncGetAttributes(&about, fixed);
    VALUE(about.clusterDimMustBeSet), VALUE(about.requiredClusterWidth), VALUE(about.requiredClusterDepth);
    for (int threads : {32, 100, 256})
        for (int shared : {0, 20000, 40000}) {
            cudaOccupancyMaxActiveBlocksPerMultiprocessor(&count, tiled, threads, shared);
            printf("%d threads and %d bytes: %d blocks\n", threads, shared, count);
        }
    SHOW(cudaOccupancyMaxPotentialBlockSize(&count, &size, store<2>));
    VALUE(count), VALUE(size);
    SHOW(cudaFuncSetCacheConfig(tiled, cudaFuncCachePreferShared));

    cudaDeviceProp card;
    cudaGetDeviceProperties(&card, 0);
    VALUE(card.major), VALUE(card.minor), VALUE(card.multiProcessorCount), VALUE(card.maxGridSize[1]);
    VALUE(card.sharedMemPerBlockOptin), VALUE(card.l2CacheSize), VALUE(card.clusterLaunch);
    cudaDeviceGetAttribute(&count, cudaDevAttrMaxSharedMemoryPerMultiprocessor, 0);
    cudaRuntimeGetVersion(&size);
    VALUE(count), VALUE(size);
    cudaFree(out);
}
