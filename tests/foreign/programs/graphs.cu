// Graphs that are built node by node, changed and updated.
#include <cooperative_groups.h>
#include "show.h"

__global__ void add(int* x, int term) { *x += term; }
__global__ void cluster_size(int* x) { if (!blockIdx.x) *x = cooperative_groups::this_cluster().num_blocks(); }

cudaStream_t stream;
cudaGraph_t graph, other;
cudaGraphExec_t ready, second;
cudaGraphNode_t a, b, c, nodes[4], more[4];
cudaGraphNodeType type;
cudaGraphExecUpdateResultInfo about;
int *x, *y, *pinned, term = 1, words[16];
size_t size;
void* arguments[] = {&x, &term};
cudaKernelNodeParams adding = {(void*)add, 1, 1, 0, arguments};

void start() { x = zeros(), y = zeros(), stream = new_stream(), cudaMallocHost(&pinned, 64), cudaGraphCreate(&graph, 0), cudaGraphCreate(&other, 0); }
int run(int* result = x) { return cudaGraphLaunch(ready, stream), fetched(result); }
int run_afresh(int* result = x) { return cudaGraphInstantiate(&ready, graph, 0), run(result); }

template <class Work> cudaGraph_t captured(Work work) {
    cudaGraph_t result;
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), work(), cudaStreamEndCapture(stream, &result);
    return result;
}
#define CAPTURED(...) captured([] { __VA_ARGS__; })

void edges() {
    start();
    SHOW(cudaGraphCreate(&other, 1));
    SHOW(cudaGraphInstantiate(&ready, nullptr, 0));
    SHOW(cudaGraphLaunch(nullptr, stream));
    cudaGraphAddKernelNode(&a, graph, nullptr, 0, &adding), cudaGraphAddEmptyNode(&b, graph, &a, 1);
    nodes[0] = nodes[1] = a;
    SHOW(cudaGraphAddEmptyNode(&c, graph, nodes, 2));
    SHOW(cudaGraphAddEmptyNode(&c, graph, nullptr, 1));
    SHOW(cudaGraphAddEmptyNode(&c, other, &a, 1));
    SHOW(cudaGraphAddKernelNode(&c, graph, &b, 1, &adding));
    SHOW(cudaGraphAddDependencies(graph, &a, &b, nullptr, 1));
    SHOW(cudaGraphAddDependencies(graph, &a, &a, nullptr, 1));
    SHOW(cudaGraphAddDependencies(other, &a, &c, nullptr, 1));
    SHOW(cudaGraphRemoveDependencies(graph, &a, &c, nullptr, 1));
    SHOW(cudaGraphAddDependencies(graph, &c, &a, nullptr, 1));
    SHOW(cudaGraphInstantiate(&ready, graph, 0));
    SHOW(cudaGraphRemoveDependencies(graph, &c, &a, nullptr, 1));
    SHOW(cudaGraphInstantiate(&ready, graph, 64));
    SHOW(cudaGraphInstantiate(&ready, graph, cudaGraphInstantiateFlagUpload));
    VALUE(run_afresh());
    nodes[3] = a, size = 4;
    SHOW(cudaGraphGetNodes(graph, nodes, &size)), VALUE(size), VALUE(nodes[2] == c), VALUE(nodes[3]);
    size = 4;
    SHOW(cudaGraphGetEdges(graph, nodes, more, nullptr, &size)), VALUE(size), VALUE(nodes[1] == b && more[1] == c);
    cudaGraphGetRootNodes(graph, nullptr, &size), VALUE(size);
    cudaGraphNodeGetDependencies(c, nodes, nullptr, &size), VALUE(nodes[0] == b);
    cudaGraphNodeGetDependentNodes(a, nodes, nullptr, &size), VALUE(nodes[0] == b);
    cudaGraphClone(&other, graph);
    SHOW(cudaGraphNodeFindInClone(nodes, b, other));
    SHOW(cudaGraphNodeGetType(nodes[0], &type)), VALUE(type);
    SHOW(cudaGraphNodeFindInClone(nodes, b, graph));
    SHOW(cudaGraphNodeSetEnabled(ready, b, false));
    SHOW(cudaGraphNodeSetEnabled(ready, a, false)), VALUE(run());
    SHOW(cudaGraphDestroyNode(c)), VALUE(run_afresh());
}

void parameters() {
    start();
    cudaMemsetParams filling = {x, 0, 300, 1, 4, 1};
    cudaHostNodeParams calling = {};
    SHOW(cudaGraphAddHostNode(&a, graph, nullptr, 0, &calling));
    SHOW(cudaGraphAddMemcpyNode1D(&a, graph, nullptr, 0, x, y, 0, cudaMemcpyDefault));
    SHOW(cudaGraphAddMemcpyNode1D(&a, graph, nullptr, 0, x, y, 400, cudaMemcpyDefault));
    SHOW(cudaGraphAddMemsetNode(&a, other, nullptr, 0, &filling));
    filling = {x, 0, 3, 8, 1, 1};
    SHOW(cudaGraphAddMemsetNode(&a, other, nullptr, 0, &filling));
    filling = {x, 0, 3, 4, 0, 1};
    SHOW(cudaGraphAddMemsetNode(&a, other, nullptr, 0, &filling));
    filling = {x, 0, 3, 4, 1, 1};
    cudaGraphCreate(&graph, 0), cudaGraphAddMemsetNode(&a, graph, nullptr, 0, &filling);
    cudaGraphAddKernelNode(&b, graph, &a, 1, &adding);
    cudaGraphAddMemcpyNode1D(&c, graph, &b, 1, y, x, 4, cudaMemcpyDeviceToDevice);
    VALUE(run_afresh(y));
    SHOW(cudaGraphKernelNodeSetParams(a, &adding));
    SHOW(cudaGraphExecKernelNodeSetParams(ready, a, &adding));
    SHOW(cudaGraphExecMemsetNodeSetParams(ready, b, &filling));
    filling.value = 20, filling.width = 2;
    SHOW(cudaGraphExecMemsetNodeSetParams(ready, a, &filling)), VALUE(run(y));
    filling.height = 2, filling.pitch = 16;
    SHOW(cudaGraphExecMemsetNodeSetParams(ready, a, &filling));
    SHOW(cudaGraphExecMemcpyNodeSetParams1D(ready, c, y + 2, x, 8, cudaMemcpyDeviceToDevice)), VALUE(run(y + 3));
    SHOW(cudaGraphExecMemcpyNodeSetParams1D(ready, c, pinned, x, 4, cudaMemcpyDeviceToHost));
    SHOW(cudaGraphExecMemcpyNodeSetParams1D(ready, c, y, x, 0, cudaMemcpyDeviceToDevice));
    cudaKernelNodeParams kept;
    SHOW(cudaGraphKernelNodeGetParams(a, &kept));
    SHOW(cudaGraphKernelNodeGetParams(b, &kept)), VALUE(kept.func == (void*)add), VALUE(*(int*)kept.kernelParams[1]);
    term = 500, kept.kernelParams = arguments;
    SHOW(cudaGraphKernelNodeSetParams(b, &kept)), VALUE(run(x)), VALUE(run_afresh(x));
    cudaGraphNodeParams any = {cudaGraphNodeTypeKernel};
    any.kernel.func = (void*)add, any.kernel.gridDim = any.kernel.blockDim = 1, any.kernel.kernelParams = arguments;
    SHOW(cudaGraphAddNode(&a, graph, &c, nullptr, 1, &any)), VALUE(run_afresh(x));
}

void clusters() {
    start();
    void* first[] = {&x}, *then[] = {&y};
    cudaKernelNodeParams asking = {(void*)cluster_size, 4, 1, 0, first};
    cudaLaunchAttributeValue value = {};
    value.clusterDim = {2, 1, 1};
    cudaGraphAddKernelNode(&a, graph, nullptr, 0, &asking);
    SHOW(cudaGraphKernelNodeSetAttribute(a, cudaLaunchAttributeClusterDimension, &value)), VALUE(run_afresh());
    asking.kernelParams = then;
    SHOW(cudaGraphExecKernelNodeSetParams(ready, a, &asking)), VALUE(run(y));
    cudaMemset(y, 0, 4);
    SHOW(cudaGraphKernelNodeSetParams(a, &asking)), VALUE(run_afresh(y));
    asking.gridDim = 3;
    SHOW(cudaGraphKernelNodeSetParams(a, &asking));
}

void update(const char* what, cudaGraph_t from, cudaGraph_t to) {
    cudaGraphInstantiate(&ready, from, 0);
    cudaError_t result = cudaGraphExecUpdate(ready, to, &about);
    printf("%s: %d, %d, %s node, last error %d\n", what, result, about.result, about.errorNode ? "a" : "no", cudaGetLastError());
    cudaMemset(x, 0, 4), VALUE(run());
}

cudaGraph_t pair(bool is_joined, bool is_backwards) {
    cudaMemsetParams filling = {y, 0, 3, 4, 1, 1};
    cudaGraphCreate(&other, 0);
    if (is_backwards) cudaGraphAddMemsetNode(&b, other, nullptr, 0, &filling);
    cudaGraphAddKernelNode(&a, other, nullptr, 0, &adding);
    if (!is_backwards) cudaGraphAddMemsetNode(&b, other, nullptr, 0, &filling);
    if (is_joined) cudaGraphAddDependencies(other, &a, &b, nullptr, 1);
    return other;
}

cudaGraph_t holding(cudaGraph_t child) { return cudaGraphCreate(&other, 0), cudaGraphAddChildGraphNode(&a, other, nullptr, 0, child), other; }

void updates() {
    start();
    graph = CAPTURED(add<<<1, 1, 0, stream>>>(x, 1));
    cudaGraph_t twice = CAPTURED(add<<<1, 1, 0, stream>>>(x, 1), add<<<1, 1, 0, stream>>>(x, 1));
    cudaGraph_t changed = CAPTURED(add<<<1, 1, 0, stream>>>(x, 7));
    update("arguments", graph, changed);
    update("function", graph, CAPTURED(cluster_size<<<2, 1, 0, stream>>>(x)));
    update("count", graph, twice);
    update("type", graph, CAPTURED(cudaMemsetAsync(x, 1, 4, stream)));
    update("cooperative", graph, CAPTURED(cudaLaunchCooperativeKernel((void*)add, 1, 1, arguments, 0, stream)));
    update("edges", pair(true, false), pair(false, false));
    update("order of a chain", pair(true, false), pair(true, true));
    update("order of two branches", pair(false, false), pair(false, true));
    update("length of a copy", CAPTURED(cudaMemcpyAsync(x, y, 4, cudaMemcpyDefault, stream)), CAPTURED(cudaMemcpyAsync(x, y, 8, cudaMemcpyDefault, stream)));
    update("memory of a copy", CAPTURED(cudaMemcpyAsync(y, x, 4, cudaMemcpyDefault, stream)), CAPTURED(cudaMemcpyAsync(pinned, x, 4, cudaMemcpyDefault, stream)));
    update("rows of a fill", CAPTURED(cudaMemset2DAsync(x, 16, 1, 4, 2, stream)), CAPTURED(cudaMemset2DAsync(x, 16, 2, 4, 3, stream)));
    update("child", holding(graph), holding(changed));
    update("child's count", holding(graph), holding(twice));
    other = holding(graph), cudaGraphInstantiate(&ready, other, 0);
    SHOW(cudaGraphExecChildGraphNodeSetParams(ready, a, changed)), VALUE(run());
    SHOW(cudaGraphExecChildGraphNodeSetParams(ready, a, twice));
    SHOW(cudaGraphChildGraphNodeGetGraph(a, &twice)), VALUE(twice == graph);
}

void events() {
    start();
    cudaEvent_t event = new_event();
    cudaStream_t side = new_stream(cudaStreamNonBlocking);
    cudaGraphAddKernelNode(&a, graph, nullptr, 0, &adding);
    SHOW(cudaGraphAddEventRecordNode(&b, graph, &a, 1, nullptr));
    SHOW(cudaGraphAddEventRecordNode(&b, graph, &a, 1, event));
    SHOW(cudaGraphAddEventWaitNode(&c, other, nullptr, 0, event));
    cudaGraphAddMemcpyNode1D(&a, other, &c, 1, y, x, 4, cudaMemcpyDefault);
    cudaGraphInstantiate(&ready, graph, 0), cudaGraphInstantiate(&second, other, 0);
    cudaGraphLaunch(ready, stream), cudaGraphLaunch(second, side), VALUE(fetched(y));
    SHOW(cudaEventQuery(event));
    SHOW(cudaGraphExecEventRecordNodeSetEvent(ready, b, new_event()));
}

void memory() {
    start();
    cudaMemAllocNodeParams allocating = {};
    allocating.poolProps.allocType = cudaMemAllocationTypePinned, allocating.poolProps.location = {cudaMemLocationTypeDevice, 0};
    SHOW(cudaGraphAddMemAllocNode(&a, graph, nullptr, 0, &allocating));
    allocating.bytesize = 64;
    SHOW(cudaGraphAddMemAllocNode(&a, graph, nullptr, 0, &allocating));
    int* own = (int*)allocating.dptr;
    cudaMemsetParams filling = {own, 0, 3, 4, 16, 1};
    SHOW(cudaGraphAddMemsetNode(&b, graph, &a, 1, &filling));
    SHOW(cudaGraphAddMemFreeNode(&c, graph, &b, 1, x));
    SHOW(cudaGraphRemoveDependencies(graph, &a, &b, nullptr, 1));
    SHOW(cudaGraphDestroyNode(b));
    SHOW(cudaGraphAddChildGraphNode(&c, other, nullptr, 0, graph));
    SHOW(cudaGraphClone(&other, graph));
    SHOW(cudaGraphInstantiate(&ready, graph, 0));
    SHOW(cudaGraphInstantiate(&second, graph, 0));
    VALUE(run(own));
    cudaDeviceGetGraphMemAttribute(0, cudaGraphMemAttrUsedMemCurrent, &size), VALUE(size);
    cudaDeviceGetGraphMemAttribute(0, cudaGraphMemAttrReservedMemCurrent, &size), VALUE(size);
    SHOW(cudaGraphLaunch(ready, stream));
    SHOW(cudaFreeAsync(own, stream));
    SHOW(cudaGraphLaunch(ready, stream));
    cudaDeviceSynchronize();
    SHOW(cudaFree(own));
    cudaDeviceGetGraphMemAttribute(0, cudaGraphMemAttrUsedMemCurrent, &size), VALUE(size);
    SHOW(cudaDeviceGraphMemTrim(0));
    cudaDeviceGetGraphMemAttribute(0, cudaGraphMemAttrReservedMemCurrent, &size), VALUE(size);
    cudaGraphExecDestroy(ready);
    SHOW(cudaGraphInstantiate(&ready, graph, cudaGraphInstantiateFlagAutoFreeOnLaunch));
    SHOW(cudaGraphLaunch(ready, stream));
    SHOW(cudaGraphLaunch(ready, stream));
    cudaGraphCreate(&other, 0);
    SHOW(cudaGraphAddMemFreeNode(&a, other, nullptr, 0, own));
    SHOW(cudaGraphAddMemFreeNode(&b, other, &a, 1, own));
    cudaGraphInstantiate(&second, other, 0);
    SHOW(cudaGraphLaunch(second, stream));
    SHOW(cudaGraphLaunch(second, stream));
    SHOW(cudaDeviceSynchronize());
}

int main(int count, char** words) {
    return run_cases({CASE(edges), CASE(parameters), CASE(clusters), CASE(updates), CASE(events), CASE(memory)}, count, words);
}
