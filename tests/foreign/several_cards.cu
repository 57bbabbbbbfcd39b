// For two devices. A comment at the end of a line names the case whose finding is there.
#include <thread>
#include "programs/show.h"

__device__ int own = 5;
__managed__ int common = 5;
__global__ void visit() { own++, common++; }
__global__ void store(int* x, int value) { *x = value; }  // no_peer_access one_way pool_without_access
__global__ void nothing() {}

#define EXPECT(condition) if (!(condition)) printf("line %d: %s\n", __LINE__, #condition)

int* x[2];
cudaStream_t streams[2];
cudaEvent_t events[2];
int number;

void start() {
    for (int device : {1, 0}) cudaSetDevice(device), x[device] = zeros(), streams[device] = new_stream(cudaStreamNonBlocking), events[device] = new_event();
}

void threads() {
    cudaGetDeviceCount(&number), cudaSetDevice(1);
    EXPECT(number == 2);
    std::thread([] { cudaGetDevice(&number); }).join();
    EXPECT(number == 0);
    cudaPointerAttributes about;
    cudaPointerGetAttributes(&about, zeros());
    EXPECT(about.device == 1);
    EXPECT(cudaSetDevice(2) == cudaErrorInvalidDevice);
}

void variables() {
    for (int device : {0, 1, 1}) cudaSetDevice(device), visit<<<1, 1>>>(), cudaDeviceSynchronize();
    cudaMemcpyFromSymbol(&number, own, 4);
    EXPECT(number == 7 && common == 8);
    cudaSetDevice(0), cudaMemcpyFromSymbol(&number, own, 4);
    EXPECT(number == 6);
}

void attributes() {
    cudaFuncSetAttribute(nothing, cudaFuncAttributeMaxDynamicSharedMemorySize, 60000);
    for (int device : {0, 1}) {
        cudaSetDevice(device), nothing<<<1, 1, 60000>>>();
        EXPECT(cudaGetLastError() == (device ? cudaErrorInvalidValue : cudaSuccess));
    }
}

void handles() {
    start();
    float time;
    nothing<<<1, 1, 0, streams[1]>>>();
    EXPECT(cudaGetLastError() == cudaErrorInvalidResourceHandle);
    EXPECT(cudaEventRecord(events[0], streams[1]) == cudaErrorInvalidResourceHandle);
    EXPECT(!cudaEventRecord(events[0], streams[0]) && !cudaEventRecord(events[1], streams[1]));
    EXPECT(!cudaEventSynchronize(events[0]) && !cudaEventSynchronize(events[1]));
    EXPECT(cudaEventElapsedTime(&time, events[0], events[1]) == cudaErrorInvalidResourceHandle);
    EXPECT(!cudaMemcpyAsync(x[1], x[0], 4, cudaMemcpyDefault, streams[1]));
}

void peer_access() {
    start();
    EXPECT(!cudaDeviceCanAccessPeer(&number, 0, 1) && number);
    EXPECT(cudaDeviceDisablePeerAccess(1) == cudaErrorPeerAccessNotEnabled);
    EXPECT(!cudaDeviceEnablePeerAccess(1, 0) && cudaDeviceEnablePeerAccess(1, 0) == cudaErrorPeerAccessAlreadyEnabled);
    store<<<1, 1, 0, streams[0]>>>(x[1], 3), cudaEventRecord(events[0], streams[0]);
    cudaSetDevice(1), cudaStreamWaitEvent(streams[1], events[0]);
    EXPECT(fetched(x[1]) == 3);
}

void peer_copy() {  // which needs no peer access, and comes between all the work of both devices
    start();
    store<<<1, 1, 0, streams[0]>>>(x[0], 3);
    cudaMemcpyPeer(x[1], 1, x[0], 0, 4);
    cudaSetDevice(1), cudaMemcpyAsync(x[1] + 1, x[1], 4, cudaMemcpyDefault, streams[1]);
    EXPECT(fetched(x[1] + 1) == 3);
}

void reset() {
    start();
    cudaDeviceEnablePeerAccess(1, 0), cudaSetDevice(1), cudaDeviceReset(), cudaSetDevice(0);
    store<<<1, 1, 0, streams[0]>>>(x[0], 3);
    EXPECT(fetched(x[0]) == 3 && !cudaDeviceEnablePeerAccess(1, 0));
    EXPECT(cudaStreamSynchronize(streams[1]) != cudaSuccess);
}

int* from_pool_of_second(bool is_granted) {
    int* memory;
    cudaMemPool_t pool;
    cudaMemAccessDesc access = {{cudaMemLocationTypeDevice, 0}, cudaMemAccessFlagsProtReadWrite};
    cudaDeviceGetDefaultMemPool(&pool, 1), cudaMemPoolSetAccess(pool, &access, is_granted);
    return cudaMallocAsync(&memory, 4, streams[1]), cudaStreamSynchronize(streams[1]), memory;
}

void pool() {
    start();
    int* memory = from_pool_of_second(true);
    store<<<1, 1>>>(memory, 3);
    EXPECT(fetched(memory) == 3);
}

void pool_without_access() { start(), cudaDeviceEnablePeerAccess(1, 0), store<<<1, 1>>>(from_pool_of_second(false), 3); }
void one_way() { start(), cudaDeviceEnablePeerAccess(1, 0), cudaSetDevice(1), store<<<1, 1>>>(x[0], 3); }

void no_peer_access() {
    start();
    store<<<1, 1, 0, streams[0]>>>(x[1], 3), cudaSetDevice(1);
    EXPECT(cudaStreamSynchronize(streams[0]) == cudaErrorIllegalAddress);
    store<<<1, 1>>>(x[1] + 1, 4);
    EXPECT(fetched(x[1] + 1) == 4);
}

void waits_for_wrong_device() {
    start();
    store<<<1, 1, 0, streams[0]>>>(x[0], 3), cudaSetDevice(1), cudaDeviceSynchronize();
    cudaMemcpyPeerAsync(x[1], 1, x[0], 0, 4, streams[1]);  // waits_for_wrong_device
}

int main(int count, char** words) {
    return run_cases({CASE(threads), CASE(variables), CASE(attributes), CASE(handles), CASE(peer_access), CASE(peer_copy), CASE(reset), CASE(pool),
                      CASE(pool_without_access), CASE(one_way), CASE(no_peer_access), CASE(waits_for_wrong_device)}, count, words);
}
