// Races between pieces of work. The first argument names a case, and a second one repairs it.
// A comment marks each line that the case's finding should name.
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <thread>
#include <unistd.h>

__constant__ int factors[2];
__managed__ int total;

__global__ void fill(int* to, int value) { to[threadIdx.x] = value; }  // two_streams default_stream per_thread overlapping strided pool_early pool_free branches managed_read host_half
__global__ void add(const int* from, int* to) { to[threadIdx.x] = from[threadIdx.x] + 1; }  // two_streams overwritten pageable
__global__ void fill_every(int* to, int step) { to[threadIdx.x * step] = 7; }
__global__ void scale(int* to, int slot) { to[threadIdx.x] = factors[slot]; }  // constant
__global__ void count(int* sum) { atomicAdd(sum, 1); }  // managed_atomic atomic_and_fill
__global__ void send(int* data, volatile int* flag, bool fences) {
    *data = 42;  // no_fence flag_ignored host_ignores_flag
    if (fences) __threadfence_system();
    *flag = 1;
}
__global__ void receive(const int* data, volatile int* flag, int* out, bool waits) {
    for (long long start = clock64(); waits && !*flag && clock64() - start < 20'000'000'000;) {}
    __threadfence();
    *out = *data;  // no_fence flag_ignored
}
__global__ void serve(volatile int* flags, int* box) {
    for (int round = 1; round <= 3; round++) {
        while (flags[0] != round) {}
        __threadfence_system();
        *box *= 2;
        __threadfence_system();
        flags[1] = round;
    }
}
__global__ void work_until_told(volatile int* stop, int* rounds) { while (!*stop) ++*(volatile int*)rounds; }
__global__ void primary(const int* from, int* to, bool triggers_first) {
    if (triggers_first) cudaTriggerProgrammaticLaunchCompletion();
    to[threadIdx.x] = from[threadIdx.x] + 1;  // one_warp_waits early_store two_ahead
}
__global__ void one_waits(const int* from, int* to, bool meets) {
    if (threadIdx.x == 0) cudaGridDependencySynchronize();
    if (meets) __syncthreads();
    to[threadIdx.x] = from[threadIdx.x % 32];  // one_warp_waits
}
__global__ void clears_early(int* to) {
    to[threadIdx.x] = -1;  // early_store two_ahead
    cudaGridDependencySynchronize();
}
__global__ void between(bool waits_first) {
    if (waits_first) cudaGridDependencySynchronize();
    cudaTriggerProgrammaticLaunchCompletion();
    cudaGridDependencySynchronize();
}

template <class... Parameters, class... Arguments>
void dependent(void (*kernel)(Parameters...), int threads, cudaStream_t stream, Arguments... arguments) {
    cudaLaunchAttribute early = {cudaLaunchAttributeProgrammaticStreamSerialization};
    early.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t configuration = {1, threads, 0, stream, &early, 1};
    cudaLaunchKernelEx(&configuration, kernel, arguments...);
}

int main(int words, char** word) {
    std::string name = word[1];
    bool fixed = words > 2;
    const int SIZE = 4 * 4096;
    int *a, *b, *pinned, *managed, pageable[32] = {};
    cudaMalloc(&a, SIZE);
    cudaMalloc(&b, SIZE);
    cudaMallocHost(&pinned, SIZE);
    cudaMallocManaged(&managed, SIZE);
    for (int* each : {a, b, pinned, managed}) cudaMemset(each, 0, SIZE);
    cudaStream_t one, two, blocking;
    cudaStreamCreateWithFlags(&one, cudaStreamNonBlocking);
    cudaStreamCreateWithFlags(&two, cudaStreamNonBlocking);
    cudaStreamCreate(&blocking);
    cudaEvent_t event;
    cudaEventCreate(&event);
    cudaDeviceSynchronize();
    auto order = [&] { cudaEventRecord(event, one), cudaStreamWaitEvent(two, event); };
    volatile int seen = 0;

    if (name == "two_streams") {
        fill<<<1, 32, 0, one>>>(a, 1);  // two_streams
        if (fixed) order();
        add<<<1, 32, 0, two>>>(a, b);
    } else if (name == "overwritten") {
        add<<<1, 32, 0, one>>>(a, b);
        if (fixed) cudaStreamSynchronize(one);
        cudaMemsetAsync(a, 1, 128, two);  // overwritten
    } else if (name == "recorded_too_early") {
        if (!fixed) order();
        cudaMemsetAsync(a, 1, 128, one);  // recorded_too_early
        if (fixed) order();
        cudaMemcpyAsync(b, a, 128, cudaMemcpyDeviceToDevice, two);  // recorded_too_early
    } else if (name == "default_stream") {
        fill<<<1, 32, 0, fixed ? blocking : one>>>(a, 1);
        cudaMemcpy(pageable, a, 128, cudaMemcpyDeviceToHost);  // default_stream
    } else if (name == "per_thread") {
        fill<<<1, 32, 0, cudaStreamPerThread>>>(a, 1);
        add<<<1, 32, 0, fixed ? cudaStreamLegacy : blocking>>>(a, b);  // per_thread
    } else if (name == "pageable") {
        pageable[0] = 1;
        cudaMemcpy(a, pageable, 128, cudaMemcpyHostToDevice);  // pageable
        add<<<1, 32, 0, fixed ? blocking : one>>>(a, b);
    } else if (name == "overlapping") {
        fill<<<1, 32, 0, one>>>(a, 1);
        fill<<<1, 32, 0, two>>>(a + 31 + fixed, 2);
    } else if (name == "strided") {
        fill_every<<<1, 32, 0, one>>>(a, 2);
        fill_every<<<1, 32, 0, two>>>(a + 1, 2);
        if (!fixed) fill<<<1, 1, 0, two>>>(a + 20, 1);
    } else if (name == "constant") {
        scale<<<1, 32, 0, one>>>(a, 0);
        cudaMemcpyToSymbolAsync(factors, pinned, 4, 4 * fixed, cudaMemcpyHostToDevice, two);  // constant
    } else if (name == "atomic_and_fill") {
        count<<<1, 32, 0, one>>>(a);
        if (fixed) count<<<1, 32, 0, two>>>(a);
        else cudaMemsetAsync(a, 0, 4, two);  // atomic_and_fill
    } else if (name == "query_ignored") {
        cudaMemsetAsync(a, 1, 128, one);  // query_ignored
        if (fixed) while (cudaStreamQuery(one) == cudaErrorNotReady) {}
        else cudaStreamQuery(one);
        cudaMemsetAsync(a, 2, 128, two);  // query_ignored
    } else if (name == "pool_early" || name == "pool_free") {
        int* scratch;
        cudaMallocAsync(&scratch, 128, one);  // pool_early
        if (fixed || name == "pool_free") order();
        fill<<<1, 32, 0, two>>>(scratch, 1);
        if (fixed || name == "pool_early") cudaStreamSynchronize(two);
        cudaFreeAsync(scratch, one);  // pool_free
    } else if (name == "branches") {
        cudaGraph_t graph;
        cudaGraphExec_t ready;
        cudaStreamBeginCapture(one, cudaStreamCaptureModeGlobal);
        order();
        fill<<<1, 32, 0, one>>>(a, 1);
        if (fixed) order();
        add<<<1, 32, 0, two>>>(a, b);  // branches
        cudaEventRecord(event, two), cudaStreamWaitEvent(one, event);
        cudaStreamEndCapture(one, &graph), cudaGraphInstantiate(&ready, graph, 0);
        cudaGraphLaunch(ready, one), cudaGraphLaunch(ready, two);
    } else if (name == "pinned_rewritten") {
        cudaMemcpyAsync(a, pinned, 128, cudaMemcpyHostToDevice, one);  // pinned_rewritten
        seen = pinned[3];
        if (fixed) cudaStreamSynchronize(one);
        pinned[3] = 5;  // pinned_rewritten
    } else if (name == "managed_read") {
        fill<<<1, 32, 0, one>>>(managed, 1);
        cudaStreamSynchronize(fixed ? one : two);
        printf("%d\n", managed[31]);  // managed_read
    } else if (name == "managed_atomic") {
        int* address;
        cudaGetSymbolAddress((void**)&address, total);
        count<<<1, 32>>>(address);
        if (fixed) cudaDeviceSynchronize();
        seen = total;  // managed_atomic
    } else if (name == "host_half") {
        signal(SIGSEGV, [](int) { _exit(9); });  // as a test framework does
        fill<<<1, 32>>>(managed + 64, 1);
        for (int n = 0; n < 64 + !fixed; n++) managed[n] = n;  // host_half
        memset(managed + 96, 0, 8000);
    } else if (name == "system_call") {
        int ends[2];
        if (pipe(ends) || write(ends[1], pageable, 64) != 64) return 1;
        cudaMemcpyAsync(a, pinned, 64, cudaMemcpyHostToDevice, one);  // system_call
        if (read(ends[0], pinned + 15 + fixed, 64) != 64) return 1;  // system_call
    } else if (name == "registered") {
        int* own = (int*)aligned_alloc(4096, SIZE);
        cudaHostRegister(own, SIZE, 0);
        cudaMemcpyAsync(own, a, SIZE, cudaMemcpyDeviceToHost, one);  // registered
        cudaMemcpyAsync(b, own, SIZE, cudaMemcpyHostToDevice, one);
        if (fixed) cudaStreamSynchronize(one);
        seen = own[2000];  // registered
        cudaHostUnregister(own), own[0] = 1, free(own);
    } else if (name == "no_fence" || name == "flag_ignored") {
        cudaFuncAttributes unused;
        cudaFuncGetAttributes(&unused, send);  // which loads it
        receive<<<1, 1, 0, one>>>(a, a + 1, pinned, fixed || name == "no_fence");
        send<<<1, 1, 0, two>>>(a, a + 1, fixed || name == "flag_ignored");
        cudaStreamSynchronize(one);
        if (fixed && *pinned != 42) return 1;
    } else if (name == "host_ignores_flag") {
        send<<<1, 1>>>(pinned, pinned + 1, true);
        while (fixed && !*(volatile int*)(pinned + 1)) {}
        seen = *(volatile int*)pinned;  // host_ignores_flag
    } else if (name == "one_warp_waits") {
        primary<<<1, 32, 0, one>>>(a, b, false);
        dependent(one_waits, 64, one, b, a + 64, fixed);
    } else if (name == "early_store") {
        primary<<<1, 32, 0, one>>>(a, b, !fixed);
        dependent(clears_early, 32, one, a);
    } else if (name == "two_ahead") {
        primary<<<1, 32, 0, one>>>(a, b, false);
        dependent(between, 32, one, fixed);
        dependent(clears_early, 32, one, b);
    } else if (name == "host_function") {
        static std::atomic<bool> is_over;
        cudaMemcpyAsync(pinned, a, 128, cudaMemcpyDeviceToHost, one);  // host_function
        cudaLaunchHostFunc(one, [](void*) { is_over = true; }, nullptr);
        while (fixed && !is_over) {}
        seen = *(volatile int*)pinned;  // host_function
    } else if (name == "ping_pong") {
        volatile int* flags = pinned;
        int* box = pinned + 2;
        serve<<<1, 1>>>(flags, box);
        for (int round = 1; round <= 3; round++) {
            *box += round;
            std::atomic_thread_fence(std::memory_order_seq_cst);
            for (flags[0] = round; flags[1] != round;) {}
            std::atomic_thread_fence(std::memory_order_seq_cst);
        }
        printf("%d", *box);
    } else if (name == "other_thread_helps") {
        receive<<<1, 1>>>(a, pinned, b, true);
        std::thread helper([&] { usleep(300'000), *(volatile int*)pinned = 1; });
        cudaDeviceSynchronize();
        printf("%d", *pinned), helper.join();
    } else if (name == "told_to_stop") {
        work_until_told<<<1, 1>>>(pinned, pinned + 1);
        printf("%d", cudaStreamQuery(0) == cudaErrorNotReady);
        *(volatile int*)pinned = 1;
    } else if (name == "same_values") {
        fill<<<1, 32, 0, one>>>(a, 1);
        fill<<<1, 32, 0, two>>>(a, 1);
    } else if (name == "never_helped") {
        serve<<<1, 1>>>(pinned, a);
    }
    if (cudaDeviceSynchronize()) return 1;
    cudaFree(a), cudaFree(b), cudaFreeHost(pinned), cudaFree(managed);
}
