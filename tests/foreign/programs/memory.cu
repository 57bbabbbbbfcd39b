// Every kind of memory, used rightly.
#include "show.h"

__constant__ int weights[4] = {1, 2, 3, 4};
__device__ int total;
__managed__ int visits = 40;
namespace inner { static __device__ int hidden[2] = {7, 8}; }
struct Node { Node* next; int value; };

__global__ void scale(int* data) {
    data[threadIdx.x] *= weights[threadIdx.x % 4];
    atomicAdd(&total, data[threadIdx.x]);
    if (threadIdx.x == 0) visits += inner::hidden[0];
}
__global__ void walk(Node* node, int* sum) { for (; node; node = node->next) *sum += node->value; }
__global__ void each(int** arrays) { *arrays[threadIdx.x] += 100; }
__global__ void rows(char* data, size_t pitch) { ((int*)(data + blockIdx.x * pitch))[threadIdx.x] += blockIdx.x; }

int type_of(const void* pointer) {
    cudaPointerAttributes about;
    cudaPointerGetAttributes(&about, pointer);
    return 100 * about.type + 10 * (about.devicePointer != nullptr) + (about.hostPointer != nullptr);
}

int main() {
    int host[8] = {1, 2, 3, 4, 5, 6, 7, 8}, value, *device, *pinned, *managed, *ordered, *alias;
    cudaMalloc(&device, sizeof host);
    cudaMemcpy(device, host, sizeof host, cudaMemcpyDefault);
    scale<<<1, 8>>>(device);
    cudaMemcpy(&value, device + 7, 4, cudaMemcpyDeviceToHost);
    VALUE(value), VALUE(size_t(device) % 256);
    cudaMemcpyFromSymbol(&value, total, 4);
    VALUE(value), VALUE(visits);
    cudaMemcpyFromSymbol(&value, inner::hidden, 4, 4);
    VALUE(value);
    size_t size;
    cudaGetSymbolSize(&size, weights);
    VALUE(size);
    cudaMemcpyToSymbol(weights, host + 4, 8, 8);
    cudaGetSymbolAddress((void**)&alias, total);
    cudaMemset(alias, 0, 4);

    cudaHostAlloc(&pinned, sizeof host, cudaHostAllocMapped);
    memcpy(pinned, host, sizeof host);
    cudaHostGetDevicePointer(&alias, pinned, 0);
    visits = 0;
    scale<<<1, 8>>>(alias);
    cudaDeviceSynchronize();
    VALUE(alias == pinned), VALUE(pinned[7]), VALUE(visits);

    cudaMallocManaged(&managed, sizeof host);
    SHOW(cudaMemPrefetchAsync(managed, sizeof host, {cudaMemLocationTypeDevice, 0}, 0));
    cudaMemcpy(managed, device, sizeof host, cudaMemcpyDeviceToDevice);
    scale<<<1, 8>>>(managed);
    cudaDeviceSynchronize();
    VALUE(managed[3]);

    Node* list = nullptr;
    for (int n = 1; n <= 3; n++) {
        Node* node;
        cudaMallocManaged(&node, sizeof *node);
        *node = {list, n}, list = node;
    }
    walk<<<1, 1>>>(list, pinned);
    cudaDeviceSynchronize();
    VALUE(pinned[0]);
    while (Node* node = list) list = node->next, cudaFree(node);

    int* registered = (int*)aligned_alloc(4096, 4096);
    registered[0] = 5;
    SHOW(cudaHostRegister(registered, 4096, cudaHostRegisterMapped));
    SHOW(cudaHostRegister(registered, 4096, cudaHostRegisterMapped));
    cudaHostGetDevicePointer(&alias, registered, 0);
    int** arrays;
    cudaMallocHost(&arrays, 4 * sizeof *arrays);
    arrays[0] = device, arrays[1] = pinned, arrays[2] = managed, arrays[3] = alias;
    each<<<1, 4>>>(arrays);
    cudaDeviceSynchronize();
    VALUE(pinned[0]), VALUE(managed[0]), VALUE(registered[0]);
    VALUE(type_of(host)), VALUE(type_of(device + 1)), VALUE(type_of(pinned));
    VALUE(type_of(managed)), VALUE(type_of(registered));
    SHOW(cudaHostUnregister(registered));

    char* pitched;
    size_t pitch;
    cudaMallocPitch(&pitched, &pitch, 16, 3);
    cudaMemset2D(pitched, pitch, 1, 16, 3);
    cudaMemcpy2D(pitched, pitch, host, 16, 12, 2, cudaMemcpyHostToDevice);
    rows<<<3, 4>>>(pitched, pitch);
    int grid[3][4];
    cudaMemcpy2D(grid, 16, pitched, pitch, 16, 3, cudaMemcpyDeviceToHost);
    VALUE(pitch), VALUE(grid[1][2]), VALUE(grid[1][3]), VALUE(grid[2][0]);

    cudaPitchedPtr volume;
    cudaMalloc3D(&volume, make_cudaExtent(600, 3, 2));
    cudaMemset3D(volume, 0, make_cudaExtent(600, 3, 2));
    cudaMemcpy3DParms copy = {};
    copy.srcPtr = make_cudaPitchedPtr(host, 8, 8, 2), copy.dstPtr = volume;
    copy.dstPos = make_cudaPos(4, 1, 0), copy.extent = make_cudaExtent(8, 2, 2);
    copy.kind = cudaMemcpyHostToDevice;
    SHOW(cudaMemcpy3D(&copy));
    cudaMemcpy(&value, (char*)volume.ptr + 5 * volume.pitch + 8, 4, cudaMemcpyDeviceToHost);
    VALUE(volume.pitch), VALUE(volume.xsize), VALUE(volume.ysize), VALUE(value);

    cudaStream_t stream;
    cudaStreamCreate(&stream);
    cudaMallocAsync(&ordered, sizeof host, stream);
    cudaMemcpyAsync(ordered, host, sizeof host, cudaMemcpyHostToDevice, stream);
    scale<<<1, 8, 0, stream>>>(ordered);
    cudaMemcpyAsync(pinned, ordered, sizeof host, cudaMemcpyDeviceToHost, stream);
    SHOW(cudaFreeAsync(ordered, stream));
    SHOW(cudaStreamSynchronize(stream));
    VALUE(pinned[6]);

    size_t free, all;
    cudaMemGetInfo(&free, &all);
    VALUE(0 < free && free < all);
    cudaFree(device), cudaFree(managed), cudaFree(pitched), cudaFree(volume.ptr);
    cudaFreeHost(pinned), cudaFreeHost(arrays);
    SHOW(cudaDeviceSynchronize());
}
