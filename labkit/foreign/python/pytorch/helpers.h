// The helpers of c10/cuda and ATen/cuda that an extension uses. PyTorch's own need its CUDA
// libraries, and these go through the device's registered guard and CUDA's runtime instead.
#pragma once
#include <ATen/Context.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <cuda.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <map>

#define C10_CUDA_CHECK(call)                                                     \
  do {                                                                           \
    const cudaError_t labkit_error = static_cast<cudaError_t>(call);             \
    if (labkit_error != cudaSuccess) {                                           \
      (void)cudaGetLastError();                                                  \
      TORCH_CHECK(false, "CUDA error: ", cudaGetErrorString(labkit_error));      \
    }                                                                            \
  } while (false)
#define C10_CUDA_CHECK_WARN(call)                                                \
  do {                                                                           \
    if (call != cudaSuccess) TORCH_WARN("CUDA warning: ", cudaGetErrorString(cudaGetLastError())); \
  } while (false)
#define C10_CUDA_KERNEL_LAUNCH_CHECK() C10_CUDA_CHECK(cudaGetLastError())
#define C10_CUDA_ERROR_HANDLED(call) call
#define C10_CUDA_CLEAR_ERROR() (void)cudaGetLastError()
#define C10_CUDA_IGNORE_ERROR(call) ((void)(call), C10_CUDA_CLEAR_ERROR())
#define AT_CUDA_CHECK(call) C10_CUDA_CHECK(call)
#define AT_CUDA_DRIVER_CHECK(call) C10_CUDA_CHECK(call)

namespace c10::cuda {

inline const c10::impl::DeviceGuardImplInterface& backend() { return *c10::impl::getDeviceGuardImpl(kCUDA); }
inline DeviceIndex device_count() { return backend().deviceCount(); }
inline DeviceIndex current_device() { return backend().getDevice().index(); }
inline void set_device(DeviceIndex index) { backend().setDevice({kCUDA, index}); }
inline void device_synchronize() { C10_CUDA_CHECK(cudaDeviceSynchronize()); }
inline void stream_synchronize(cudaStream_t stream) { C10_CUDA_CHECK(cudaStreamSynchronize(stream)); }
inline void memcpy_and_sync(void* to, const void* from, int64_t size, cudaMemcpyKind kind, cudaStream_t stream) {
  C10_CUDA_CHECK(cudaMemcpyAsync(to, from, size, kind, stream));
  stream_synchronize(stream);
}

class CUDAStream {
 public:
  explicit CUDAStream(Stream stream) : stream_(stream) {}
  cudaStream_t stream() const { return reinterpret_cast<cudaStream_t>(id()); }
  operator cudaStream_t() const { return stream(); }
  operator Stream() const { return stream_; }
  Stream unwrap() const { return stream_; }
  StreamId id() const { return stream_.id(); }
  Device device() const { return stream_.device(); }
  DeviceIndex device_index() const { return stream_.device_index(); }
  bool query() const { return stream_.query(); }
  void synchronize() const { stream_.synchronize(); }
  bool operator==(const CUDAStream& other) const { return stream_ == other.stream_; }
  bool operator!=(const CUDAStream& other) const { return stream_ != other.stream_; }

 private:
  Stream stream_;
};

inline CUDAStream getCurrentCUDAStream(DeviceIndex index = -1) {
  return CUDAStream(backend().getStream({kCUDA, index}));
}
inline CUDAStream getDefaultCUDAStream(DeviceIndex index = -1) {
  return CUDAStream(backend().getDefaultStream({kCUDA, index}));
}
inline CUDAStream getStreamFromPool(bool is_high_priority = false, DeviceIndex index = -1) {
  return CUDAStream(backend().getStreamFromGlobalPool({kCUDA, index}, is_high_priority));
}
inline CUDAStream getStreamFromExternal(cudaStream_t stream, DeviceIndex index) {
  return CUDAStream(Stream(Stream::UNSAFE, {kCUDA, index}, reinterpret_cast<StreamId>(stream)));
}
inline void setCurrentCUDAStream(CUDAStream stream) { backend().exchangeStream(stream); }

inline Device only_cuda(Device device) {
  TORCH_CHECK(device.is_cuda(), "CUDAGuardImpl initialized with non-CUDA DeviceType: ", device.type());
  return device;
}

struct CUDAGuard : DeviceGuard {
  explicit CUDAGuard(Device device) : DeviceGuard(only_cuda(device)) {}
  explicit CUDAGuard(DeviceIndex index) : DeviceGuard({kCUDA, index}) {}
  void set_device(Device device) { reset_device(only_cuda(device)); }
};

struct OptionalCUDAGuard : OptionalDeviceGuard {
  OptionalCUDAGuard() = default;
  explicit OptionalCUDAGuard(std::optional<Device> device) {
    if (device) set_device(*device);
  }
  explicit OptionalCUDAGuard(std::optional<DeviceIndex> index) {
    if (index) set_index(*index);
  }
  void set_device(Device device) { reset_device(only_cuda(device)); }
  void set_index(DeviceIndex index) { reset_device({kCUDA, index}); }
};

using CUDAStreamGuard = StreamGuard;
using OptionalCUDAStreamGuard = OptionalStreamGuard;

class CUDAEvent {
 public:
  CUDAEvent(unsigned flags = cudaEventDisableTiming)
      : event_(kCUDA, flags & cudaEventDisableTiming ? EventFlag::PYTORCH_DEFAULT : EventFlag::BACKEND_DEFAULT) {}
  void record(const CUDAStream& stream = getCurrentCUDAStream()) { event_.record(stream); }
  void block(const CUDAStream& stream) { event_.block(stream); }
  bool query() const { return event_.query(); }
  void synchronize() const { event_.synchronize(); }
  float elapsed_time(const CUDAEvent& end) const { return event_.elapsedTime(end.event_); }
  cudaEvent_t event() const { return static_cast<cudaEvent_t>(event_.eventId()); }
  operator cudaEvent_t() const { return event(); }

 private:
  Event event_;
};

namespace CUDACachingAllocator {
inline Allocator* get() { return GetAllocator(kCUDA); }
inline void* raw_alloc(size_t size) { return get()->raw_allocate(size); }
inline void raw_delete(void* address) { get()->raw_deallocate(address); }
inline void recordStream(const DataPtr& data, CUDAStream stream) {
  backend().recordDataPtrOnStream(data, stream);
}
}  // namespace CUDACachingAllocator

}  // namespace c10::cuda

namespace at::cuda {

using namespace c10::cuda;

inline cudaDeviceProp* getDeviceProperties(c10::DeviceIndex index) {
  thread_local std::map<int, cudaDeviceProp> known;
  if (index < 0) index = current_device();
  if (!known.count(index)) C10_CUDA_CHECK(cudaGetDeviceProperties(&known[index], index));
  return &known[index];
}
inline cudaDeviceProp* getCurrentDeviceProperties() { return getDeviceProperties(-1); }
inline int warp_size() { return getCurrentDeviceProperties()->warpSize; }
inline int64_t getNumGPUs() { return device_count(); }
inline bool is_available() { return true; }
inline c10::Allocator* getCUDADeviceAllocator() { return CUDACachingAllocator::get(); }

}  // namespace at::cuda

#if __has_include(<cublas_v2.h>)
#include <cublas_v2.h>

#define TORCH_CUDABLAS_CHECK(call) TORCH_CHECK((call) == CUBLAS_STATUS_SUCCESS, "cuBLAS error in " #call)

namespace at::cuda {
inline cublasHandle_t getCurrentCUDABlasHandle() {
  thread_local std::map<int, cublasHandle_t> handles;
  cublasHandle_t& handle = handles[current_device()];
  if (!handle) TORCH_CUDABLAS_CHECK(cublasCreate(&handle));
  TORCH_CUDABLAS_CHECK(cublasSetStream(handle, getCurrentCUDAStream()));
  return handle;
}
}  // namespace at::cuda
#endif
