// Loops of equal launches. The arguments are a case and a kind of memory.
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>

constexpr int N = 2048;

__global__ void twice(const int* given, int* sum) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  sum[2 * i] = given[i] + given[i];
}

__global__ void add(int amount, int* sum) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  sum[2 * i] += amount;
}

// Says that it is ready, waits for the host's answer, and then reads what the host has written.
__global__ void converse(volatile int* flags, const volatile int* message, int* out) {
  flags[0] = 1;
  __threadfence_system();
  while (!flags[1]) {}
  __threadfence_system();
  *out = *message;
  flags[1] = 0;
}

int* allocate(const std::string& kind, int count) {
  int* p;
  if (kind == "device") cudaMalloc(&p, count * sizeof(int));
  if (kind == "managed") cudaMallocManaged(&p, count * sizeof(int));
  if (kind == "pinned") cudaMallocHost(&p, count * sizeof(int));
  if (kind == "registered") cudaHostRegister(p = new int[count](), count * sizeof(int), 0);
  return p;
}

void release(const std::string& kind, int* p) {
  if (kind == "registered") cudaHostUnregister(p);
  else if (kind == "pinned") cudaFreeHost(p);
  else cudaFree(p);
}

void fill(int* p, int count, int value) {
  static int values[2 * N];
  for (int i = 0; i < count; i++) values[i] = value;
  cudaMemcpy(p, values, count * sizeof(int), cudaMemcpyDefault);
}

void show(int* sum, const char* end) {
  int last[2];
  cudaMemcpy(last, sum + 2 * N - 2, sizeof last, cudaMemcpyDefault);
  printf("%d %d%s", last[0], last[1], end);
}

int main(int, char** words) {
  std::string name = words[1], kind = words[2];
  int *given = allocate(kind, N), *sum = allocate(kind, 2 * N);
  auto launch = [&](cudaStream_t stream = 0) { twice<<<N / 256, 256, 0, stream>>>(given, sum); };
  if (name == "loop") {
    fill(given, N, 3), fill(sum, 2 * N, 7);
    for (int n = 0; n < 20; n++) launch();
    show(sum, " | ");
    for (int n = 0; n < 20; n++) fill(sum, 2 * N, 7), launch();
    show(sum, " | ");
    fill(given + N - 1, 1, 5), launch();
    show(sum, "\n");
  } else if (name == "unordered") {
    cudaStream_t one, other;
    cudaStreamCreateWithFlags(&one, cudaStreamNonBlocking);
    cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking);
    cudaMemsetAsync(given, 1, N * sizeof(int), one);
    for (int n = 0; n < 5; n++) launch(one);
    cudaDeviceSynchronize();
    launch(one);
    cudaMemsetAsync(sum, 0, sizeof(int), other);
    cudaDeviceSynchronize();
  } else if (name == "unwritten") {
    for (int n = 0; n < 5; n++) fill(sum, 2 * N, 7), launch();
    show(sum, "\n");
  } else if (name.find("changing") == 0) {
    fill(sum, 2 * N, 7), fill(sum + 2 * N - 2, 1, 0);
    for (int n = 0; n < 40; n++) add<<<N / 256, 256>>>(n, sum);
    if (name == "changing, then unwritten") {
      release(kind, sum), sum = allocate(kind, 2 * N);
      add<<<N / 256, 256>>>(1, sum);
    } else if (name == "changing, then unordered") {
      cudaStream_t other;
      cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking);
      cudaDeviceSynchronize();
      cudaMemsetAsync(sum, 0, sizeof(int), other);
      add<<<N / 256, 256>>>(1, sum);
      cudaDeviceSynchronize();
    }
    show(sum, "\n");
  } else if (name == "meanwhile") {
    volatile int* flags = given;
    int right = 0;
    for (int n = 0; n < 20; n++) {
      flags[0] = flags[1] = 0;
      std::thread helper([&] {
        while (!flags[0]) std::this_thread::yield();
        given[2 + n] = n;
        std::atomic_thread_fence(std::memory_order_seq_cst);
        flags[1] = 1;
      });
      converse<<<1, 1>>>(flags, given + 2 + n, sum);
      helper.join();
      cudaDeviceSynchronize();
      right += *sum == n;
    }
    printf("%d rounds\n", right);
  }
  release(kind, given), release(kind, sum);
}
