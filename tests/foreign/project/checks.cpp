#include <cuda_runtime.h>

#include <numeric>
#include <string>

#include "weights.h"

void scale(int* values, int count);
void reverse(int* values, bool waits);

int main(int, char** words) {
    const std::string name = words[1];
    int host[COUNT], *values;
    std::iota(host, host + COUNT, 0);
    cudaMalloc(&values, sizeof host);
    cudaMemcpy(values, host, sizeof host, cudaMemcpyHostToDevice);
    if (name == "scale") scale(values, COUNT);
    else reverse(values, name != "race");
    cudaMemcpy(host, values, sizeof host, cudaMemcpyDeviceToHost);
    cudaFree(values);
    if (name == "race") return 0;  // so only a finding can fail it
    return host[1] != (name == "scale" ? FACTOR : COUNT - 2);
}
