// From sm_90 on, a launch with `overlap=True` can start while the one before it is ending.
#pragma once

// Until this returns, memory may be neither read nor written. A prefetch is only a hint, so it may.
__device__ inline void wait_for_earlier_launch() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// The next launch starts when every block has called this, or has ended.
__device__ inline void let_next_launch_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

__device__ inline void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" :: "l"(address));
}
