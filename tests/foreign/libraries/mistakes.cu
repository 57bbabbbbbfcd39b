// The argument chooses a mistake in the use of cuBLAS or cuRAND.
#include <cublas_v2.h>
#include <curand.h>

#include <cstdio>
#include <string>

constexpr auto N = CUBLAS_OP_N;

// In a template, whose lines are harder to find than those of a plain function.
template <class Real> void overrun(cublasHandle_t blas, Real* a, Real* c) {
    const Real one = 1, zero = 0;
    cublasSgemm(blas, N, N, 4, 4, 4, &one, a, 5, a, 4, &zero, c, 4);  // overrun
}

int main(int, char** words) {
    const std::string mistake = words[1];
    const float one = 1, zero = 0;
    alignas(4096) static float host[1024] = {1, 2, 3};
    float *a, *c, **table, sum;
    cublasHandle_t blas;
    curandGenerator_t random;
    cudaStream_t side;
    cudaMalloc(&a, 64), cudaMalloc(&c, 64), cudaMalloc(&table, 8), cudaMemset(a, 0, 64), cudaMemset(table, 0, 8);
    cublasCreate(&blas), cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking), cudaDeviceSynchronize();

    if (mistake == "overrun") overrun(blas, a, c);
    if (mistake == "unwritten") cublasSgemm(blas, N, N, 4, 4, 4, &one, a, 4, a, 4, &one, c, 4);  // unwritten
    if (mistake == "gap") cublasSgemm(blas, N, N, 3, 4, 4, &one, a, 4, a, 4, &zero, c, 4), cublasSasum(blas, 16, c, 1, &sum);  // gap
    if (mistake == "unnoticed") cublasSgemm(blas, N, N, 4, 4, 4, &one, a, 3, a, 4, &zero, c, 4);  // unnoticed
    if (mistake == "host") cublasSscal(blas, 3, &one, host, 1);  // host
    if (mistake == "alpha") cublasSscal(blas, 3, a, c, 1);  // alpha
    if (mistake == "null") cublasSgemmBatched(blas, N, N, 4, 4, 4, &one, table, 4, table, 4, &zero, table, 4, 1);  // null
    if (mistake == "lacking") cublasStrsv(blas, CUBLAS_FILL_MODE_LOWER, N, CUBLAS_DIAG_UNIT, 4, a, 4, c, 1);  // lacking
    if (mistake == "random") curandCreateGenerator(&random, CURAND_RNG_PSEUDO_DEFAULT), curandGenerateUniform(random, c, 17);  // random
    if (mistake == "overlap") cublasSgemm(blas, N, N, 4, 4, 4, &one, a, 4, a, 4, &zero, a, 4);  // overlap
    if (mistake == "none") {
        cublasSgemm(blas, N, N, 2, 2, 2, &one, a, 4, a, 4, &zero, a + 2, 4);  // the result lies between their columns
        cublasSetPointerMode(blas, CUBLAS_POINTER_MODE_DEVICE);
        cublasSgeam(blas, N, N, 4, 4, a, a, 4, a, nullptr, 4, c, 4);  // beta is zero, so B is not read
        cublasSetPointerMode(blas, CUBLAS_POINTER_MODE_HOST), cudaDeviceSynchronize();
    }
    if (mistake == "race" || mistake == "none") {
        cublasSetStream(blas, side);
        cublasSgemm(blas, N, N, 4, 4, 4, &one, a, 4, a, 4, &zero, c, 4);  // race
    }
    if (mistake == "none") {
        cudaHostRegister(host, sizeof host, 0);
        cublasSaxpy(blas, 1, &one, host + 1, 1, host + 2, 1);
        cublasSasum(blas, 3, host, 1, &sum);  // which waits for the stream
        printf("%g %g", host[2], sum);
        cudaHostUnregister(host);
    }
    if (mistake == "none" || mistake == "race" || mistake == "unwritten") cudaMemcpy(host, c, 64, cudaMemcpyDeviceToHost);
    cublasDestroy(blas), cudaFree(a), cudaFree(c), cudaFree(table);
}
