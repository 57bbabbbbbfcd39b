// Copies of the reader's instruction, each of which needs the result of the one before.
// topics/probes/chains.py defines DECLARE, LOAD, STEP and STORE as PTX, and the two sizes. In that
// PTX, %0 ends a register's name with the number of its chain.
#include "common/operands.cuh"
#include "stopwatch.cuh"

using Values = unsigned long long[REGISTERS];
struct alignas(CELL_BYTES) Cell { char bytes[CELL_BYTES]; };  // what an address operand points to

// The values come from memory and go back to it, so the compiler can neither know nor drop them.
template <int CHAIN>
__device__ void load_or_store(bool load, Values* values, Cell* global_cells) {
  if constexpr (CHAIN > 0) load_or_store<CHAIN - 1>(load, values, global_cells);
  extern __shared__ Cell shared_cells[];
  const int own = CHAIN * blockDim.x + threadIdx.x;
#define OPERANDS "n"(CHAIN), "l"(values[own]), "l"(global_cells + own), "r"(shared_address(shared_cells + own))
  if (load) {
    shared_cells[own] = {};
    asm volatile(LOAD :: OPERANDS : "memory");
  } else {
    asm volatile(STORE :: OPERANDS : "memory");
  }
}

template <int CHAIN>
__device__ void step() {
  if constexpr (CHAIN > 0) step<CHAIN - 1>();
  asm volatile(STEP :: "n"(CHAIN) : "memory");
}

template <int CHAINS, int COPIES>
__global__ void __launch_bounds__(1024, 1)
chains(Lap* laps, int warm_rounds, int rounds, Values* values, Cell* global_cells) {
  asm volatile(DECLARE);
  load_or_store<CHAINS - 1>(true, values, global_cells);
  time_rounds(laps, warm_rounds, rounds, [] {
#pragma unroll
    for (int copy = 0; copy < COPIES; ++copy) step<CHAINS - 1>();
  });
  load_or_store<CHAINS - 1>(false, values, global_cells);
}
