// Three batches go to the GPU through one pinned buffer. A wait is missing, on purpose.
// The arguments are the steps that the kernel takes for each element, and how many times to try.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

constexpr int BATCHES = 3, SIZE = 32;

__host__ __device__ unsigned scrambled(unsigned value, int steps) {
  for (int step = 0; step < steps; step++) value = value * 5 + (value >> 7) + 1;
  return value;
}

__global__ void process(const unsigned* batch, unsigned* out, int steps) {
  out[threadIdx.x] = scrambled(batch[threadIdx.x], steps);
}

unsigned *staged, *batch, *out;
cudaStream_t worker;
cudaEvent_t uploaded;

void process_batches(int steps) {
  for (int number = 0; number < BATCHES; number++) {
    usleep(200);  // as if the batch were being read from a file
    for (int i = 0; i < SIZE; i++) staged[i] = number * SIZE + i;
    cudaMemcpyAsync(batch, staged, SIZE * sizeof(int), cudaMemcpyHostToDevice, worker);
    cudaEventRecord(uploaded, worker);
    process<<<1, SIZE, 0, worker>>>(batch, out + number * SIZE, steps);
  }
  cudaStreamSynchronize(worker);
}

int main(int, char** words) {
  int steps = atoi(words[1]), tries = atoi(words[2]), wrong = 0;
  unsigned expected[BATCHES * SIZE], result[BATCHES * SIZE];
  for (int i = 0; i < BATCHES * SIZE; i++) expected[i] = scrambled(i, steps);
  cudaMallocHost(&staged, SIZE * sizeof(int));
  cudaMalloc(&batch, SIZE * sizeof(int));
  cudaMalloc(&out, sizeof result);
  cudaStreamCreate(&worker);
  cudaEventCreateWithFlags(&uploaded, cudaEventDisableTiming);
  for (int attempt = 0; attempt < tries; attempt++) {
    process_batches(steps);
    cudaMemcpy(result, out, sizeof result, cudaMemcpyDeviceToHost);
    bool is_right = true;
    for (int i = 0; i < BATCHES * SIZE; i++) is_right &= result[i] == expected[i];
    wrong += !is_right;
  }
  printf("wrong in %d of %d tries\n", wrong, tries);
  cudaDeviceReset();
}
