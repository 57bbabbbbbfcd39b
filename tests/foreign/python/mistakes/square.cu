extern "C" __global__ void square(float* x) {
  x[threadIdx.x] *= x[threadIdx.x];  // through_the_driver
}
