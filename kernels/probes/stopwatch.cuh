// What every probe shares: a loop between two readings of the SM's clock.
#pragma once

struct Lap {
  long long start, end;        // in cycles. Each SM has a clock of its own
  long long start_ns, end_ns;  // by the card's timer, which shows how long a cycle is
};

__device__ inline long long nanoseconds() {
  long long now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

// The whole block calls this, and each warp gets a `Lap`. Only the second lap is kept: the first
// fills the caches, the instruction cache among them.
template <class Round>
__device__ void time_rounds(Lap* laps, int warm_rounds, int rounds, Round round) {
  Lap lap;
#pragma unroll 1
  for (int timed = 0; timed < 2; ++timed) {
    const int count = timed ? rounds : warm_rounds;
    __syncthreads();
    lap.start_ns = nanoseconds();
    lap.start = clock64();
#pragma unroll 1
    for (int i = 0; i < count; ++i) round();
    lap.end = clock64();
    lap.end_ns = nanoseconds();
  }
  if (threadIdx.x % 32 == 0) laps[blockIdx.x * ((blockDim.x + 31) / 32) + threadIdx.x / 32] = lap;
}
