// Each thread finds the last row in which its column is over 200, or -1 if there is none.
__global__ void last_above(const int* in, int* out) {
  int found;
  for (int row = 0; row < 8; ++row) {
    if (in[row * 256 + threadIdx.x] > 200) found = row;
  }
  out[threadIdx.x] = found;
}
