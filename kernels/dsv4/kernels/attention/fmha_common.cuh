// The test program that lesson 02 explains includes this header and the two beside it. They give it
// the kernel that it expects, on top of the product in qk/product.cuh. docs/qk.md has the command.
#pragma once
#include <cstdint>

#include "qk/product.cuh"

namespace dsv4::kernels::attention {

constexpr int NTHREADS = CONSUMERS;

}  // namespace dsv4::kernels::attention
