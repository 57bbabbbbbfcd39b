// Small programs with streams, one to a line, each of which is right or has an error at that line.
#include <cuda.h>
#include <cuda/atomic>
#include <cuda_pipeline.h>
#include <atomic>
#include <thread>
#include <vector>
#include "programs/show.h"

const int N = 4096, BYTES = 4 * N;
__device__ int variable;
__device__ int index() { return blockIdx.x * blockDim.x + threadIdx.x; }
__global__ void fill(int* to, int value) { to[index()] = value; }
__global__ void add(const int* __restrict__ from, int* to) { to[index()] = from[index()] + 1; }
__global__ void wide(const int4* from, int4* to) { to[index()] = __ldg(from + index()); }
__global__ void bytes(char* to, int step) { to[index() * step] = 1; }
__global__ void count(int* sum) { atomicAdd(sum, 1); }
__global__ void take_ticket(int* next, int* to) { to[atomicAdd(next, 1)] = 1; }
__global__ void bump() { variable++; }
__global__ void through(int** to) { (*to)[index()] = 3; }
__global__ void reads_through(int** from, int* to) { to[index()] = (*from)[index()]; }
__global__ void stage(const int* from, int* to) {
    __shared__ int tile[32];
    __pipeline_memcpy_async(tile + threadIdx.x, from + threadIdx.x, 4), __pipeline_commit(), __pipeline_wait_prior(0);
    to[threadIdx.x] = tile[threadIdx.x];
}
__global__ void bulk_store(int* to) {
    __shared__ alignas(16) int tile[4];
    for (int& each : tile) each = 1;
    asm volatile("fence.proxy.async; cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 16; cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
                 :: "l"(to), "r"(unsigned(__cvta_generic_to_shared(tile))) : "memory");
}
__global__ void await(volatile int* flag, const int* from, int* to) { while (!*flag) {} __threadfence_system(); *to = *from; }
__global__ void announce(int* data, volatile int* flag) { *data = 7, __threadfence_system(), *flag = 1; }
using Flag = cuda::atomic_ref<int, cuda::thread_scope_system>;
__global__ void release(int* data, int* flag) { *data = 7, Flag(*flag).store(1, cuda::memory_order_release); }
__global__ void acquire(int* flag, const int* from, int* to) { while (!Flag(*flag).load(cuda::memory_order_acquire)) {} *to = *from; }
__global__ void count_for_all(int* sum) { atomicAdd_system(sum, 1); }
__global__ void tick(volatile int* progress, volatile int* stop) { for (*progress = 1; !*stop;) {} }
__global__ void locked_add(int* lock, int* sum) { while (atomicCAS(lock, 0, 1)) {} __threadfence(); *sum += 1; __threadfence(); atomicExch(lock, 0); }
__global__ void fenced_then_counts(int* data, int* done) { data[index()] = 1; __threadfence(); atomicAdd(done, 1); }
__global__ void awaits_count(int* done, int count, const int* from, int* to) { while (atomicAdd(done, 0) < count) {} __threadfence(); *to = *from; }
__global__ void triggers(int* to) { cudaTriggerProgrammaticLaunchCompletion(); to[index()] = 1; }
__global__ void follows(const int* early, const int* late, int* to) { int term = early[index()]; cudaGridDependencySynchronize(); to[index()] = term + __ldcg(late + index()); }
__global__ void allocates(int** place) { *place = new int[32]; }

int *a, *b, *c, *pinned, *managed, *spare, one = 1, pageable[N];
volatile int seen;
cudaStream_t s, t, blocking;
cudaEvent_t event;
cudaGraph_t graph;
cudaGraphExec_t ready;

void start() {
    a = zeros(N), b = zeros(N), c = zeros(N), s = new_stream(cudaStreamNonBlocking), t = new_stream(cudaStreamNonBlocking), blocking = new_stream();
    cudaMallocHost(&pinned, BYTES), cudaMallocManaged(&managed, BYTES), memset(pinned, 0, BYTES), memset(managed, 0, BYTES), event = new_event();
}
void order(cudaStream_t first, cudaStream_t then) { cudaEventRecord(event, first), cudaStreamWaitEvent(then, event); }
void begin() { cudaStreamBeginCapture(s, cudaStreamCaptureModeGlobal); }
void end() { cudaStreamEndCapture(s, &graph), cudaGraphInstantiate(&ready, graph, 0); }
cudaLaunchAttribute overlap = {cudaLaunchAttributeProgrammaticStreamSerialization};
cudaLaunchConfig_t* early() { static cudaLaunchConfig_t asked = {1, 32, 0, s, &overlap, 1}; return overlap.val.programmaticStreamSerializationAllowed = 1, &asked; }
void second_card() { cudaSetDevice(1), cudaDeviceEnablePeerAccess(0, 0), c = zeros(N), t = new_stream(cudaStreamNonBlocking); }
void expect(bool condition) { if (!condition) abort(); }

// These are macros so that a finding is at the line of its case.
#define COPY(to, from, size, stream) cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, stream)
#define FILL(to, value, stream) fill<<<1, 32, 0, stream>>>(to, value)
#define ADD(from, to, stream) add<<<1, 32, 0, stream>>>(from, to)
#define ON_HOST(stream, ...) cudaLaunchHostFunc(stream, [](void*) { __VA_ARGS__; }, nullptr)
#define REGISTERED(name, count) std::vector<int> name(count); cudaHostRegister(name.data(), 4 * (count), 0)
#define WAIT cudaStreamSynchronize
#define RIGHT(name, ...) {#name, [] { start(); { __VA_ARGS__; } expect(!cudaDeviceSynchronize()); }},
#define WRONG(name, ...) {#name, [] { start(); { __VA_ARGS__; } cudaDeviceSynchronize(); }},
#define DOUBTFUL RIGHT  // which gets a warning

int main(int words, char** word) { setenv("CUDA_MODULE_LOADING", "EAGER", true); return run_cases({
WRONG(whole_array, fill<<<16, 256, 0, s>>>(a, 1); add<<<16, 256, 0, t>>>(a, b))
WRONG(vector_load, FILL(a + 96, 1, s); wide<<<1, 32, 0, t>>>((int4*)a, (int4*)b))
WRONG(async_load, FILL(a, 1, s); stage<<<1, 32, 0, t>>>(a, b))
WRONG(bulk_copy, bulk_store<<<1, 1, 0, s>>>(a); ADD(a, b, t))
RIGHT(neighbouring_bytes, bytes<<<1, 32, 0, s>>>((char*)a, 2); bytes<<<1, 32, 0, t>>>((char*)a + 1, 2))
WRONG(one_byte, bytes<<<1, 32, 0, s>>>((char*)a + 1, 4); COPY(b, a, 2, t))
WRONG(device_variable, bump<<<1, 1, 0, s>>>(); bump<<<1, 1, 0, t>>>())
WRONG(hidden_pointer, *(int**)pinned = a; through<<<1, 32, 0, s>>>((int**)pinned); ADD(a, b, t))
WRONG(sum_read_early, count<<<1, 32, 0, s>>>(a); cudaMemcpy(pageable, a, 4, cudaMemcpyDefault))
WRONG(repeated_launch, for (int n = 0; n < 5; n++) WAIT(s), ADD(a, b, s); cudaMemsetAsync(a, 0, 4, t))
RIGHT(columns, for (int n : {0, 1}) cudaMemcpy2DAsync(a + 4 * n, 32, pinned, 16, 16, 8, cudaMemcpyDefault, n ? s : t))
WRONG(wide_columns, for (int n : {0, 1}) cudaMemcpy2DAsync(a + 4 * n, 32, pinned, 20, 20, 8, cudaMemcpyDefault, n ? s : t))
RIGHT(chunks, for (int n = 0; n < 4; n++) { auto u = n % 2 ? s : t; int at = 32 * n; pinned[at] = n; COPY(a + at, pinned + at, 128, u); ADD(a + at, b + at, u); COPY(pinned + at, b + at, 128, u); })
WRONG(buffer_reused, for (int n = 0; n < 3; n++) { COPY(a + n % 2 * 32, pinned, 128, s); order(s, t); ADD(a + n % 2 * 32, b, t); })
RIGHT(buffer_handed_back, for (int n = 0; n < 3; n++) { COPY(a, pinned, 128, s); order(s, t); ADD(a, b, t); order(t, s); })
RIGHT(by_a_third_stream, FILL(a, 1, s); order(s, blocking); order(blocking, t); ADD(a, b, t))
RIGHT(by_the_default_stream, FILL(a, 1, blocking); FILL(c, 1, 0); ADD(a, b, new_stream()))
WRONG(waits_backwards, FILL(a, 1, s); order(t, s); ADD(a, b, t))
WRONG(destroyed_stream, FILL(pinned, 1, s); cudaStreamDestroy(s); seen = pinned[0])
WRONG(event_too_early, FILL(a, 1, s); cudaEventRecord(event, s); COPY(pinned, a, 128, s); cudaEventSynchronize(event); seen = pinned[0])
WRONG(library_reads, COPY(pinned, a, 128, s); volatile size_t size = 128; memcpy(pageable, pinned, size))
WRONG(copy_on_host, COPY(pinned, a, 128, s); cudaMemcpy(pageable, pinned, 128, cudaMemcpyHostToHost))
DOUBTFUL(upload_outlasted, cudaMemcpy(a, pageable, 128, cudaMemcpyDefault); COPY(c, pageable, 128, s); WAIT(s); ADD(a, b, s))
WRONG(upload_not_outlasted, cudaMemcpy(a, pageable, 128, cudaMemcpyDefault); COPY(c, pageable, 64, s); WAIT(s); ADD(a, b, s))
RIGHT(pageable_source, COPY(a, pageable, 128, s); pageable[0] = 9; expect(fetched(a) == 0))
WRONG(busy_but_goes_on, COPY(pinned, a, 128, s); if (cudaStreamQuery(s) == cudaErrorNotReady) seen = 1; seen = pinned[0])
RIGHT(polled_event, COPY(pinned, a, 128, s); cudaEventRecord(event, s); while (cudaEventQuery(event)) {} seen = pinned[0])
RIGHT(busy_then_waits, COPY(pinned, a, 128, s); if (cudaStreamQuery(s)) WAIT(s); seen = pinned[0])
RIGHT(own_threads, auto run = [](int at) { FILL(managed + at, 5, cudaStreamPerThread); WAIT(cudaStreamPerThread); expect(managed[at] == 5); }; std::thread other(run, 32); run(0); other.join())
WRONG(joined_but_not_waited, std::thread([] { FILL(a, 1, cudaStreamPerThread); }).join(); ADD(a, b, cudaStreamPerThread))
WRONG(freed_in_other_stream, cudaMallocAsync(&spare, 128, s); FILL(spare, 1, s); cudaFreeAsync(spare, t))
WRONG(pool_memory_freed_at_once, cudaMallocAsync(&spare, 128, s); FILL(spare, 1, s); cudaFree(spare))
RIGHT(free_waits, FILL(a, 1, s); COPY(pinned, a, 128, s); cudaFree(a); seen = pinned[0])
WRONG(stream_destroyed_twice, cudaStreamDestroy(s); cudaStreamDestroy(s))
WRONG(destroyed_event, cudaEventDestroy(event); cudaEventRecord(event, s))
WRONG(overlapping_copy, cudaMemcpy(a + 1, a, 128, cudaMemcpyDeviceToDevice))
RIGHT(interleaved_copy, cudaMemcpy2D(a + 4, 32, a, 32, 16, 8, cudaMemcpyDeviceToDevice))
DOUBTFUL(direction_is_backwards, cudaMemcpy(pinned, a, 4, cudaMemcpyHostToDevice))

RIGHT(host_function_between, FILL(pinned, 1, s); ON_HOST(s, pinned[0] += 1); ADD(pinned, b, s); expect(fetched(b) == 3))
WRONG(host_function_on_other_stream, FILL(pinned, 1, s); ON_HOST(t, seen = pinned[0]))
WRONG(copy_beside_host_function, ON_HOST(s, pinned[0] = 1); COPY(a, pinned, 4, t))
WRONG(read_after_host_function, COPY(pinned, a, 4, s); ON_HOST(s, ); FILL(b, 1, t); seen = pinned[0])
RIGHT(host_function_signals, static std::atomic<bool> over; FILL(pinned, 1, s); ON_HOST(s, over = true); FILL(b, 1, t); while (!over) {} seen = pinned[0])

RIGHT(flag_by_copy, await<<<1, 1, 0, s>>>(a, b, c); COPY(a, &one, 4, t))
RIGHT(flag_by_fill, FILL(b, 4, t); await<<<1, 1, 0, s>>>(a, b, c); cudaMemsetAsync(a, 1, 4, t); expect(fetched(c) == 4))
RIGHT(data_then_flag_by_copy, await<<<1, 1, 0, s>>>(a, b, c); COPY(b, &one, 4, t); COPY(a, &one, 4, t); expect(fetched(c) == 1))
WRONG(flag_by_copy_then_data, await<<<1, 1, 0, s>>>(a, b, c); COPY(a, &one, 4, t); COPY(b, &one, 4, t))
DOUBTFUL(helper_loaded_late, unsetenv("CUDA_MODULE_LOADING"); await<<<1, 1, 0, s>>>(a, b, c); announce<<<1, 1, 0, t>>>(b, a))
RIGHT(bystander_loaded_late, unsetenv("CUDA_MODULE_LOADING"); await<<<1, 1, 0, s>>>(pinned, b, c); FILL(a, 1, t); *(volatile int*)pinned = 1)
RIGHT(atomic_flag, acquire<<<1, 1, 0, s>>>(a, b, c); release<<<1, 1, 0, t>>>(b, a); expect(fetched(c) == 7))
RIGHT(atomic_flag_to_host, release<<<1, 1, 0, t>>>(managed, managed + 1); while (!Flag(managed[1]).load()) {} expect(managed[0] == 7))
RIGHT(atomic_flag_from_host, acquire<<<1, 1, 0, s>>>(managed, managed + 1, c); managed[1] = 6; Flag(managed[0]).store(1); expect(fetched(c) == 6))
RIGHT(flag_by_host_function, await<<<1, 1, 0, s>>>(pinned, b, c); ON_HOST(t, *(volatile int*)pinned = 1))
RIGHT(shared_counter, count_for_all<<<1, 32, 0, s>>>(managed); Flag(*managed)++; WAIT(s); expect(*managed == 33))
WRONG(counter_cleared_beside, cudaMemsetAsync(a, 0, 4, t); take_ticket<<<1, 32, 0, s>>>(a, b))
WRONG(host_polls_a_copy, COPY(pinned, a, 4, s); seen = *(volatile int*)pinned)
RIGHT(stream_waits_for_value, cuStreamWaitValue32(s, CUdeviceptr(a), 1, 0); ADD(b, c, s); FILL(b, 4, t); cuStreamWriteValue32(t, CUdeviceptr(a), 1, 0); expect(fetched(c) == 5))
RIGHT(stream_waits_for_kernel, cuStreamWaitValue32(s, CUdeviceptr(a), 1, 0); ADD(b, c, s); announce<<<1, 1, 0, t>>>(b, a); expect(fetched(c) == 8))
RIGHT(stream_waits_for_host, cuStreamWaitValue32(s, CUdeviceptr(pinned), 1, 0); FILL(c, 2, s); *(volatile int*)pinned = 1; expect(fetched(c) == 2))
RIGHT(stream_tells_host, FILL(managed, 2, s); cuStreamWriteValue32(s, CUdeviceptr(pinned), 1, 0); while (!*(volatile int*)pinned) {} expect(*managed == 2))
WRONG(value_written_too_early, cuStreamWriteValue32(t, CUdeviceptr(a), 1, 0); FILL(b, 4, t); cuStreamWaitValue32(s, CUdeviceptr(a), 1, 0); ADD(b, c, s))
WRONG(value_never_written, cuStreamWaitValue32(s, CUdeviceptr(a), 1, 0))

WRONG(small_registered_read, REGISTERED(v, 32); COPY(v.data(), a, 128, s); seen = v[0]; WAIT(s))
WRONG(registered_end_rewritten, REGISTERED(v, 3000); COPY(a, v.data(), 12000, s); v[2999] = 1; WAIT(s))
WRONG(registered_freed_in_use, { REGISTERED(v, 100000); COPY(a, v.data() + 5000, 128, s); } WAIT(s))
WRONG(registered_stack_rewritten, int own[32] = {}; cudaHostRegister(own, 128, 0); COPY(a, own, 128, s); *(volatile int*)own = 1; WAIT(s); cudaHostUnregister(own))
DOUBTFUL(unregistered_too_late, spare = (int*)calloc(32, 4); cudaHostRegister(spare, 128, 0); free(spare); expect(!cudaHostUnregister(spare)))
RIGHT(registered_neighbours, REGISTERED(v, 32); std::vector<int> w(32); FILL(v.data(), 3, s); w[0] = 1; printf("%s", ""); WAIT(s); expect(v[31] == 3); cudaHostUnregister(v.data()))
RIGHT(registered_flags, REGISTERED(v, 32); volatile int* f = v.data(); await<<<1, 1, 0, s>>>(f, &v[1], b); announce<<<1, 1, 0, s>>>(&v[2], f + 3); f[1] = 5, f[0] = 1; while (!f[3]) {} expect(f[2] == 7 && fetched(b) == 5); cudaHostUnregister(v.data()))
RIGHT(registered_counter, REGISTERED(v, 32); for (int n = 0; n < 3; n++) count_for_all<<<1, 32, 0, s>>>(v.data()), Flag(v[0])++; WAIT(s); expect(v[0] == 99); cudaHostUnregister(v.data()))

DOUBTFUL(fresh_managed_read, cudaMallocManaged(&spare, 128); seen = spare[3])
DOUBTFUL(tail_not_covered, cudaMallocManaged(&spare, 160); FILL(spare, 1, s); WAIT(s); for (int n = 0; n < 40; n++) seen = spare[n])
DOUBTFUL(tail_not_copied, cudaMallocManaged(&spare, 160); COPY(spare, a, 40, s); WAIT(s); for (int n = 0; n < 40; n++) seen = spare[n])
RIGHT(read_from_a_file, cudaMallocManaged(&spare, 4 * BYTES); FILE* file = fopen("/dev/zero", "r"); expect(fread(spare, 4, 4 * N, file) == 4 * N && !spare[9]))
RIGHT(only_the_written_part, cudaMallocManaged(&spare, BYTES); FILL(spare, 1, s); WAIT(s); for (int n = 0; n < 32; n++) seen = spare[n]; spare[99] = 1; seen = spare[99])

RIGHT(copy_watches_progress, tick<<<1, 1, 0, s>>>(a, pinned); while (!*pageable) COPY(pageable, a, 4, t); *(volatile int*)pinned = 1)
RIGHT(copy_polls_a_flag, announce<<<1, 1, 0, s>>>(b, a); while (!*pageable) COPY(pageable, a, 4, t); COPY(pageable, b, 128, t); expect(*pageable == 7))
RIGHT(lock_between_kernels, locked_add<<<1, 1, 0, s>>>(a, b); locked_add<<<1, 1, 0, t>>>(a, b); expect(fetched(b) == 2))
WRONG(different_locks, locked_add<<<1, 1, 0, s>>>(a, b); locked_add<<<1, 1, 0, t>>>(a + 1, b))
RIGHT(counted_blocks, awaits_count<<<1, 1, 0, t>>>(a, 64, b + 63, c); fenced_then_counts<<<2, 32, 0, s>>>(b, a); expect(fetched(c) == 1))
WRONG(flag_of_an_earlier_launch, announce<<<1, 1, 0, s>>>(b, a); WAIT(s); announce<<<1, 1, 0, s>>>(b + 1, a); await<<<1, 1, 0, t>>>(a, b + 1, c))
WRONG(atomics_order_nothing, FILL(b, 1, s); count<<<1, 1, 0, s>>>(a); count<<<1, 1, 0, t>>>(a); ADD(b, c, t))
WRONG(tickets_order_nothing, FILL(b, 1, s); take_ticket<<<1, 1, 0, s>>>(a, c); take_ticket<<<1, 1, 0, t>>>(a, c); ADD(b, c + 64, t))
WRONG(kernels_heap, allocates<<<1, 1>>>((int**)a); WAIT(0); through<<<1, 32, 0, s>>>((int**)a); through<<<1, 32, 0, t>>>((int**)a); reads_through<<<1, 32, 0, blocking>>>((int**)a, b))
RIGHT(weights_before_the_wait, triggers<<<1, 32, 0, s>>>(a); cudaLaunchKernelEx(early(), follows, b, a, c))
WRONG(result_before_the_wait, triggers<<<1, 32, 0, s>>>(a); cudaLaunchKernelEx(early(), follows, a, b, c))
WRONG(never_waits, triggers<<<1, 32, 0, s>>>(a); cudaLaunchKernelEx(early(), add, a, c))
RIGHT(dependent_after_a_copy, COPY(b, pinned, 128, s); cudaLaunchKernelEx(early(), follows, b, a, c))
WRONG(captured_dependent, begin(); triggers<<<1, 32, 0, s>>>(a); cudaLaunchKernelEx(early(), follows, a, b, c); end(); cudaGraphLaunch(ready, s))
WRONG(dependent_after_warm_up, for (int n = 0; n < 4; n++) { triggers<<<1, 32, 0, s>>>(a); if (n < 3) WAIT(s); cudaLaunchKernelEx(early(), follows, a, b, c); })
RIGHT(cards_with_event, FILL(a, 1, s); cudaEventRecord(event, s); second_card(); cudaStreamWaitEvent(t, event); ADD(a, c, t); expect(fetched(c) == 2))
WRONG(default_streams_of_two_cards, FILL(a, 1, 0); second_card(); ADD(a, c, 0))
WRONG(managed_on_two_cards, FILL(managed, 1, s); second_card(); cudaDeviceSynchronize(); seen = *managed)
WRONG(source_reused_too_soon, second_card(); cudaMemcpyPeerAsync(c, 1, a, 0, 128, t); cudaSetDevice(0); FILL(a, 2, s))
WRONG(freed_under_a_peer, second_card(); ADD(a, c, t); cudaSetDevice(0); cudaFree(a))
RIGHT(flag_between_cards, await<<<1, 1, 0, s>>>(a, a + 1, b); second_card(); announce<<<1, 1, 0, t>>>(a + 1, a); WAIT(s); expect(fetched(b) == 7))
RIGHT(halves_on_two_cards, FILL(managed, 1, s); second_card(); FILL(managed + 32, 2, t); WAIT(s); expect(managed[31] == 1); WAIT(t))
WRONG(kernels_wait_for_each_other, await<<<1, 1, 0, s>>>(a, b, c); announce<<<1, 1, 0, s>>>(b, a))
WRONG(default_stream_blocks_the_helper, acquire<<<1, 1, 0, blocking>>>(a, b, c); announce<<<1, 1>>>(b, a))

RIGHT(diamond, begin(); FILL(a, 1, s); order(s, t); ADD(a, b, s); ADD(a, c, t); order(t, s); ADD(c, a, s); end(); cudaGraphLaunch(ready, s); cudaGraphLaunch(ready, t))
WRONG(forked_too_early, begin(); order(s, t); cudaMemsetAsync(a, 0, 128, s); ADD(a, c, t); order(t, s); end(); cudaGraphLaunch(ready, s))
WRONG(two_instances, begin(); ADD(a, a + 32, s); count<<<1, 1, 0, s>>>(a); end(); cudaGraphLaunch(ready, s); cudaGraphInstantiate(&ready, graph, 0); cudaGraphLaunch(ready, t))
WRONG(input_beside_graph, begin(); ADD(a, b, s); end(); COPY(a, pinned, 128, s); cudaGraphLaunch(ready, t))
WRONG(host_node_without_edge, begin(); order(s, t); ON_HOST(s, pinned[0] = 1); COPY(a, pinned, 4, t); order(t, s); end(); cudaGraphLaunch(ready, s))
RIGHT(host_node_with_edge, begin(); ON_HOST(s, pinned[0]++); COPY(a, pinned, 4, s); end(); for (int n : {1, 2, 3}) cudaGraphLaunch(ready, s); expect(fetched(a) == 3))
WRONG(pinned_parameter, begin(); COPY(a, pinned, 4, s); end(); for (int n : {1, 2}) *pinned = n, cudaGraphLaunch(ready, s))
RIGHT(pageable_parameter, begin(); COPY(a, pageable, 4, s); end(); for (int n : {1, 2}) *pageable = n, cudaGraphLaunch(ready, s); *pageable = 3; expect(fetched(a) == 2))
RIGHT(pageable_round_trip, begin(); COPY(a, pageable, 128, s); ADD(a, b, s); COPY(pageable, b, 128, s); end(); for (int n : {1, 2}) cudaGraphLaunch(ready, s); WAIT(s); expect(pageable[0]++ == 2))
RIGHT(dies_after_the_launch, std::vector<int> v(32); begin(); COPY(a, v.data(), 128, s); end(); cudaGraphLaunch(ready, s))
WRONG(vector_grew, std::vector<int> v(32); begin(); COPY(a, v.data(), 128, s); end(); v.resize(999); cudaGraphLaunch(ready, s); WAIT(s))
WRONG(reallocated, spare = (int*)calloc(32, 4); begin(); COPY(a, spare, 128, s); end(); spare = (int*)realloc(spare, 1 << 20); cudaGraphLaunch(ready, s))
WRONG(pinned_buffer_freed, begin(); COPY(a, pinned, 128, s); end(); cudaFreeHost(pinned); cudaGraphLaunch(ready, s))
WRONG(thread_ended, std::thread([] { int own = 1; begin(); COPY(a, &own, 4, s); end(); }).join(); cudaGraphLaunch(ready, s))
}, words, word); }
