// A mistake can make a wait spin for ever, so every wait here gives up by the clock.
#pragma once

struct Patience {
  static constexpr long long CYCLES = 4'000'000'000;  // about two seconds
  const long long start = clock64();

  __device__ bool is_spent() const { return clock64() - start > CYCLES; }

  __device__ void trap_if_spent() const {
    if (is_spent()) __trap();
  }
};
