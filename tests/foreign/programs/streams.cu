// Streams, events, host functions, threads and graphs.
#include <thread>
#include "show.h"

__global__ void step(int* x, int factor, int term) { *x = *x * factor + term; }
__global__ void greet() { printf("from the device\n"); }
void on_host(void* x) { printf("the host function sees %d\n", *(int*)x); }
void callback(cudaStream_t, cudaError_t status, void* x) { printf("the callback sees %d and %d\n", status, *(int*)x); }

int main() {
    int *x, *seen, low, high;
    unsigned flags;
    cudaMalloc(&x, 4), cudaMallocHost(&seen, 4);
    cudaStream_t first, second;
    cudaEvent_t start, done;
    cudaDeviceGetStreamPriorityRange(&low, &high);
    cudaStreamCreate(&first), cudaStreamCreateWithPriority(&second, cudaStreamNonBlocking, -99);
    cudaEventCreate(&start), cudaEventCreate(&done);
    VALUE(low), VALUE(high);
    cudaStreamGetPriority(second, &high), cudaStreamGetFlags(second, &flags);
    VALUE(high), VALUE(flags);

    cudaEventRecord(start, first);
    cudaMemsetAsync(x, 0, 4, first);
    step<<<1, 1, 0, first>>>(x, 2, 3);
    cudaEventRecord(done, first);
    cudaStreamWaitEvent(second, done);
    step<<<1, 1, 0, second>>>(x, 2, 1);
    cudaMemcpyAsync(seen, x, 4, cudaMemcpyDeviceToHost, second);
    cudaLaunchHostFunc(second, on_host, seen);
    cudaStreamAddCallback(second, callback, seen, 0);
    SHOW(cudaStreamSynchronize(second));
    SHOW(cudaStreamQuery(second));
    SHOW(cudaEventSynchronize(done));
    float milliseconds = -1;
    SHOW(cudaEventElapsedTime(&milliseconds, start, done));
    SHOW(cudaEventElapsedTime(&milliseconds, start, done));
    VALUE(milliseconds > 0);

    greet<<<1, 1>>>();
    printf("from the host, before it waits\n");
    cudaDeviceSynchronize();
    printf("from the host, after it\n");

    // Each thread has its own last error.
    cudaSetDevice(99);
    std::thread([&] {
        step<<<1, 1, 0, cudaStreamPerThread>>>(x, 1, 1);
        SHOW(cudaStreamSynchronize(cudaStreamPerThread));
    }).join();
    VALUE(cudaGetLastError());

    cudaGraph_t graph;
    cudaGraphExec_t ready;
    cudaStreamCaptureStatus status;
    int term = 5;
    SHOW(cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal));
    step<<<1, 1, 0, first>>>(x, 2, term);
    cudaEventRecord(start, first), cudaStreamWaitEvent(second, start);
    step<<<1, 1, 0, second>>>(x, 3, 0);
    cudaStreamIsCapturing(second, &status);
    VALUE(status);
    cudaEventRecord(done, second), cudaStreamWaitEvent(first, done);
    int* scratch;
    cudaMallocAsync(&scratch, 4, first);
    cudaMemcpyAsync(scratch, x, 4, cudaMemcpyDeviceToDevice, first);
    cudaMemcpyAsync(seen, scratch, 4, cudaMemcpyDeviceToHost, first);
    cudaFreeAsync(scratch, first);
    cudaLaunchHostFunc(first, on_host, seen);
    SHOW(cudaStreamEndCapture(first, &graph));
    cudaStreamIsCapturing(second, &status);
    size_t nodes;
    cudaGraphGetNodes(graph, nullptr, &nodes);
    VALUE(status), VALUE(nodes), VALUE(*seen);
    term = 1000;
    SHOW(cudaGraphInstantiate(&ready, graph, 0));
    SHOW(cudaGraphDestroy(graph));
    for (int n = 0; n < 2; n++) cudaGraphLaunch(ready, second);
    SHOW(cudaStreamSynchronize(second));
    SHOW(cudaGraphExecDestroy(ready));

    // The same by hand, with the nodes given out of order.
    cudaGraphNode_t kernel, set, copy, report;
    int factor = 2;
    void* arguments[] = {&x, &factor, &term};
    cudaKernelNodeParams launch = {(void*)step, 1, 1, 0, arguments};
    cudaMemsetParams fill = {x, 0, 21, 4, 1, 1};
    cudaHostNodeParams call = {on_host, seen};
    cudaGraphCreate(&graph, 0);
    cudaGraphAddKernelNode(&kernel, graph, nullptr, 0, &launch);
    cudaGraphAddMemsetNode(&set, graph, nullptr, 0, &fill);
    SHOW(cudaGraphAddDependencies(graph, &set, &kernel, nullptr, 1));
    cudaGraphAddMemcpyNode1D(&copy, graph, &kernel, 1, seen, x, 4, cudaMemcpyDeviceToHost);
    cudaGraphAddHostNode(&report, graph, &copy, 1, &call);
    cudaGraphInstantiate(&ready, graph, 0);
    cudaGraphLaunch(ready, first), cudaStreamSynchronize(first);
    factor = 3;
    SHOW(cudaGraphExecKernelNodeSetParams(ready, kernel, &launch));
    cudaGraphLaunch(ready, first), cudaStreamSynchronize(first);

    SHOW(cudaStreamDestroy(first));
    SHOW(cudaEventDestroy(start));
    cudaFree(x), cudaFreeHost(seen);
}
