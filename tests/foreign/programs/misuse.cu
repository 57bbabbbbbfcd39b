// More that CUDA's headers forbid or promise, and the rarer calls for streams, copies and graphs.
#include <cuda.h>
#include <thread>
#include "show.h"

__device__ int table[4];
__global__ void add(int* x, int term) { *x += term; }
__global__ void nothing() {}
__global__ void __cluster_dims__(2) pair() {}
__global__ void prints() { printf("%s", ""); }
__global__ void allocates(void** x) { *x = malloc(4); }

const char* PTX = ".version 8.0\n.target sm_80\n.address_size 64\n.visible .global .align 4 .u32 bias = 7;\n.visible .entry empty() { ret; }";
int *x, *y, *pinned, *managed, number, term = 1, words[1024];
unsigned flags;
void *pointer, *arguments[] = {&x, &term};
size_t size;
cudaStream_t stream, side;
cudaGraph_t graph, other;
cudaGraphExec_t ready;
cudaGraphNode_t a, b, c;
cudaKernelNodeParams adding = {(void*)add, 1, 1, 0, arguments};

void show(const char* call, CUresult result) { printf("%s: %d\n", call, result); }
void start() {
    x = zeros(256), y = zeros(256), stream = new_stream(cudaStreamNonBlocking), side = new_stream(cudaStreamNonBlocking);
    cudaMallocHost(&pinned, 64), cudaMallocManaged(&managed, 64), cudaGraphCreate(&graph, 0), cudaGraphCreate(&other, 0);
}

void limits() {
    start();
    add<<<1, 1>>>(x, 1);
    SHOW(cudaDeviceSetLimit(cudaLimitMallocHeapSize, 16 << 20));
    SHOW(cudaDeviceSetLimit(cudaLimitPrintfFifoSize, 2 << 20));
    prints<<<1, 1>>>();
    SHOW(cudaDeviceSetLimit(cudaLimitPrintfFifoSize, 4 << 20));
    SHOW(cudaDeviceSetLimit(cudaLimitMallocHeapSize, 32 << 20));
    allocates<<<1, 1>>>((void**)y);
    SHOW(cudaDeviceSetLimit(cudaLimitMallocHeapSize, 32 << 20));
    SHOW(cudaDeviceSetLimit(cudaLimitMallocHeapSize, 64 << 20));
    SHOW(cudaDeviceSetLimit(cudaLimitMaxL2FetchGranularity, 256));
    SHOW(cudaDeviceSetLimit(cudaLimitPersistingL2CacheSize, 1 << 30));
    cudaFuncCache cache;
    SHOW(cudaDeviceSetCacheConfig(cudaFuncCachePreferL1));
    SHOW(cudaDeviceGetCacheConfig(&cache)), VALUE(cache);
    int* kept;
    cudaMallocAsync(&kept, 4, 0), cudaMemset(kept, 1, 4), cudaDeviceReset();
    SHOW(cudaDeviceSetLimit(cudaLimitMallocHeapSize, 64 << 20));
    VALUE(fetched(kept));
    SHOW(cudaFree(kept));
}

cudaError_t copy_volume(cudaPos from, cudaExtent extent, size_t pitch = 16, size_t height = 4) {
    cudaMemcpy3DParms copy = {nullptr, from, {x, pitch, 16, height}, nullptr, {}, {y, 32, 32, 8}, extent, cudaMemcpyDefault};
    return cudaMemcpy3D(&copy);
}

void copies() {
    start();
    SHOW(copy_volume({0, 0, 0}, {16, 4, 2}));
    SHOW(copy_volume({8, 0, 0}, {16, 2, 1}));
    SHOW(copy_volume({8, 0, 0}, {16, 1, 1}));
    SHOW(copy_volume({0, 0, 0}, {20, 2, 1}));
    SHOW(copy_volume({0, 0, 0}, {20, 1, 1}));
    SHOW(copy_volume({0, 2, 0}, {16, 4, 1}));
    SHOW(copy_volume({0, 2, 0}, {16, 4, 2}));
    SHOW(copy_volume({0, 0, 0}, {16, 5, 2}));
    SHOW(copy_volume({0, 0, 0}, {16, 2, 1}, 16, 0));
    SHOW(copy_volume({0, 0, 0}, {16, 2, 2}, 16, 0));
    SHOW(copy_volume({0, 0, 0}, {16, 1, 1}, 0, 0));
    SHOW(cudaMemset3D({x, 16, 16, 2}, 0, {16, 3, 2}));
    SHOW(cudaMemset3D({x, 0, 16, 1}, 0, {16, 1, 1}));
    SHOW(cudaMemcpy2D(x, 1ull << 32, y, 16, 4, 1, cudaMemcpyDefault));
    SHOW(cudaMemcpy(nullptr, nullptr, 0, cudaMemcpyDefault));
    SHOW(cudaMemset(nullptr, 0, 0));
    SHOW(cudaMemcpy(x, x, 64, cudaMemcpyDeviceToDevice));
    SHOW(cudaMemcpy(x + 1, x, 64, cudaMemcpyDeviceToDevice));
    SHOW(cudaMemcpyToSymbol(table, words, 0, 400));
    SHOW(cudaMemcpyPeer(x, 0, words, 0, 4));
    cudaMemcpy3DPeerParms across = {nullptr, {}, {x, 16, 16, 4}, 0, nullptr, {4, 1, 0}, {y, 32, 32, 8}, 0, {16, 2, 2}};
    cudaMemset(x, 2, 1024);
    SHOW(cudaMemcpy3DPeer(&across)), VALUE(fetched(y + 73));
    across.dstDevice = 99;
    SHOW(cudaMemcpy3DPeerAsync(&across, stream));
    CUdeviceptr rows;
    SHOW(cuMemAllocPitch(&rows, &size, 100, 2, 3));
    SHOW(cuMemAllocPitch(&rows, &size, 100, 2, 16)), VALUE(size);
    SHOW(cudaMallocPitch(&pointer, &size, 0, 2)), VALUE(size), VALUE(pointer);
}

void host_memory() {
    start();
    SHOW(cudaHostGetFlags(&flags, pinned)), VALUE(flags);
    cudaHostAlloc(&pointer, 64, cudaHostAllocPortable | cudaHostAllocWriteCombined);
    SHOW(cudaHostGetFlags(&flags, (char*)pointer + 8)), VALUE(flags);
    SHOW(cudaHostGetFlags(&flags, x));
    SHOW(cudaHostGetFlags(&flags, words));
    SHOW(cudaHostGetDevicePointer(&pointer, managed, 0));
    SHOW(cudaHostGetDevicePointer(&pointer, x, 0));
    SHOW(cudaHostRegister((void*)4096, 4096, 0));
    SHOW(cudaHostRegister(managed, 64, 0));
    int* own = (int*)aligned_alloc(4096, 8192);
    SHOW(cudaHostRegister(own, 64, 0));
    SHOW(cudaHostGetFlags(&flags, own)), VALUE(flags);
    SHOW(cudaHostRegister(own + 16, 64, 0));
    SHOW(cudaMemcpy(x, own, 256, cudaMemcpyHostToDevice));
    SHOW(cudaFreeHost(own));
    SHOW(cudaFree(own));
    SHOW(cudaHostRegister(own + 1024, 4096, cudaHostRegisterReadOnly));
    SHOW(cudaMemcpy(own + 1020, x, 64, cudaMemcpyDeviceToHost));
}

void occupancy() {
    start();
    cudaLaunchAttribute cluster = {cudaLaunchAttributeClusterDimension};
    cudaLaunchConfig_t configuration = {dim3(32), dim3(32), 0, 0, &cluster, 0};
    SHOW(cudaOccupancyMaxActiveClusters(&number, nothing, &configuration));
    SHOW(cudaOccupancyMaxActiveClusters(&number, pair, &configuration));
    configuration.numAttrs = 1, cluster.val.clusterDim = {4, 1, 1};
    SHOW(cudaOccupancyMaxActiveClusters(&number, pair, &configuration));
    SHOW(cudaLaunchKernelEx(&configuration, pair));
    cluster.val.clusterDim = {32, 1, 1};
    SHOW(cudaOccupancyMaxActiveClusters(&number, nothing, &configuration));
    for (int blocks : {1, 2, 5, 32}) SHOW(cudaOccupancyAvailableDynamicSMemPerBlock(&size, nothing, blocks, 32)), VALUE(size);
    cudaFuncSetAttribute(nothing, cudaFuncAttributeMaxDynamicSharedMemorySize, 200000);
    for (int blocks : {1, 2}) SHOW(cudaOccupancyAvailableDynamicSMemPerBlock(&size, nothing, blocks, 32)), VALUE(size);
    SHOW(cudaOccupancyAvailableDynamicSMemPerBlock(&size, nothing, 3, 1024));
}

void values() {
    start();
    CUdeviceptr flag = CUdeviceptr(y);
    SHOW(cuStreamWaitValue32(stream, flag + 2, 0, CU_STREAM_WAIT_VALUE_EQ));
    SHOW(cuStreamWaitValue32(stream, flag, 0, 9));
    SHOW(cuStreamWriteValue32(stream, CUdeviceptr(words), 1, 0));
    SHOW(cuStreamWriteValue32(stream, flag, 1, 8));
    SHOW(cuStreamWriteValue64(stream, flag + 4, 1, 0));
    SHOW(cuStreamWriteValue64(stream, flag + 8, 7ull << 32, 0)), VALUE(fetched(y + 3));
    add<<<1, 1, 0, side>>>(x, 1);
    SHOW(cuStreamWriteValue32(side, flag, 5, 0));
    SHOW(cuStreamWaitValue32(stream, flag, 4, CU_STREAM_WAIT_VALUE_GEQ));
    SHOW(cuStreamWaitValue32(stream, flag, 6, CU_STREAM_WAIT_VALUE_AND));
    SHOW(cuStreamWaitValue32(stream, flag, 0, CU_STREAM_WAIT_VALUE_NOR));
    add<<<1, 1, 0, stream>>>(x, 1), VALUE(fetched(x));
    cudaStreamAttrValue value = {};
    value.priority = -2, cudaStreamSetAttribute(stream, cudaLaunchAttributePriority, &value), value.priority = 0;
    SHOW(cudaStreamGetAttribute(stream, cudaLaunchAttributePriority, &value)), VALUE(value.priority);
}

void nodes() {
    start();
    cudaMemsetParams filling = {x, 0, 3, 4, 1, 1};
    cudaGraphAddMemsetNode(&a, graph, nullptr, 0, &filling), cudaGraphAddKernelNode(&b, graph, &a, 1, &adding);
    cudaMemcpy3DParms copy = {nullptr, {}, {x, 16, 16, 4}, nullptr, {}, {y, 16, 16, 4}, {16, 2, 1}, cudaMemcpyDefault};
    cudaGraphAddMemcpyNode(&c, graph, &b, 1, &copy), cudaGraphInstantiate(&ready, graph, 0);
    SHOW(cudaGraphExecMemcpyNodeSetParams(ready, c, &copy));
    filling.dst = managed;
    SHOW(cudaGraphExecMemsetNodeSetParams(ready, a, &filling));
    filling.dst = x;
    SHOW(cudaGraphExecMemsetNodeSetParams(ready, a, &filling));
    cudaGraphNodeParams any = {cudaGraphNodeTypeKernel};
    any.kernel.func = (void*)add, any.kernel.gridDim = any.kernel.blockDim = 1, any.kernel.kernelParams = arguments, term = 20;
    SHOW(cudaGraphExecNodeSetParams(ready, b, &any)), cudaGraphLaunch(ready, stream), VALUE(fetched(x));
    SHOW(cudaGraphNodeSetParams(a, &any));
    SHOW(cudaGraphNodeSetParams(b, &any));
    cudaMemAllocNodeParams allocating = {{cudaMemAllocationTypePinned, {}, {cudaMemLocationTypeDevice, 0}}, nullptr, 0, 64};
    cudaGraph_t inner;
    cudaGraphAddChildGraphNode(&a, other, nullptr, 0, graph), cudaGraphChildGraphNodeGetGraph(a, &inner);
    SHOW(cudaGraphAddMemAllocNode(&c, inner, nullptr, 0, &allocating));
    SHOW(cudaGraphDestroy(inner));
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), add<<<1, 1, 0, stream>>>(x, 1);
    cudaGraphEdgeData const* edges;
    cudaStreamCaptureStatus status;
    SHOW(cudaStreamGetCaptureInfo(stream, &status, nullptr, nullptr, nullptr, &edges));
    SHOW(cudaStreamUpdateCaptureDependencies(stream, nullptr, nullptr, 0, cudaStreamSetCaptureDependencies));
    SHOW(cudaStreamEndCapture(stream, &graph));
    cudaGraphInstantiate(&ready, graph, 0);
    SHOW(cudaGraphLaunch(ready, stream));
    SHOW(cudaGraphExecDestroy(ready)), VALUE(fetched(x));
}

#define COPY(to, from) cudaMemcpyAsync(to, from, 4, cudaMemcpyDefault, stream)
#define ON_HOST(...) cudaLaunchHostFunc(stream, [](void*) { __VA_ARGS__; }, nullptr)
#define GRAPH(...) cudaDeviceSynchronize(), cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), __VA_ARGS__, cudaStreamEndCapture(stream, &graph), cudaGraphInstantiate(&ready, graph, 0)

// When does a graph use pageable memory, and how long does its launch hold the host back?
void pageable_in_graph() {
    start();
    static volatile int is_over;
    GRAPH(COPY(x, words));
    words[0] = 1, ON_HOST(usleep(300'000)), cudaGraphLaunch(ready, stream), words[0] = 2, VALUE(fetched(x));
    GRAPH(ON_HOST(usleep(100'000), words[0] = 3), COPY(x, words));
    cudaGraphLaunch(ready, stream), VALUE(fetched(x));
    GRAPH(add<<<1, 1, 0, stream>>>(x, 10), COPY(words + 1, x), COPY(y, words + 1));
    cudaGraphLaunch(ready, stream), VALUE(words[1]), VALUE(fetched(y));
    GRAPH(COPY(words + 2, x), ON_HOST(number = words[2], usleep(1'000'000), is_over = 1));
    cudaGraphLaunch(ready, stream), VALUE(is_over), cudaDeviceSynchronize(), VALUE(number);
}

void destroyed_in_capture() {
    start();
    cudaEvent_t event = new_event();
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), cudaEventRecord(event, stream), cudaStreamWaitEvent(side, event);
    add<<<1, 1, 0, side>>>(x, 1), cudaEventRecord(event, side), cudaStreamWaitEvent(stream, event);
    SHOW(cudaEventDestroy(event));
    SHOW(cudaStreamDestroy(side));
    SHOW(cudaStreamEndCapture(stream, &graph));
    SHOW(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    SHOW(cudaStreamDestroy(stream));
    SHOW(cudaMalloc(&pointer, 4));
}

void driver() {
    start();
    CUlibrary library;
    CUmodule module;
    CUcontext context, made;
    CUdeviceptr variable;
    CUdriverProcAddressQueryResult found;
    SHOW(cuGetProcAddress("cuInit", &pointer, 99000, 0, &found));
    SHOW(cuGetProcAddress("cuGraphAddNode", &pointer, 11000, 0, &found)), VALUE(found), VALUE(pointer);
    cuLibraryLoadData(&library, PTX, nullptr, nullptr, 0, nullptr, nullptr, 0), cuLibraryGetModule(&module, library);
    SHOW(cuModuleUnload(module));
    SHOW(cuLibraryGetManaged(&variable, &size, library, "bias"));
    SHOW(cuLibraryGetGlobal(nullptr, nullptr, library, "bias"));
    cuModuleLoadData(&module, PTX), cuModuleGetGlobal(&variable, &size, module, "bias");
    SHOW(cuMemFree(variable));
    SHOW(cuModuleUnload(module));
    SHOW(cuMemcpyDtoH(&number, variable, 4));
    cuCtxGetCurrent(&context);
    SHOW(cuCtxEnablePeerAccess(context, 0));
    const char* name;
    SHOW(cuGetErrorName(CUresult(12345), &name)), VALUE(name);
    cudaDeviceReset(), cuCtxCreate(&made, nullptr, 0, 0);
    std::thread([&] { cuCtxDestroy(made); }).join();
    SHOW(cuMemAlloc(&variable, 4));
}

int main(int count, char** words) {
    return run_cases({CASE(limits), CASE(copies), CASE(host_memory), CASE(occupancy), CASE(values), CASE(nodes),
                      CASE(pageable_in_graph), CASE(destroyed_in_capture), CASE(driver)}, count, words);
}
