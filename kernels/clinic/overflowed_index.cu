// Fetches one row of a table. It may be huge, so the caller holds only the rows from `first` on.
__global__ void fetch(const int* rows, int* out, int row, long long first) {
  const int start = row * 256;
  out[threadIdx.x] = rows[start - first * 256 + threadIdx.x];
}
