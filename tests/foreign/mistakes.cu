// One mistake for each argument. The line that must be named ends with a comment that names it too.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>

constexpr int N = 64, BYTES = N * sizeof(float);

__global__ void twice(float* out, const float* in) {
    out[threadIdx.x] = 2 * in[threadIdx.x];  // freed_in_kernel host_pointer unwritten
}

__global__ void spin(volatile float* flag) {
    while (*flag == 0) {}
}

__global__ void all_write(float* out) {
    *out = threadIdx.x;  // race
}

extern "C" int cusparseCreate(void**);

__global__ void count(float* out) {
    if (blockIdx.x == 0 && threadIdx.x == 0) *out = gridDim.x;
}

int main(int, char** arguments) {
    std::string mistake = arguments[1];
    float host[2 * N] = {}, *in, *out, *pinned;
    cudaMalloc(&in, BYTES);
    cudaMalloc(&out, BYTES);  // leak
    cudaMallocHost(&pinned, BYTES);
    printf("process %d\n", getpid());
    if (mistake != "unwritten" && mistake != "unused") cudaMemset(in, 0, BYTES);

    if (mistake == "freed_in_kernel" || mistake == "freed_in_copy") cudaFree(in);
    if (mistake == "freed_in_copy")
        cudaMemcpy(in, host, BYTES, cudaMemcpyHostToDevice);  // freed_in_copy
    if (mistake == "freed_on_host") {
        cudaFreeHost(pinned);
        pinned[3] = 1;  // freed_on_host
    }
    if (mistake == "long_copy")
        cudaMemcpy(in, host, 2 * BYTES, cudaMemcpyHostToDevice);  // long_copy
    if (mistake == "long_fill") cudaMemset(in + 1, 0, BYTES);  // long_fill
    if (mistake == "swapped_copy")
        cudaMemcpy(host, in, BYTES, cudaMemcpyHostToDevice);  // swapped_copy
    if (mistake == "device_pointer") printf("%f\n", in[5]);  // device_pointer
    if (mistake == "big_block") twice<<<1, 2048>>>(out, in);  // big_block
    if (mistake == "race") all_write<<<2, 32>>>(out);
    if (mistake == "crash") *(volatile int*)nullptr = 1;  // crash
    if (mistake == "abort") abort();  // abort
    if (mistake == "exit") exit(7);
    if (mistake == "library") cusparseCreate(nullptr);  // library
    if (mistake == "lacking") cudaFreeMipmappedArray(nullptr);  // lacking
    if (mistake == "endless_host") {
        if (fork() == 0) printf("process %d\n", getpid());
        for (;;) sleep(1);
    }
    if (mistake == "long_kernel") count<<<2000000000, 32>>>(pinned);
    if (mistake == "endless_kernel") spin<<<1, 1>>>(in);

    if (mistake != "freed_in_copy") twice<<<1, N>>>(out, mistake == "host_pointer" ? host : in);
    if (mistake != "unused") cudaMemcpy(host, out, BYTES, cudaMemcpyDeviceToHost);
    if (mistake != "freed_in_kernel" && mistake != "freed_in_copy") cudaFree(in);
    if (mistake == "double_free") cudaFree(in);  // double_free
    if (mistake != "leak") cudaFree(out);
    cudaFreeHost(pinned);
    puts("the end");
}
