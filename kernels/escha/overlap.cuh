// From sm_90 on, a launch with `overlap=True` can start while the one before it is ending.
#pragma once

// Waits until the earlier launch has ended, and lets the next one get ready and wait in its turn.
// Before this, memory may be neither read nor written. A prefetch is only a hint, so it may.
__device__ inline void take_turn() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

__device__ inline void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" :: "l"(address));
}
