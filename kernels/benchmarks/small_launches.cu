// Many launches that each change an array. The arguments are their number and the array's length.
// It prints the seconds that the launches took, and fails if their result is wrong.
#include <chrono>
#include <cstdio>
#include <cstdlib>

__global__ void count_up(int* counts, int length) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < length) counts[i] += 1;
}

int main(int, char** words) {
  int launches = atoi(words[1]), length = atoi(words[2]), *counts, last = 0;
  cudaMalloc(&counts, length * sizeof(int));
  cudaMemset(counts, 0, length * sizeof(int));
  auto began = std::chrono::steady_clock::now();
  for (int n = 0; n < launches; n++) count_up<<<(length + 31) / 32, 32>>>(counts, length);
  cudaMemcpy(&last, counts + length - 1, sizeof last, cudaMemcpyDeviceToHost);
  printf("%f\n", std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count());
  cudaFree(counts);
  return last != launches;
}
