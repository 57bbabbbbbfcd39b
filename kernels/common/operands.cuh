// Inline PTX names each register of a vector operand, so these macros spell the lists out.
// LIST_n is the text "%1, ..., %n", and EACH_n applies a constraint such as "=r" to n elements.
#pragma once

#define LIST_1 "%1"
#define LIST_2 LIST_1 ", %2"
#define LIST_4 LIST_2 ", %3, %4"
#define LIST_8 LIST_4 ", %5, %6, %7, %8"
#define LIST_16 LIST_8 ", %9, %10, %11, %12, %13, %14, %15, %16"
#define LIST_32 \
  LIST_16 ", %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32"

#define EACH_1(constraint, r) constraint((r)[0])
#define EACH_2(constraint, r) EACH_1(constraint, r), EACH_1(constraint, r + 1)
#define EACH_4(constraint, r) EACH_2(constraint, r), EACH_2(constraint, r + 2)
#define EACH_8(constraint, r) EACH_4(constraint, r), EACH_4(constraint, r + 4)
#define EACH_16(constraint, r) EACH_8(constraint, r), EACH_8(constraint, r + 8)
#define EACH_32(constraint, r) EACH_16(constraint, r), EACH_16(constraint, r + 16)

// PTX addresses shared memory with 32-bit offsets, not with C++ pointers.
__device__ inline unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}
