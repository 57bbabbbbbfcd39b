// Thrust and CUB, with their own host code.
#include <cub/cub.cuh>
#include <thrust/device_vector.h>
#include <thrust/host_vector.h>
#include <thrust/sequence.h>
#include <thrust/sort.h>
#include "show.h"

struct Scramble { __device__ int operator()(int n) const { return n * 7919 % 5003; } };
struct IsOdd { __device__ bool operator()(int n) const { return n % 2; } };

int main() {
    thrust::device_vector<int> keys(5003), sums(5003), odd(5003);
    thrust::sequence(keys.begin(), keys.end());
    thrust::transform(keys.begin(), keys.end(), keys.begin(), Scramble());
    VALUE(thrust::reduce(keys.begin(), keys.end()));
    VALUE(thrust::copy_if(keys.begin(), keys.end(), odd.begin(), IsOdd()) - odd.begin());
    thrust::sort(keys.begin(), keys.end());
    thrust::host_vector<int> sorted = keys;
    VALUE(sorted[1234]), VALUE(int(odd[17]));

    size_t bytes = 0;
    cub::DeviceScan::InclusiveSum(nullptr, bytes, keys.begin(), sums.begin(), 5003);
    void* scratch;
    cudaMalloc(&scratch, bytes);
    SHOW(cub::DeviceScan::InclusiveSum(scratch, bytes, keys.begin(), sums.begin(), 5003));
    VALUE(int(sums[4000]));
    cudaFree(scratch);
}
