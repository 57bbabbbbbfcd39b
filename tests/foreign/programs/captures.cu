// What a capture takes, what it refuses, and what spoils it.
#include <thread>
#include "show.h"

__global__ void add(int* x, int term) { *x += term; }

const auto GLOBAL = cudaStreamCaptureModeGlobal, LOCAL = cudaStreamCaptureModeThreadLocal, RELAXED = cudaStreamCaptureModeRelaxed;
cudaStream_t origin, side;
cudaEvent_t event, outside;
cudaGraph_t graph;
cudaGraphExec_t ready;
cudaStreamCaptureStatus status;
int *x, *pinned, *managed, *spare, word;
size_t size;

void start() {
    x = zeros(), origin = new_stream(cudaStreamNonBlocking), side = new_stream(cudaStreamNonBlocking);
    event = new_event(), outside = new_event();
    cudaMallocHost(&pinned, 64), cudaMallocManaged(&managed, 64), *pinned = 0;
    add<<<1, 1>>>(x, 0), cudaEventRecord(outside), cudaDeviceSynchronize();
}

size_t nodes_of(cudaGraph_t graph) { return cudaGraphGetNodes(graph, nullptr, &size), size; }

// The call's result, the capture's, and the number of its nodes, in the strictest mode and the loosest.
template <class Before, class Call> void try_in_capture(const char* text, Before before, Call call) {
    printf("%s:", text);
    for (auto mode : {GLOBAL, RELAXED}) {
        before();
        cudaStreamBeginCapture(origin, mode);
        cudaError_t result = call(), ending = cudaStreamEndCapture(origin, &graph);
        printf(" %d %d %d;", result, ending, ending ? 0 : int(nodes_of(graph)));
        cudaDeviceSynchronize(), cudaGetLastError();
    }
    puts("");
}
#define AFTER(before, ...) try_in_capture(#__VA_ARGS__, [] { before; }, [] { return __VA_ARGS__; })
#define TRY(...) AFTER(, __VA_ARGS__)

void calls() {
    start();
    static float time;
    static cudaMemPool_t pool;
    static cudaMemLocation here = {cudaMemLocationTypeDevice, 0};
    TRY(cudaMalloc(&spare, 4));
    TRY(cudaMallocHost(&spare, 4));
    TRY(cudaMallocManaged(&spare, 4));
    TRY(cudaFree(nullptr));
    AFTER(cudaMalloc(&spare, 4), cudaFree(spare));
    AFTER(cudaMallocHost(&spare, 4), cudaFreeHost(spare));
    AFTER(spare = (int*)aligned_alloc(4096, 4096), cudaHostRegister(spare, 4096, 0));
    AFTER(cudaHostRegister(spare = (int*)aligned_alloc(4096, 4096), 4096, 0), cudaHostUnregister(spare));
    TRY(cudaMallocAsync(&spare, 4, origin));
    TRY(cudaMallocAsync(&spare, 4, side));
    AFTER(cudaMallocAsync(&spare, 4, side), cudaFreeAsync(spare, side));
    AFTER(cudaMallocAsync(&spare, 4, origin), cudaFreeAsync(spare, origin));
    AFTER(cudaDeviceGetDefaultMemPool(&pool, 0), cudaMemPoolTrimTo(pool, 0));
    TRY(cudaMemGetInfo(&size, &size));
    TRY(cudaDeviceSynchronize());
    TRY(cudaStreamSynchronize(side));
    TRY(cudaStreamSynchronize(0));
    TRY(cudaStreamSynchronize(origin));
    TRY(cudaStreamQuery(side));
    TRY(cudaStreamQuery(origin));
    TRY(cudaEventSynchronize(outside));
    TRY(cudaEventQuery(outside));
    TRY(cudaEventElapsedTime(&time, outside, outside));
    TRY(cudaEventRecord(event, origin), cudaEventQuery(event));
    TRY(cudaEventRecord(event, origin), cudaEventSynchronize(event));
    TRY(cudaEventRecord(event, origin), cudaEventElapsedTime(&time, outside, event));
    TRY(cudaStreamWaitEvent(origin, outside));
    TRY(cudaStreamWaitEvent(origin, new_event()));
    TRY(cudaStreamWaitEvent(origin, outside, cudaEventWaitExternal));
    TRY(cudaEventRecordWithFlags(event, origin, cudaEventRecordExternal));
    TRY(cudaMemcpy(&word, x, 4, cudaMemcpyDeviceToHost));
    TRY(cudaMemset(x, 0, 4));
    TRY(cudaMemcpyAsync(&word, x, 4, cudaMemcpyDeviceToHost, origin));
    TRY(cudaMemcpyAsync(x, &word, 4, cudaMemcpyHostToDevice, origin));
    TRY(cudaMemcpyAsync(pinned, &word, 4, cudaMemcpyHostToHost, origin));
    TRY(cudaMemcpyAsync(x, &word, 0, cudaMemcpyHostToDevice, origin));
    TRY(cudaMemcpyAsync(x, pinned, 400, cudaMemcpyHostToDevice, origin));
    TRY(cudaMemsetAsync(x, 0, 0, origin));
    TRY(cudaMemPrefetchAsync(managed, 64, here, 0, origin));
    TRY(cudaStreamAttachMemAsync(origin, managed));
    TRY(cudaStreamAddCallback(origin, [](cudaStream_t, cudaError_t, void*) {}, nullptr, 0));
    TRY(cudaLaunchHostFunc(origin, [](void*) {}, nullptr));
    TRY(add<<<0, 1, 0, origin>>>(x, 1), cudaGetLastError());
    TRY(cudaStreamGetPriority(origin, &word));
    TRY(cudaStreamDestroy(new_stream()));
    TRY(cudaDeviceSetLimit(cudaLimitStackSize, 1024));
    static cudaGraph_t empty;
    cudaGraphCreate(&empty, 0);
    TRY(cudaGraphInstantiate(&ready, empty, 0));
    TRY(cudaGraphLaunch(ready, origin));
    TRY(cudaGraphLaunch(ready, side));
    TRY(cudaGraphUpload(ready, origin));
}

void threads() {
    start();
    for (auto mode : {GLOBAL, LOCAL, RELAXED})
        for (auto own : {GLOBAL, LOCAL, RELAXED})
            for (bool is_another : {false, true}) {
                cudaError_t result;
                auto allocate = [&] {
                    auto swapped = own;
                    cudaThreadExchangeStreamCaptureMode(&swapped);
                    result = cudaMalloc(&spare, 4);
                    cudaThreadExchangeStreamCaptureMode(&swapped);
                };
                cudaStreamBeginCapture(origin, mode);
                is_another ? std::thread(allocate).join() : allocate();
                printf("modes %d and %d, thread %d: %d %d\n", mode, own, is_another, result, cudaStreamEndCapture(origin, &graph));
            }
    cudaGetLastError();
    for (auto mode : {GLOBAL, LOCAL, RELAXED}) {
        cudaStreamBeginCapture(origin, mode);
        std::thread([] { SHOW(cudaStreamEndCapture(origin, &graph)); }).join();
        SHOW(cudaStreamEndCapture(origin, &graph));
    }
    SHOW(cudaStreamBeginCapture(origin, cudaStreamCaptureMode(3)));
}

void forks() {
    start();
    cudaStreamBeginCapture(origin, GLOBAL), cudaEventRecord(event, origin), cudaStreamWaitEvent(side, event);
    SHOW(cudaStreamEndCapture(origin, &graph));
    SHOW(cudaStreamWaitEvent(side, event));
    SHOW(cudaEventQuery(event));
    SHOW(cudaEventSynchronize(event));
    cudaStreamBeginCapture(origin, GLOBAL);
    SHOW(cudaStreamWaitEvent(origin, event));
    SHOW(cudaStreamEndCapture(origin, &graph));
    cudaStreamBeginCapture(origin, GLOBAL), cudaEventRecord(event, origin), cudaStreamWaitEvent(side, event);
    SHOW(cudaStreamEndCapture(side, &graph));
    SHOW(cudaStreamEndCapture(origin, &graph));
    cudaStreamBeginCapture(origin, GLOBAL), cudaStreamBeginCapture(side, GLOBAL), cudaEventRecord(event, origin);
    SHOW(cudaStreamWaitEvent(side, event));
    SHOW(cudaStreamEndCapture(side, &graph));
    SHOW(cudaStreamEndCapture(origin, &graph));
    cudaStreamBeginCapture(origin, GLOBAL), cudaEventRecord(event, origin);
    SHOW(cudaStreamWaitEvent(0, event));
    SHOW(cudaStreamIsCapturing(origin, &status)), VALUE(status);
    SHOW(cudaEventRecord(event, origin));
    SHOW(cudaStreamEndCapture(origin, &graph));
    SHOW(cudaEventRecordWithFlags(event, origin, cudaEventRecordExternal));
    SHOW(cudaStreamWaitEvent(origin, outside, cudaEventWaitExternal));
    cudaStream_t blocking = new_stream();
    cudaStreamBeginCapture(blocking, GLOBAL);
    SHOW(cudaStreamIsCapturing(0, &status));
    SHOW(cudaStreamEndCapture(blocking, &graph));
}

void editing() {
    start();
    const cudaGraphNode_t* latest;
    cudaGraphNode_t first, fill;
    cudaGraph_t growing;
    unsigned long long identity;
    cudaMemsetParams filling = {x + 1, 0, 5, 4, 1, 1};
    SHOW(cudaStreamGetCaptureInfo(origin, &status)), VALUE(status);
    SHOW(cudaStreamUpdateCaptureDependencies(origin, nullptr, nullptr, 0));
    cudaStreamBeginCapture(origin, GLOBAL), add<<<1, 1, 0, origin>>>(x, 1);
    SHOW(cudaStreamGetCaptureInfo(origin, &status, &identity, &growing, &latest, nullptr, &size)), VALUE(status), VALUE(size);
    first = latest[0];
    SHOW(cudaGraphAddMemsetNode(&fill, growing, &first, 1, &filling));
    SHOW(cudaStreamUpdateCaptureDependencies(origin, &fill, nullptr, 1));
    cudaStreamGetCaptureInfo(origin, &status, nullptr, nullptr, &latest, nullptr, &size), VALUE(size);
    SHOW(cudaStreamUpdateCaptureDependencies(origin, &fill, nullptr, 1, cudaStreamSetCaptureDependencies));
    add<<<1, 1, 0, origin>>>(x + 1, 1);
    SHOW(cudaGraphDestroy(growing));
    SHOW(cudaStreamEndCapture(origin, &graph)), VALUE(graph == growing), VALUE(nodes_of(graph));
    SHOW(cudaStreamBeginCaptureToGraph(origin, graph, &first, nullptr, 1, GLOBAL));
    add<<<1, 1, 0, origin>>>(x, 10);
    SHOW(cudaStreamEndCapture(origin, &growing)), VALUE(graph == growing);
    cudaGraphInstantiate(&ready, graph, 0), cudaGraphLaunch(ready, origin);
    VALUE(fetched(x)), VALUE(fetched(x + 1));

    // A graph reads a pageable buffer when it runs, and not when it is captured.
    word = 1;
    cudaStreamBeginCapture(origin, GLOBAL), cudaMemcpyAsync(x, &word, 4, cudaMemcpyHostToDevice, origin);
    word = 2;
    cudaStreamEndCapture(origin, &graph), cudaGraphInstantiate(&ready, graph, 0);
    word = 3;
    cudaGraphLaunch(ready, origin), VALUE(fetched(x));
}

extern "C" cudaError_t cudaMemcpy_ptds(void*, const void*, size_t, cudaMemcpyKind);
extern "C" cudaError_t cudaMemset_ptds(void*, int, size_t);

void per_thread() {
    start();
    origin = cudaStreamPerThread;
    TRY(cudaMemcpy_ptds(&word, x, 4, cudaMemcpyDeviceToHost));
    TRY(cudaMemcpy_ptds(x + 1, x, 4, cudaMemcpyDeviceToDevice));
    TRY(cudaMemset_ptds(x, 0, 4));
    TRY(cudaMemset(x, 0, 4));
}

int main(int count, char** words) {
    return run_cases({CASE(calls), CASE(threads), CASE(forks), CASE(editing), CASE(per_thread)}, count, words);
}
