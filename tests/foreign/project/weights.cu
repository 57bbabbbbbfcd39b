#include "weights.h"

__device__ int factor = FACTOR;
__device__ int weighted(int value) { return factor * value; }
