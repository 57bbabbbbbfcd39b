// The work of `labkit bench emulator` as loops on one thread, to be timed under ThreadSanitizer.
// The arguments are a kind of work, its size and how often to do it. It prints the seconds taken.
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

int main(int, char** words) {
  const std::string kind = words[1];
  const long size = atol(words[2]), count = kind == "matmul" ? size * size : size;
  std::vector<float> a(count, 1), b(count, 2), out(count, 0);
  std::vector<int> values(count), counts(256);
  for (int& value : values) value = rand() % counts.size();

  auto began = std::chrono::steady_clock::now();
  for (long repeats = atol(words[3]); repeats; repeats--) {
    if (kind == "add") {
      for (long i = 0; i < size; i++) out[i] = a[i] + b[i];
    } else if (kind == "histogram") {
      for (int value : values) __atomic_fetch_add(&counts[value], 1, __ATOMIC_RELAXED);
    } else if (kind == "serial") {
      float total = 0;
      for (long i = 0; i < size; i++) out[i] = total += a[i];
    } else {
      for (long i = 0; i < count; i++) {
        float total = 0;
        for (long k = 0, row = i / size, column = i % size; k < size; k++)
          total += a[row * size + k] * b[k * size + column];
        out[i] = total;
      }
    }
  }
  printf("%f\n", std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count());
  return !out.back() && !counts.back();  // so that the compiler cannot drop the work
}
