// One stream uploads a table, and another uses it. A wait is missing, on purpose.
// The arguments are the number of elements, and how many times to try.
#include <cstdio>
#include <cstdlib>

__global__ void triple(const int* table, int* out, int count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) out[i] = 3 * table[i];
}

int *staged, *table, *out, *result;
cudaStream_t loader, worker;
cudaEvent_t uploaded;

void upload_and_triple(int count) {
  size_t bytes = count * sizeof(int);
  cudaMemcpyAsync(table, staged, bytes, cudaMemcpyHostToDevice, loader);
  cudaEventRecord(uploaded, loader);
  triple<<<(count + 255) / 256, 256, 0, worker>>>(table, out, count);
  cudaMemcpyAsync(result, out, bytes, cudaMemcpyDeviceToHost, worker);
  cudaDeviceSynchronize();
}

int main(int, char** words) {
  int count = atoi(words[1]), tries = atoi(words[2]), wrong = 0;
  cudaMallocHost(&staged, count * sizeof(int));
  cudaMallocHost(&result, count * sizeof(int));
  cudaMalloc(&table, count * sizeof(int));
  cudaMalloc(&out, count * sizeof(int));
  cudaStreamCreate(&loader);
  cudaStreamCreate(&worker);
  cudaEventCreateWithFlags(&uploaded, cudaEventDisableTiming);
  for (int attempt = 1; attempt <= tries; attempt++) {
    for (int i = 0; i < count; i++) staged[i] = i + attempt;
    upload_and_triple(count);
    bool is_right = true;
    for (int i = 0; i < count; i++) is_right &= result[i] == 3 * (i + attempt);
    wrong += !is_right;
  }
  printf("wrong in %d of %d tries\n", wrong, tries);
  cudaDeviceReset();
}
