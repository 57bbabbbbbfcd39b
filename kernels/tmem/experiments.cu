// Small experiments on TMEM. Launch each with one block of 32 threads.
#include "common/tmem.cuh"

using namespace tmem;

constexpr int COLUMNS = 32;  // the smallest allocation

// Each thread stores four numbers that name it, and loads with the same shape.
__global__ void round_trip(unsigned* loaded) {
  const unsigned base = allocate(COLUMNS), t = threadIdx.x;
  unsigned stored[4] = {4 * t, 4 * t + 1, 4 * t + 2, 4 * t + 3}, back[4];

  Shape16x256b<1>::store(base, stored);
  wait_for_stores();
  Shape16x256b<1>::load(base, back);
  wait_for_loads();

  for (int r = 0; r < 4; ++r) loaded[4 * t + r] = back[r];
  release(base, COLUMNS);
}

// Four floats go from shared memory through thread 0 into TMEM, and back. The others store zeros.
__global__ void four_floats(const float* values, float* loaded) {
  __shared__ float staged[4];
  if (threadIdx.x < 4) staged[threadIdx.x] = values[threadIdx.x];
  const unsigned base = allocate(COLUMNS);

  unsigned stored[4], back[4];
  for (int r = 0; r < 4; ++r) stored[r] = threadIdx.x == 0 ? __float_as_uint(staged[r]) : 0;
  Shape16x256b<1>::store(base, stored);
  wait_for_stores();
  Shape16x256b<1>::load(base, back);
  wait_for_loads();

  if (threadIdx.x == 0) {
    for (int r = 0; r < 4; ++r) loaded[r] = __uint_as_float(back[r]);
  }
  release(base, COLUMNS);
}

// A mistake: each thread asks for a column of its own.
__global__ void own_column() {
  const unsigned base = allocate(COLUMNS), t = threadIdx.x;
  unsigned stored[4] = {t, t, t, t};

  Shape16x256b<1>::store(base + t, stored);
  wait_for_stores();

  release(base, COLUMNS);
}

// Stores as round_trip does, but loads with 32x32b, in which thread t gets lane t in column order.
__global__ void cross_shapes(unsigned* cells) {
  const unsigned base = allocate(COLUMNS), t = threadIdx.x;
  unsigned stored[4] = {4 * t, 4 * t + 1, 4 * t + 2, 4 * t + 3}, lane[8];

  Shape16x256b<1>::store(base, stored);
  wait_for_stores();
  Shape32x32b<8>::load(base, lane);
  wait_for_loads();

  // Lanes 16-31 were never written, and TMEM is not cleared for us.
  if (t < 16) {
    for (int column = 0; column < 8; ++column) cells[8 * t + column] = lane[column];
  }
  release(base, COLUMNS);
}
