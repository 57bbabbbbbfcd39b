// What each call of cuBLAS, cuBLASLt and cuRAND means. The inputs are small whole numbers, so that
// every sum is exact in any order. tools/record_libraries.py records what the real libraries print.
#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <curand.h>

#include <cmath>
#include <cstdio>
#include <vector>

#define STATUS(...) printf("%s: %d\n", #__VA_ARGS__, int(__VA_ARGS__))
#define RESULT(array, ...) printf("%s: %d,", #__VA_ARGS__, int(__VA_ARGS__)), array.show()

constexpr auto N = CUBLAS_OP_N, T = CUBLAS_OP_T;
constexpr auto ANY = CUBLAS_GEMM_DEFAULT;
cublasHandle_t h;

template <class Element> struct Array {
    Element* at;
    int count;
    Array(int count, int seed) : count(count) {
        std::vector<Element> values;
        for (int n = 0; n < count; n++) values.push_back(Element(float((n * n + seed * n + seed) % 7 - 3)));
        cudaMalloc(&at, count * sizeof(Element));
        cudaMemcpy(at, values.data(), count * sizeof(Element), cudaMemcpyDefault);
    }
    ~Array() { cudaFree(at); }
    operator Element*() const { return at; }
    std::vector<Element> fetched() const {
        std::vector<Element> values(count);
        cudaDeviceSynchronize(), cudaMemcpy(values.data(), at, count * sizeof(Element), cudaMemcpyDefault);
        return values;
    }
    void show() const {
        for (Element each : fetched()) printf(" %g", float(each) + 0.0);  // the sum makes -0 into 0
        puts("");
    }
};

template <class Element> struct Pointers {
    Element** at;
    Pointers(Element* first, Element* second) {
        Element* both[] = {first, second};
        cudaMalloc(&at, sizeof both), cudaMemcpy(at, both, sizeof both, cudaMemcpyDefault);
    }
    ~Pointers() { cudaFree(at); }
};

template <class E, class Plain, class Batched, class Strided> void products(Plain gemm, Batched batched, Strided strided) {
    const E two = E(2.f), minus = E(-1.f), zero = E(0.f);
    Array<E> a(48, 1), b(48, 2);
    for (auto first : {N, T, CUBLAS_OP_C})
        for (auto second : {N, T}) {
            Array<E> c(9, 3);
            RESULT(c, gemm(h, first, second, 3, 2, 4, &two, a, 5, b, 6, &minus, c, 4));
        }
    Array<E> c(16, 3);
    Pointers<E> as(a + 16, a), bs(b, b + 8), cs(c + 8, c);
    RESULT(c, batched(h, N, T, 3, 2, 4, &two, as.at, 3, bs.at, 2, &minus, cs.at, 4, 2));
    RESULT(c, strided(h, T, N, 3, 2, 4, &two, a, 4, 16, b, 4, 0, &minus, c, 3, 8, 2));
    RESULT(c, gemm(h, N, N, 3, 2, 0, &two, a, 3, b, 1, &minus, c, 3));
    RESULT(c, gemm(h, N, N, 0, 2, 4, &two, a, 1, b, 4, &zero, c, 1));
    RESULT(c, gemm(h, N, N, 3, 2, 4, &zero, a, 3, b, 4, &minus, c, 3));
    cudaMemset(c, 0xff, 6 * sizeof(E));  // NaNs, which a beta of 0 does not read
    RESULT(c, gemm(h, N, N, 3, 2, 4, &two, a, 3, b, 4, &zero, c, 3));
}

void bad_arguments() {
    const float one = 1;
    Array<float> a(48, 1), b(48, 2), c(48, 3);
    STATUS(cublasSgemm(nullptr, N, N, 3, 2, 4, &one, a, 3, b, 4, &one, c, 3));
    STATUS(cublasSgemm(h, N, N, -1, 2, 4, &one, a, 3, b, 4, &one, c, 3));
    STATUS(cublasSgemm(h, N, N, 3, 2, 4, &one, a, 2, b, 4, &one, c, 3));
    STATUS(cublasSgemm(h, T, N, 3, 2, 4, &one, a, 3, b, 4, &one, c, 3));
    STATUS(cublasSgemm(h, N, N, 3, 2, 4, &one, a, 3, b, 3, &one, c, 3));
    STATUS(cublasSgemm(h, N, N, 3, 2, 4, &one, a, 3, b, 4, &one, c, 2));
    STATUS(cublasSgemm(h, N, N, 0, 2, 4, &one, a, 0, b, 4, &one, c, 0));
    STATUS(cublasSgemm(h, N, N, 3, 2, 4, nullptr, a, 3, b, 4, &one, c, 3));
    STATUS(cublasSgemm(h, cublasOperation_t(9), N, 3, 2, 4, &one, a, 4, b, 4, &one, c, 3));
    STATUS(cublasSgemmStridedBatched(h, N, N, 3, 2, 4, &one, a, 3, 0, b, 4, 0, &one, c, 3, 8, -1));
    STATUS(cublasSgemmStridedBatched(h, N, N, 3, 2, 4, &one, a, 3, 0, b, 4, 0, &one, c, 3, 8, 0));
    STATUS(cublasSgemv(h, N, 3, 2, &one, a, 2, b, 1, &one, c, 1));
    STATUS(cublasSgemv(h, N, 3, 2, &one, a, 3, b, 1, &one, c, 0));
    STATUS(cublasSger(h, 3, 2, &one, a, 1, b, 0, c, 3));
    STATUS(cublasSgeam(h, N, N, 3, 2, &one, a, 2, &one, b, 3, c, 3));
    STATUS(cublasSgeam(h, T, N, 3, 3, &one, c, 3, &one, b, 3, c, 3));
    STATUS(cublasSetPointerMode(h, cublasPointerMode_t(5)));
    STATUS(cublasSetVector(2, 4, &one, 0, c, 1));
    STATUS(cublasSetMatrix(2, 2, 0, &one, 2, c, 2));
}

template <class In, class Out, class Scale> void typed(cudaDataType in, cudaDataType out, cublasComputeType_t compute) {
    printf("types %d to %d, computed as %d\n", in, out, compute);
    const Scale two = Scale(2.f), minus = Scale(-1.f);
    Array<In> a(64, 1), b(64, 2);
    Array<Out> c(32, 3);
    Pointers<void> as(a + 32, a), bs(b, b + 16), cs(c + 16, c);
    RESULT(c, cublasGemmEx(h, T, N, 4, 4, 8, &two, a, in, 8, b, in, 8, &minus, c, out, 4, compute, ANY));
    RESULT(c, cublasGemmStridedBatchedEx(h, T, N, 4, 4, 4, &two, a, in, 4, 32, b, in, 4, 16, &minus, c, out, 4, 16, 2, compute, ANY));
    RESULT(c, cublasGemmBatchedEx(h, T, N, 4, 4, 4, &two, as.at, in, 4, bs.at, in, 4, &minus, cs.at, out, 4, 2, compute, ANY));
}

void types() {
    typed<half, half, half>(CUDA_R_16F, CUDA_R_16F, CUBLAS_COMPUTE_16F);
    typed<half, half, float>(CUDA_R_16F, CUDA_R_16F, CUBLAS_COMPUTE_32F);
    typed<half, float, float>(CUDA_R_16F, CUDA_R_32F, CUBLAS_COMPUTE_32F);
    typed<nv_bfloat16, nv_bfloat16, float>(CUDA_R_16BF, CUDA_R_16BF, CUBLAS_COMPUTE_32F);
    typed<nv_bfloat16, float, float>(CUDA_R_16BF, CUDA_R_32F, CUBLAS_COMPUTE_32F);
    typed<float, float, float>(CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_TF32);
    typed<double, double, double>(CUDA_R_64F, CUDA_R_64F, CUBLAS_COMPUTE_64F);
    typed<int8_t, int, int>(CUDA_R_8I, CUDA_R_32I, CUBLAS_COMPUTE_32I);
    typed<int8_t, float, float>(CUDA_R_8I, CUDA_R_32F, CUBLAS_COMPUTE_32F);

    Array<half> a(64, 1), b(64, 2);
    Array<float> c(16, 3);
    const float two = 2;
    RESULT(c, cublasSgemmEx(h, N, N, 4, 4, 4, &two, a, CUDA_R_16F, 4, b, CUDA_R_16F, 4, &two, c, CUDA_R_32F, 4));
    // Older programs give a data type in place of the compute type.
    RESULT(c, cublasGemmEx(h, N, N, 4, 4, 4, &two, a, CUDA_R_16F, 4, b, CUDA_R_16F, 4, &two, c, CUDA_R_32F, 4, CUDA_R_32F, ANY));
    STATUS(cublasGemmEx(h, N, N, 4, 4, 4, &two, a, CUDA_R_16F, 4, b, CUDA_R_16BF, 4, &two, c, CUDA_R_32F, 4, CUBLAS_COMPUTE_32F, ANY));

    Array<double> x(256, 1), y(256, 2), z(256, 3);
    const double scale = 1.1;  // its first bytes are not zero in any type
    const auto all = {CUDA_R_16F, CUDA_R_16BF, CUDA_R_32F, CUDA_R_64F, CUDA_R_8I, CUDA_R_32I};
    for (int compute : {64, 65, 68, 69, 74, 75, 77, 70, 71, 72, 73}) {
        printf("compute type %d takes", compute);
        for (auto in : all)
            for (auto out : all)
                if (!cublasGemmEx(h, T, N, 16, 16, 16, &scale, x, in, 16, y, in, 16, &scale, z, out, 16, cublasComputeType_t(compute), ANY))
                    printf(" %d>%d", in, out);
        puts("");
    }
    const int one = 1;
    for (auto first : {N, T})
        for (auto second : {N, T}) {
            printf("int8, operations %d %d:", first, second);
            const int shapes[][6] = {{4, 4, 4, 8, 8, 8}, {3, 4, 4, 8, 8, 8}, {4, 3, 4, 8, 8, 8}, {4, 4, 3, 8, 8, 8}, {4, 4, 4, 6, 8, 8}, {4, 4, 4, 8, 6, 8}, {4, 4, 4, 8, 8, 5}};
            for (auto& s : shapes)
                printf(" %d", cublasGemmEx(h, first, second, s[0], s[1], s[2], &one, x, CUDA_R_8I, s[3], y, CUDA_R_8I, s[4], &one, z, CUDA_R_32I, s[5], CUBLAS_COMPUTE_32I, ANY));
            puts("");
        }
}

#define VECTORS(E, P, p)                                                                                 \
    {                                                                                                    \
        const E two = 2, minus = -1, zero = 0;                                                           \
        Array<E> a(16, 1), x(12, 2), y(12, 4);                                                           \
        RESULT(y, cublas##P##gemv(h, N, 3, 4, &two, a, 4, x, 2, &minus, y, 1));                          \
        RESULT(y, cublas##P##gemv(h, T, 3, 4, &two, a, 4, x, -1, &zero, y, -3));                         \
        RESULT(y, cublas##P##gemv(h, N, 3, 0, &two, a, 4, x, 1, &zero, y, 1));                           \
        RESULT(y, cublas##P##gemv(h, N, 3, 4, &two, a, 4, x, 0, &zero, y, 1));                           \
        RESULT(a, cublas##P##ger(h, 3, 2, &two, x, -2, y, 1, a, 4));                                     \
        RESULT(y, cublas##P##geam(h, T, N, 3, 2, &two, a, 2, &minus, x, 4, y, 5));                       \
        RESULT(y, cublas##P##geam(h, T, N, 3, 2, &two, a, 2, &zero, nullptr, 3, y, 3));                  \
        RESULT(y, cublas##P##geam(h, N, N, 3, 2, &two, y, 3, &minus, x, 3, y, 3));                       \
        RESULT(y, cublas##P##axpy(h, 4, &two, x, -2, y, 3));                                             \
        RESULT(y, cublas##P##axpy(h, 4, &two, x, 0, y, 1));                                              \
        RESULT(y, cublas##P##axpy(h, -1, &two, x, 1, y, 1));                                             \
        RESULT(y, cublas##P##scal(h, 4, &minus, y, 2));                                                  \
        RESULT(y, cublas##P##scal(h, 4, &two, y, -1));                                                   \
        RESULT(y, cublas##P##copy(h, 3, x, 1, y, -2));                                                   \
        RESULT(y, cublas##P##swap(h, 3, x, 2, y, 1)), x.show();                                          \
        for (int count : {5, 0})                                                                         \
            for (int step : {1, 2, -1}) {                                                                \
                E dot = 9, norm = 9, sum = 9;                                                            \
                int most = 9, least = 9;                                                                 \
                int status = cublas##P##dot(h, count, x, step, y, 1, &dot);                              \
                status |= cublas##P##nrm2(h, count, x, step, &norm) | cublas##P##asum(h, count, x, step, &sum); \
                status |= cublasI##p##amax(h, count, x, step, &most) | cublasI##p##amin(h, count, x, step, &least); \
                printf("%d by %d: %d, %g %.4g %g %d %d\n", count, step, status, dot + 0.0, norm, sum, most, least); \
            }                                                                                            \
        cublasSetPointerMode(h, CUBLAS_POINTER_MODE_DEVICE);                                             \
        RESULT(a, cublas##P##dot(h, 5, x, 1, y, 1, a + 1));                                              \
        RESULT(y, cublas##P##axpy(h, 4, a + 1, x, 1, y, 1));                                             \
        RESULT(y, cublas##P##gemm(h, N, N, 2, 2, 2, a + 1, x, 2, x, 2, a + 2, y, 2));                    \
        cublasSetPointerMode(h, CUBLAS_POINTER_MODE_HOST);                                               \
    }

void handles_and_copies() {
    cudaStream_t stream, got;
    cublasMath_t math;
    cublasPointerMode_t mode;
    cudaStreamCreate(&stream);
    cublasGetStream(h, &got), cublasGetMathMode(h, &math), cublasGetPointerMode(h, &mode);
    printf("at first: %d %d %d\n", got == nullptr, math, mode);
    STATUS(cublasSetStream(h, stream));
    STATUS(cublasSetMathMode(h, CUBLAS_TF32_TENSOR_OP_MATH));
    STATUS(cublasSetAtomicsMode(h, CUBLAS_ATOMICS_ALLOWED));
    cublasGetStream(h, &got), cublasGetMathMode(h, &math);
    printf("then: %d %d\n", got == stream, math);
    int version, major;
    cublasGetVersion(h, &version), cublasGetProperty(MAJOR_VERSION, &major);
    printf("version %d %d\n", version / 10000, major);
    for (int status : {0, 1, 3, 7, 8, 11, 13, 14, 15, 16})
        printf("%s: %s\n", cublasGetStatusName(cublasStatus_t(status)), cublasGetStatusString(cublasStatus_t(status)));

    float host[12] = {10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21};
    Array<float> x(12, 1), workspace(1 << 14, 1);
    STATUS(cublasSetWorkspace(h, workspace, 1 << 16));
    RESULT(x, cublasSetVector(3, 4, host, 2, x, 3));
    RESULT(x, cublasSetMatrix(2, 3, 4, host, 4, x + 1, 3));
    RESULT(x, cublasSetVectorAsync(2, 4, host + 7, 1, x, 1, stream));
    RESULT(x, cublasSetMatrixAsync(1, 2, 4, host, 5, x + 9, 2, stream));
    cublasGetVector(2, 4, x, 3, host, 1), cublasGetMatrix(2, 2, 4, x, 4, host + 2, 3);
    cublasGetVectorAsync(2, 4, x + 4, 1, host + 7, 2, stream), cublasGetMatrixAsync(2, 1, 4, x, 2, host + 10, 2, stream);
    cudaStreamSynchronize(stream);
    for (float each : host) printf(" %g", each);
    puts("");

    float two = 2;  // a graph keeps the value that it had
    cudaGraph_t graph;
    cudaGraphExec_t ready;
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    STATUS(cublasSscal(h, 4, &two, x, 1));
    cudaStreamEndCapture(stream, &graph), cudaGraphInstantiate(&ready, graph), two = 0;
    x.show();
    RESULT(x, cudaGraphLaunch(ready, stream) | cudaGraphLaunch(ready, stream));
    cublasSetStream(h, nullptr), cublasSetMathMode(h, CUBLAS_DEFAULT_MATH);
}

template <class Value> int set(cublasLtMatmulDesc_t to, cublasLtMatmulDescAttributes_t name, Value value) {
    return cublasLtMatmulDescSetAttribute(to, name, &value, sizeof value);
}
template <class Value> int set(cublasLtMatrixLayout_t to, cublasLtMatrixLayoutAttribute_t name, Value value) {
    return cublasLtMatrixLayoutSetAttribute(to, name, &value, sizeof value);
}
cublasLtMatrixLayout_t layout(cudaDataType type, int rows, int columns, int leading) {
    cublasLtMatrixLayout_t made;
    cublasLtMatrixLayoutCreate(&made, type, rows, columns, leading);
    return made;
}

template <class In, class Out> void light(cudaDataType in, cudaDataType out) {
    printf("cuBLASLt, types %d to %d\n", in, out);
    cublasLtHandle_t lt;
    cublasLtMatmulDesc_t how;
    cublasLtMatmulPreference_t wishes;
    cublasLtMatmulHeuristicResult_t found;
    cublasLtCreate(&lt), cublasLtMatmulDescCreate(&how, CUBLAS_COMPUTE_32F, CUDA_R_32F), cublasLtMatmulPreferenceCreate(&wishes);
    const float two = 2, minus = -1, zero = 0;
    Array<In> a(128, 1), b(64, 2);
    Array<Out> c(32, 3), d(32, 4), bias(16, 5);
    auto as = layout(in, 8, 8, 8), bs = layout(in, 8, 2, 8), cs = layout(out, 8, 2, 8);
    size_t room = 0, written;
    int count, value;
    STATUS(cublasLtMatmulPreferenceSetAttribute(wishes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &room, sizeof room));
    STATUS(cublasLtMatmulAlgoGetHeuristic(lt, how, as, bs, cs, cs, wishes, 1, &found, &count));
    printf("found %d, with state %d\n", count, found.state);
    RESULT(d, cublasLtMatmul(lt, how, &two, a, as, b, bs, &minus, c, cs, d, cs, &found.algo, nullptr, 0, 0));
#define MATMUL(beta, c, d) cublasLtMatmul(lt, how, &two, a, as, b, bs, &beta, c, cs, d, cs, nullptr, nullptr, 0, 0)
    set(how, CUBLASLT_MATMUL_DESC_TRANSA, T), set(how, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias.at);
    STATUS(MATMUL(minus, c, d));  // the epilogue has no bias
    STATUS(cublasLtMatmulAlgoGetHeuristic(lt, how, as, bs, cs, cs, wishes, 1, &found, &count));
    set(how, CUBLASLT_MATMUL_DESC_BIAS_POINTER, nullptr);
    RESULT(d, MATMUL(zero, nullptr, d));
    set(how, CUBLASLT_MATMUL_DESC_SCALE_TYPE, CUDA_R_64F);
    const double wide = 0;
    STATUS(cublasLtMatmul(lt, how, &wide, a, as, b, bs, &wide, c, cs, d, cs, nullptr, nullptr, 0, 0));
    set(how, CUBLASLT_MATMUL_DESC_SCALE_TYPE, CUDA_R_32F), set(how, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    STATUS(cublasLtMatmulAlgoGetHeuristic(lt, how, as, bs, cs, cs, wishes, 1, &found, &count));  // with no bias yet
    for (auto epilogue : {CUBLASLT_EPILOGUE_RELU, CUBLASLT_EPILOGUE_RELU_BIAS, CUBLASLT_EPILOGUE_BIAS}) {
        set(how, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue);
        set(how, CUBLASLT_MATMUL_DESC_BIAS_POINTER, epilogue & CUBLASLT_EPILOGUE_BIAS ? bias.at : nullptr);
        RESULT(d, MATMUL(minus, c, d));
    }
    for (auto each : {as, bs, cs}) {
        set(each, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 2);
        set(each, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64_t(each == as ? 64 : 16));
    }
    RESULT(c, MATMUL(minus, c, c));
    set(how, CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE, int64_t(8));
    RESULT(d, MATMUL(minus, c, d));
    cublasLtMatmulDescGetAttribute(how, CUBLASLT_MATMUL_DESC_EPILOGUE, &value, sizeof value, &written);
    printf("epilogue %d in %zu bytes\n", value, written), written = 0;
    STATUS(cublasLtMatmulDescGetAttribute(how, CUBLASLT_MATMUL_DESC_BIAS_POINTER, nullptr, 0, &written));
    printf("a pointer has %zu bytes\n", written);
    STATUS(set(how, CUBLASLT_MATMUL_DESC_TRANSB, int64_t(0)));

    as = layout(in, 2, 8, 8), bs = layout(in, 8, 8, 8), cs = layout(out, 2, 8, 8);
    for (auto each : {as, bs, cs}) set(each, CUBLASLT_MATRIX_LAYOUT_ORDER, CUBLASLT_ORDER_ROW);
    set(how, CUBLASLT_MATMUL_DESC_TRANSA, N);
    STATUS(MATMUL(minus, c, d));  // with a bias
    set(how, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_DEFAULT), set(how, CUBLASLT_MATMUL_DESC_BIAS_POINTER, nullptr);
    RESULT(c, MATMUL(minus, c, c));
    bs = layout(in, 4, 8, 8);
    STATUS(MATMUL(minus, c, d));
    STATUS(cublasLtMatmulAlgoGetHeuristic(lt, how, as, bs, cs, cs, wishes, 1, &found, &count));
    as = layout(in, 8, 8, 4), bs = layout(in, 8, 2, 8), cs = layout(out, 8, 2, 8);
    STATUS(MATMUL(minus, c, d));

    as = layout(in, 8, 8, 8);
    set(how, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_GELU_BIAS), set(how, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias.at);
    const float small = 0.125;
    printf("GELU: %d,", cublasLtMatmul(lt, how, &small, a, as, b, bs, &zero, d, cs, d, cs, nullptr, nullptr, 0, 0));
    auto values = d.fetched();
    for (int n = 0; n < 16; n++) printf(" %ld", lround(16 * float(values[n])));
    puts("");
    set(how, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS), set(how, CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, out);
    RESULT(d, MATMUL(zero, d, d));
    for (auto type : {CUDA_R_16F, CUDA_R_16BF, CUDA_R_32F, CUDA_R_64F}) {
        Array<double> any(8, 1);
        set(how, CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, type), set(how, CUBLASLT_MATMUL_DESC_BIAS_POINTER, any.at);
        printf("a bias of type %d: %d\n", type, MATMUL(zero, d, d));
    }
    STATUS(cublasLtMatmulPreferenceDestroy(wishes) | cublasLtMatrixLayoutDestroy(as) | cublasLtMatmulDescDestroy(how) | cublasLtDestroy(lt));
}

template <class E> void describe(const char* name, int status, const Array<E>& array) {
    double sum = 0, squares = 0, least = 1e9, most = -1e9;
    for (double each : array.fetched()) sum += each, squares += each * each, least = fmin(least, each), most = fmax(most, each);
    double mean = sum / array.count, deviation = sqrt(squares / array.count - mean * mean);
    printf("%s: %d, mean %.1f, deviation %.1f, within (0, 1] %d\n", name, status, mean, deviation, least > 0 && most <= 1);
}

void random_numbers() {
    const int count = 1 << 16;
    Array<float> x(count, 1), y(count, 2);
    Array<double> z(count, 3);
    curandGenerator_t g, other;
    STATUS(curandCreateGenerator(&g, curandRngType_t(7)));
    for (auto kind : {CURAND_RNG_PSEUDO_DEFAULT, CURAND_RNG_PSEUDO_PHILOX4_32_10}) {
        curandCreateGenerator(&g, kind), curandCreateGenerator(&other, kind);
        curandSetPseudoRandomGeneratorSeed(g, 5), curandSetPseudoRandomGeneratorSeed(other, 5);
        describe("uniform", curandGenerateUniform(g, x, count), x);
        curandGenerateUniform(other, y, count);
        printf("the same seed repeats: %d\n", x.fetched() == y.fetched());
        curandGenerateUniform(other, y, count);
        printf("the next call repeats: %d\n", x.fetched() == y.fetched());
        curandSetPseudoRandomGeneratorSeed(other, 5), curandGenerateUniform(other, y, count);
        printf("seeding again repeats: %d\n", x.fetched() == y.fetched());
        curandSetGeneratorOffset(other, 0), curandGenerateUniform(other, y, count);
        printf("an offset of 0 repeats: %d\n", x.fetched() == y.fetched());
        curandSetGeneratorOffset(other, 6), curandGenerateUniform(other, y, count);
        printf("an offset skips: %d\n", x.fetched()[6] == y.fetched()[0]);
        curandSetGeneratorOffset(other, 0), curandGenerateUniform(other, y, 10), curandGenerateUniform(other, y + 10, count - 10);
        printf("two calls make one sequence: %d\n", x.fetched() == y.fetched());
        curandSetPseudoRandomGeneratorSeed(other, 6), curandSetGeneratorOffset(other, 0), curandGenerateUniform(other, y, count);
        printf("another seed repeats: %d\n", x.fetched() == y.fetched());
        curandDestroyGenerator(other), curandCreateGeneratorHost(&other, kind), curandSetPseudoRandomGeneratorSeed(other, 5);
        std::vector<float> host(count);
        curandGenerateUniform(other, host.data(), count);
        printf("the host's generator repeats: %d\n", x.fetched() == host);
        describe("uniform doubles", curandGenerateUniformDouble(g, z, count), z);
        describe("normal", curandGenerateNormal(g, x, count, 3, 2), x);
        describe("normal doubles", curandGenerateNormalDouble(g, z, count, -1, 0.5), z);
        STATUS(curandGenerateNormal(g, x, 3, 0, 1));
        STATUS(curandGenerateUniform(g, x, 0));
        STATUS(curandSetStream(g, nullptr) | curandDestroyGenerator(g) | curandDestroyGenerator(other));
    }
    for (auto kind : {CURAND_RNG_PSEUDO_XORWOW, CURAND_RNG_PSEUDO_MRG32K3A, CURAND_RNG_PSEUDO_MTGP32, CURAND_RNG_PSEUDO_MT19937, CURAND_RNG_PSEUDO_PHILOX4_32_10}) {
        curandCreateGenerator(&g, kind);
        printf("generator %d, an odd count: %d", kind, curandGenerateNormal(g, x, 3, 0, 1));
        printf(" %d\n", curandGenerateNormalDouble(g, z, 3, 0, 1));
        curandDestroyGenerator(g);
    }
    STATUS(curandGenerateUniform(nullptr, x, 4));
}

int main() {
    STATUS(cublasCreate(&h));
    products<float>(cublasSgemm, cublasSgemmBatched, cublasSgemmStridedBatched);
    products<double>(cublasDgemm, cublasDgemmBatched, cublasDgemmStridedBatched);
    products<half>(cublasHgemm, cublasHgemmBatched, cublasHgemmStridedBatched);
    bad_arguments(), types();
    VECTORS(float, S, s)
    VECTORS(double, D, d)
    handles_and_copies();
    light<float, float>(CUDA_R_32F, CUDA_R_32F);
    light<nv_bfloat16, nv_bfloat16>(CUDA_R_16BF, CUDA_R_16BF);
    light<half, float>(CUDA_R_16F, CUDA_R_32F);
    random_numbers();
    STATUS(cublasDestroy(h));
    STATUS(cudaDeviceSynchronize());
}
