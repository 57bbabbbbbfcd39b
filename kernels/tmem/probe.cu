// Finds the map of any shape by crossing it with 32x32b. Launch one block of 128 threads.
#include "common/tmem.cuh"

using namespace tmem;

constexpr int COLUMNS = 64;
using Rows = Shape32x32b<32>;

// `warp` stores `stored[thread][register]` in the given shape, `lane_offset` lanes into its quarter.
// Then `cells[lane][column]` gets all of TMEM, and `loaded` what the same shape reads back
// after TMEM has been filled with `fill[lane][column]`.
template <class Shape>
__global__ void probe(int warp, int lane_offset, const unsigned* stored, unsigned* cells,
                      const unsigned* fill, unsigned* loaded) {
  const unsigned base = allocate(COLUMNS), quarter = own_lanes(base);
  const int lane = threadIdx.x, t = threadIdx.x % 32;
  const bool chosen = threadIdx.x / 32 == warp;
  unsigned row[Rows::REGISTERS] = {}, registers[Shape::REGISTERS];

  for (int first = 0; first < COLUMNS; first += 32) Rows::store(quarter + first, row);
  wait_for_stores();
  if (chosen) {
    for (int r = 0; r < Shape::REGISTERS; ++r) registers[r] = stored[t * Shape::REGISTERS + r];
    Shape::store(quarter + (lane_offset << 16), registers);
    wait_for_stores();
  }

  for (int first = 0; first < COLUMNS; first += 32) {
    Rows::load(quarter + first, row);
    wait_for_loads();
    for (int c = 0; c < 32; ++c) {
      cells[lane * COLUMNS + first + c] = row[c];
      row[c] = fill[lane * COLUMNS + first + c];
    }
    Rows::store(quarter + first, row);
  }
  wait_for_stores();

  if (chosen) {
    Shape::load(quarter + (lane_offset << 16), registers);
    wait_for_loads();
    for (int r = 0; r < Shape::REGISTERS; ++r) loaded[t * Shape::REGISTERS + r] = registers[r];
  }
  release(base, COLUMNS);
}
