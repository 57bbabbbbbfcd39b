extern "C" __device__ int put(int* result, unsigned long long address, int i) {
  reinterpret_cast<float*>(address)[i] = fmaxf(i, 1);  // in_linked_code
  return *result = 0;
}
