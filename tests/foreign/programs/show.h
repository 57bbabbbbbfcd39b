#pragma once
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <cuda_runtime.h>

// A call's own result, and then what cudaGetLastError makes of it.
#define SHOW(...) show(#__VA_ARGS__, (__VA_ARGS__))
#define LAUNCH(...) do { __VA_ARGS__; show(#__VA_ARGS__, cudaPeekAtLastError()); } while (0)
#define VALUE(...) printf("%s = %lld\n", #__VA_ARGS__, (long long)(__VA_ARGS__))

inline void show(const char* call, cudaError_t result) {
    cudaError_t last = cudaGetLastError();
    printf("%s: %s, then %s\n", call, cudaGetErrorName(result), cudaGetErrorName(last));
}
