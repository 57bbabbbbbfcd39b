// Flags, hints, pools and attributes, and what a reset or a host function changes.
#include "show.h"

__managed__ int visits = 5;
__device__ int plain = 5;
__global__ void visit() { visits++, plain++; }
__global__ void nothing() {}
__global__ void __cluster_dims__(2) pair() {}
__global__ void staged(int* x) { __shared__ int tile[4096]; tile[threadIdx.x] = *x; __syncthreads(); *x = tile[0]; }
__global__ void last_barrier() { asm volatile("bar.sync 15, 32;"); }
__global__ void highest_sm(int* x) { int id; asm("mov.u32 %0, %%smid;" : "=r"(id)); atomicMax(x, id); }

const cudaMemLocation HERE = {cudaMemLocationTypeDevice, 0}, HOST = {cudaMemLocationTypeHost}, NOWHERE = {cudaMemLocationTypeDevice, 99};
int *x, *managed, *pinned, number, words[1024];
void* pointer;
size_t size;
cudaStream_t stream;
cudaEvent_t event;

void start() { x = zeros(), stream = new_stream(), event = new_event(), cudaMallocManaged(&managed, 64), cudaMallocHost(&pinned, 64); }

void flags() {
    start();
    unsigned flags;
    cudaStream_t another;
    cudaGetDeviceFlags(&flags), VALUE(flags);
    SHOW(cudaSetDeviceFlags(3));
    SHOW(cudaSetDeviceFlags(0x1000));
    SHOW(cudaSetDeviceFlags(cudaDeviceScheduleBlockingSync));
    cudaGetDeviceFlags(&flags), VALUE(flags);
    SHOW(cudaInitDevice(0, 0, 2));
    SHOW(cudaMallocManaged(&pointer, 0));
    SHOW(cudaMallocManaged(&pointer, 64, 0));
    SHOW(cudaMallocManaged(&pointer, 64, cudaMemAttachSingle));
    SHOW(cudaHostAlloc(&pointer, 64, 8));
    SHOW(cudaHostRegister(words, 64, 0x100));
    SHOW(cudaHostRegister(pinned, 64, 0));
    SHOW(cudaHostRegister(x, 64, 0));
    SHOW(cudaHostRegister(words, 64, 0));
    SHOW(cudaHostUnregister(words + 1));
    SHOW(cudaHostUnregister(pinned));
    SHOW(cudaHostGetDevicePointer(&pointer, pinned, 1));
    SHOW(cudaStreamCreateWithFlags(&another, 2));
    SHOW(cudaEventCreateWithFlags(&event, 8));
    SHOW(cudaEventCreateWithFlags(&event, cudaEventInterprocess));
    SHOW(cudaStreamWaitEvent(stream, event = new_event(), 2));
    SHOW(cudaEventRecordWithFlags(event, stream, 2));
    SHOW(cudaStreamAddCallback(stream, [](cudaStream_t, cudaError_t, void*) {}, nullptr, 1));
    SHOW(cudaStreamAddCallback(stream, nullptr, nullptr, 0));
    SHOW(cudaDeviceSetCacheConfig(cudaFuncCache(9)));
    SHOW(cudaFuncSetCacheConfig((void*)start, cudaFuncCachePreferL1));
    SHOW(cudaDeviceSetLimit(cudaLimit(99), 1));
    SHOW(cudaDeviceSetLimit(cudaLimitStackSize, 1 << 30));
    SHOW(cudaDeviceSetLimit(cudaLimitStackSize, 2001));
    cudaDeviceGetLimit(&size, cudaLimitStackSize), VALUE(size);
    SHOW(cudaMemcpy2D(x, 4, pinned, 4, 8, 1, cudaMemcpyHostToDevice));
    SHOW(cudaMemset2D(x, 4, 0, 8, 2));
    SHOW(cudaMemset2D(x, 4, 0, 8, 1));
    SHOW(cudaMemcpyPeer(x, 0, x + 4, 0, 4));
    SHOW(cudaMemcpyPeer(x, 0, x + 4, 99, 4));
    SHOW(cudaDeviceCanAccessPeer(&number, 0, 0)), VALUE(number);
    SHOW(cudaDeviceEnablePeerAccess(0, 0));
    SHOW(cudaDeviceEnablePeerAccess(99, 0));
    SHOW(cudaDeviceDisablePeerAccess(0));
    SHOW(cudaGetDeviceProperties(nullptr, 0));
}

void hints() {
    start();
    SHOW(cudaMemPrefetchAsync(managed, 64, HOST, 0, stream));
    SHOW(cudaMemPrefetchAsync(managed, 0, HERE, 0));
    SHOW(cudaMemPrefetchAsync(managed, 1 << 24, HERE, 0));
    SHOW(cudaMemPrefetchAsync(managed, 64, HERE, 1));
    SHOW(cudaMemPrefetchAsync(managed, 64, NOWHERE, 0));
    SHOW(cudaMemPrefetchAsync(managed, 64, {}, 0));
    SHOW(cudaMemPrefetchAsync(x, 64, HERE, 0));
    SHOW(cudaMemPrefetchAsync(&visits, 4, HERE, 0));
    SHOW(cudaMemAdvise(managed, 64, cudaMemAdviseSetReadMostly, NOWHERE));
    SHOW(cudaMemAdvise(managed, 64, cudaMemAdviseSetAccessedBy, NOWHERE));
    SHOW(cudaMemAdvise(managed, 64, cudaMemAdviseSetPreferredLocation, HOST));
    SHOW(cudaMemAdvise(managed, 64, cudaMemoryAdvise(9), HERE));
    SHOW(cudaMemAdvise(managed, 0, cudaMemAdviseSetReadMostly, HERE));
    SHOW(cudaMemAdvise(pinned, 64, cudaMemAdviseSetReadMostly, HERE));
    SHOW(cudaStreamAttachMemAsync(stream, managed));
    SHOW(cudaStreamAttachMemAsync(stream, managed, 32));
    SHOW(cudaStreamAttachMemAsync(stream, managed, 0, 3));
    SHOW(cudaStreamAttachMemAsync(0, managed));
    SHOW(cudaStreamAttachMemAsync(stream, x));
    cudaStreamAttrValue value = {};
    value.priority = -2;
    SHOW(cudaStreamSetAttribute(stream, cudaLaunchAttributePriority, &value));
    cudaStreamGetPriority(stream, &number), VALUE(number);
    SHOW(cudaStreamSetAttribute(stream, cudaLaunchAttributeCooperative, &value));
    cudaFree(managed);
    SHOW(cudaMemPrefetchAsync(managed, 64, HERE, 0));
}

size_t figure(cudaMemPool_t pool, cudaMemPoolAttr which) { return size = 0, cudaMemPoolGetAttribute(pool, which, &size), size; }

void pools() {
    start();
    cudaMemPool_t pool, own;
    cudaMemPoolProps properties = {};
    SHOW(cudaDeviceGetDefaultMemPool(&pool, 99));
    cudaDeviceGetDefaultMemPool(&pool, 0);
    SHOW(cudaMemPoolDestroy(pool));
    SHOW(cudaMemPoolCreate(&own, &properties));
    properties.allocType = cudaMemAllocationTypePinned, properties.location = NOWHERE;
    SHOW(cudaMemPoolCreate(&own, &properties));
    properties.location = HERE;
    SHOW(cudaMemPoolCreate(&own, &properties));
    SHOW(cudaDeviceSetMemPool(0, own));
    size = 1 << 30;
    SHOW(cudaMemPoolSetAttribute(own, cudaMemPoolAttrReleaseThreshold, &size));
    SHOW(cudaMemPoolSetAttribute(own, cudaMemPoolAttrUsedMemHigh, &size));
    SHOW(cudaMemPoolSetAttribute(own, cudaMemPoolAttr(99), &size));
    cudaMallocAsync(&pointer, 4096, stream);
    for (int each = 1; each <= 8; each++) printf("attribute %d is %zu\n", each, figure(own, cudaMemPoolAttr(each)));
    cudaFreeAsync(pointer, stream), cudaDeviceSynchronize();
    VALUE(figure(own, cudaMemPoolAttrUsedMemCurrent)), VALUE(figure(own, cudaMemPoolAttrReservedMemCurrent));
    SHOW(cudaMemPoolTrimTo(own, 0)), VALUE(figure(own, cudaMemPoolAttrReservedMemCurrent));
    SHOW(cudaMemPoolDestroy(own));
    cudaDeviceGetMemPool(&own, 0), VALUE(own == pool);
    cudaMallocAsync(&pointer, 4096, stream), cudaFreeAsync(pointer, stream), cudaStreamSynchronize(stream);
    VALUE(figure(pool, cudaMemPoolAttrReservedMemCurrent));
    SHOW(cudaFreeAsync(x, stream));
    SHOW(cudaFreeAsync(managed, stream));
    SHOW(cudaFreeAsync(pinned, stream));
    properties.location = HOST;
    SHOW(cudaMemPoolCreate(&own, &properties));
    SHOW(cudaMallocFromPoolAsync(&x, 64, own, stream));
    cudaStreamSynchronize(stream), *(volatile int*)x = 3, VALUE(*x);
    SHOW(cudaFreeAsync(x, stream));
}

int blocks_of(const void* kernel, int threads) { return cudaOccupancyMaxActiveBlocksPerMultiprocessor(&number, kernel, threads, 0), number; }

cudaError_t launch_with(int which, int value) {
    cudaLaunchAttribute attribute = {cudaLaunchAttributeID(which)};
    attribute.val.priority = value;
    cudaLaunchConfig_t configuration = {dim3(2), dim3(1), 0, 0, &attribute, 1};
    return cudaLaunchKernelEx(&configuration, nothing);
}

void kernels() {
    start();
    SHOW(cudaFuncSetAttribute(nothing, cudaFuncAttributePreferredSharedMemoryCarveout, 101));
    SHOW(cudaFuncSetAttribute(nothing, cudaFuncAttributeClusterSchedulingPolicyPreference, 9));
    SHOW(cudaFuncSetAttribute(pair, cudaFuncAttributeRequiredClusterWidth, 4));
    SHOW(cudaFuncSetAttribute(pair, cudaFuncAttributeRequiredClusterWidth, 2));
    SHOW(cudaFuncSetAttribute(visit, cudaFuncAttributeClusterDimMustBeSet, 1));
    LAUNCH(visit<<<1, 1>>>());
    SHOW(cudaFuncSetAttribute(last_barrier, cudaFuncAttributeRequiredClusterWidth, 2));
    LAUNCH(last_barrier<<<2, 32>>>());
    SHOW(cudaLaunchKernel((void*)staged, 1, 1, nullptr));
    SHOW(launch_with(cudaLaunchAttributePriority, -99));
    SHOW(launch_with(cudaLaunchAttributePreferredSharedMemoryCarveout, 500));
    SHOW(launch_with(cudaLaunchAttributeSynchronizationPolicy, 1));
    SHOW(launch_with(cudaLaunchAttributeClusterDimension, 0));
    SHOW(launch_with(99, 0));
    VALUE(blocks_of((void*)last_barrier, 32));
    for (int carveout : {-1, 0, 20, 50, 100}) {
        cudaFuncSetAttribute(staged, cudaFuncAttributePreferredSharedMemoryCarveout, carveout);
        cudaFuncSetAttribute(nothing, cudaFuncAttributePreferredSharedMemoryCarveout, carveout);
        printf("carveout %d: %d and %d blocks\n", carveout, blocks_of((void*)staged, 64), blocks_of((void*)nothing, 32));
    }
    SHOW(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(&number, nothing, 32, 0, 2));
    highest_sm<<<1000, 32>>>(x), VALUE(fetched(x));
}

void reset() {
    start();
    visit<<<1, 1>>>(), cudaDeviceSetLimit(cudaLimitStackSize, 4096), cudaDeviceReset();
    cudaDeviceGetLimit(&size, cudaLimitStackSize), VALUE(size);
    visit<<<1, 1>>>(), cudaMemcpyFromSymbol(&number, plain, 4), VALUE(number), VALUE(visits);
}

void in_host_function() {
    start();
    cudaEventRecord(event, stream);
    cudaLaunchHostFunc(stream, [](void*) {
        SHOW(cudaGetDevice(&number));
        SHOW(cudaGetDeviceCount(&number));
        SHOW(cudaSetDevice(0));
        SHOW(cudaMalloc(&pointer, 4));
        SHOW(cudaFree(x));
        SHOW(cudaEventQuery(event));
        SHOW(cudaEventSynchronize(event));
        SHOW(cudaStreamQuery(stream));
        SHOW(cudaPointerGetAttributes((cudaPointerAttributes*)words, x));
        SHOW(cudaEventDestroy(event));
        SHOW(cudaStreamSynchronize(stream));
        LAUNCH(nothing<<<1, 1>>>());
    }, nullptr);
    SHOW(cudaStreamSynchronize(stream));
}

__device__ __noinline__ int deep(int levels) {
    volatile int room[64];
    room[levels % 64] = levels;
    return levels ? deep(levels - 1) + room[levels % 64] : 0;
}
__global__ void recurse(int* x, int levels) { *x = deep(levels); }

void stack() {
    start();
    recurse<<<1, 1>>>(x, 2), VALUE(fetched(x));
    cudaDeviceSetLimit(cudaLimitStackSize, 8192);
    recurse<<<1, 1>>>(x, 20), VALUE(fetched(x));
    recurse<<<1, 1>>>(x, 100);
    SHOW(cudaDeviceSynchronize());
}

int main(int count, char** words) {
    return run_cases({CASE(flags), CASE(hints), CASE(pools), CASE(kernels), CASE(reset), CASE(in_host_function), CASE(stack)}, count, words);
}
