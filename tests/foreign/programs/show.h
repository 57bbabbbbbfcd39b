#pragma once
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <cuda_runtime.h>
#include <initializer_list>
#include <sys/wait.h>
#include <unistd.h>

// A call's own result, and then what cudaGetLastError makes of it.
#define SHOW(...) show(#__VA_ARGS__, (__VA_ARGS__))
#define LAUNCH(...) do { __VA_ARGS__; show(#__VA_ARGS__, cudaPeekAtLastError()); } while (0)
#define VALUE(...) printf("%s = %lld\n", #__VA_ARGS__, (long long)(__VA_ARGS__))

inline void show(const char* call, cudaError_t result) {
    cudaError_t last = cudaGetLastError();
    printf("%s: %s, then %s\n", call, cudaGetErrorName(result), cudaGetErrorName(last));
}

struct Case { const char* name; void (*run)(); };
#define CASE(function) {#function, function}

// Each case has a process of its own, so that what it leaves behind changes no other.
inline int run_cases(std::initializer_list<Case> cases, int count, char** words) {
    setvbuf(stdout, nullptr, _IONBF, 0);
    for (const Case& each : cases) {
        if (count > 1 && strcmp(each.name, words[1])) continue;
        printf("== %s\n", each.name);
        if (!fork()) each.run(), exit(0);
        int status;
        wait(&status);
        if (status) printf("it ended with status %d\n", status);
    }
    return 0;
}

inline int* zeros(int count = 16) {
    int* memory;
    cudaMalloc(&memory, 4 * count), cudaMemset(memory, 0, 4 * count), cudaDeviceSynchronize();
    return memory;
}

inline int fetched(const int* memory) {
    int value = -1;
    cudaDeviceSynchronize(), cudaMemcpy(&value, memory, 4, cudaMemcpyDefault);
    return value;
}

inline cudaStream_t new_stream(unsigned flags = cudaStreamDefault) {
    cudaStream_t stream;
    cudaStreamCreateWithFlags(&stream, flags);
    return stream;
}

inline cudaEvent_t new_event() {
    cudaEvent_t event;
    cudaEventCreate(&event);
    return event;
}
