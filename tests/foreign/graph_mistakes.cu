// A comment at the end of a line names the case whose finding is there.
#include <cuda.h>
#include <thread>
#include <vector>
#include "programs/show.h"

__global__ void add(int* x, int term) { *x += term; }  // before_launch

int *x, *y;
cudaStream_t stream, side;
cudaGraph_t graph;
cudaGraphExec_t ready;

void begin() { x = zeros(), y = zeros(), stream = new_stream(), side = new_stream(), cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal); }
void end() { cudaStreamEndCapture(stream, &graph), cudaGraphInstantiate(&ready, graph, 0); }
__noinline__ void launch() { cudaDeviceSynchronize(), cudaGraphLaunch(ready, stream), cudaStreamSynchronize(stream); }
void finish() { launch(), cudaFree(x), cudaFree(y); }

__noinline__ void upload_local() {
    int term = 3;
    cudaMemcpyAsync(x, &term, 4, cudaMemcpyHostToDevice, stream);  // dead_stack
}

void dead_stack() { begin(), upload_local(), end(), finish(); }

void dead_heap() {
    begin();
    {
        std::vector<int> results(8);
        cudaMemcpyAsync(&results[4], x, 4, cudaMemcpyDeviceToHost, stream);  // dead_heap
    }
    std::vector<int> in_its_place(8);
    end(), finish();
}

__noinline__ void upload(int* from) { cudaMemcpyAsync(x, from, 4, cudaMemcpyHostToDevice, stream); }

void living_buffers() {
    static int lasting;
    int local = 1;
    std::vector<int> before(8), kept(8), after(8);
    begin(), upload(&lasting), upload(&local), upload(&kept[7]), end();
    before = after = std::vector<int>(100);
    launch(), std::thread(launch).join(), finish();
}

void replaced_buffer() {
    int living = 1;
    cudaGraphExecUpdateResultInfo about;
    begin(), upload_local(), end();
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), upload(&living), cudaStreamEndCapture(stream, &graph);
    cudaGraphExecUpdate(ready, graph, &about), finish();
}

void escaped_fill() {
    begin();
    cudaMemsetAsync(x, 0, 4, side);  // escaped_fill
    add<<<1, 1, 0, stream>>>(x, 1), end(), finish();
}

void escaped_launch() {
    begin(), add<<<1, 1, 0, stream>>>(x, 1);
    add<<<1, 1, 0, side>>>(x, 1);  // escaped_launch
    end(), finish();
}

void unrelated_work() { begin(), add<<<1, 1, 0, stream>>>(x, 1), add<<<1, 1, 0, side>>>(x + 1, 1), end(), finish(); }

void before_launch() {
    int* graphs_own;
    begin(), cudaMallocAsync(&graphs_own, 4, stream), cudaMemsetAsync(graphs_own, 0, 4, stream), end();
    add<<<1, 1, 0, stream>>>(graphs_own, 1), cudaDeviceSynchronize();
}

void early_time() {
    float time;
    cudaEvent_t event = new_event();
    cudaEventRecord(event);
    cudaEventElapsedTime(&time, event, event);  // early_time
}

void edge_data() {
    cudaGraphNode_t nodes[2];
    cudaGraphEdgeData programmatic = {cudaGraphKernelNodePortProgrammatic, 0, cudaGraphDependencyTypeProgrammatic};
    size_t count = 2;
    begin(), add<<<1, 1, 0, stream>>>(x, 1), add<<<1, 1, 0, stream>>>(y, 1), end(), cudaGraphGetNodes(graph, nodes, &count);
    cudaGraphAddDependencies(graph, nodes, nodes + 1, &programmatic, 1);  // edge_data
}

void two_contexts() {
    CUcontext second;
    zeros(), cuCtxCreate(&second, nullptr, 0, 0);
    cuCtxSynchronize();  // two_contexts
}

void looked_up() {
    void* function;
    cudaGetDriverEntryPointByVersion("cuArrayCreate", &function, 13000, 0);
    ((int (*)())function)();  // looked_up
}

int main(int count, char** words) {
    return run_cases({CASE(dead_stack), CASE(dead_heap), CASE(living_buffers), CASE(replaced_buffer), CASE(escaped_fill), CASE(escaped_launch),
                      CASE(unrelated_work), CASE(before_launch), CASE(early_time), CASE(edge_data), CASE(two_contexts), CASE(looked_up)}, count, words);
}
