// Gives PyTorch a "cuda" device, through the registries that its own back ends use. Only what must
// be a C++ object is here. It asks Python for the rest, by naming a method of Streams or Storages.
#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/native/transformers/attention.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/library.h>

// From Python's stable interface, so that its headers are not needed.
extern "C" {
int Py_IsInitialized();
int PyGILState_Ensure();
void PyGILState_Release(int);
void PyErr_Fetch(void**, void**, void**);
void PyErr_Restore(void*, void*, void*);
}

namespace {

using namespace c10;
using std::optional;

DeviceIndex device_count = 0;
thread_local std::array<StreamId, 128> current_streams{};  // CUDA's handles, by device

template <typename... Numbers>
Scalar ask(const char* name, Numbers... numbers) {
  static auto hook = Dispatcher::singleton().findSchemaOrThrow("labkit::ask", "");
  Stack stack{name, std::vector<int64_t>{int64_t(numbers)...}};
  hook.callBoxedForDispatchKey(DispatchKey::CPU, stack);
  return stack[0].toScalar();
}

// For destructors, which also run while a Python exception is on its way, and as Python ends.
void tell(const char* name, int64_t number) noexcept {
  if (!Py_IsInitialized()) return;
  int state = PyGILState_Ensure();
  void *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  try {
    ask(name, number);
  } catch (const std::exception& error) {
    fprintf(stderr, "labkit: %s failed: %s\n", name, error.what());
  }
  PyErr_Restore(type, value, traceback);
  PyGILState_Release(state);
}

DeviceIndex current_device() { return device_count == 1 ? 0 : ask("device").toInt(); }
DeviceIndex index_of(Device device) { return device.has_index() ? device.index() : current_device(); }
Stream stream_of(DeviceIndex index, StreamId id) { return Stream(Stream::UNSAFE, {kCUDA, index}, id); }

struct DeviceAllocator : Allocator {
  static void drop(void* address) { tell("drop", int64_t(address)); }
  static DataPtr own(int64_t address, DeviceIndex index) {
    return {(void*)address, (void*)address, drop, {kCUDA, index}};
  }
  DataPtr allocate(size_t size) override {
    DeviceIndex index = current_device();
    return own(size ? ask("allocate", size, index).toLong() : 0, index);
  }
  DeleterFnPtr raw_deleter() const override { return drop; }
  void copy_data(void* to, const void* from, size_t size) const override { ask("copy", to, from, size); }
} device_allocator;

struct PinnedAllocator : Allocator {
  static void drop(void* address) { tell("drop_pinned", int64_t(address)); }
  DataPtr allocate(size_t size) override {
    void* address = size ? (void*)ask("allocate_pinned", size).toLong() : nullptr;
    return {address, address, drop, kCPU};
  }
  void copy_data(void* to, const void* from, size_t size) const override { memcpy(to, from, size); }
} pinned_allocator;

// Its state is that of CUDA's generator: a seed, and how far into that seed's numbers it is.
struct PhiloxGenerator : GeneratorImpl {
  struct { uint64_t seed = default_rng_seed_val, offset = 0; } state;

  explicit PhiloxGenerator(DeviceIndex index)
      : GeneratorImpl({kCUDA, index}, DispatchKeySet(DispatchKey::CUDA)) {}
  void set_current_seed(uint64_t seed) override { state = {seed, 0}; }
  uint64_t current_seed() const override { return state.seed; }
  void set_offset(uint64_t offset) override {
    TORCH_CHECK(offset % 4 == 0, "offset must be a multiple of 4");
    state.offset = offset;
  }
  uint64_t get_offset() const override { return state.offset; }
  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom(true));
    return state.seed;
  }
  void set_state(const TensorImpl& bytes) override {
    at::detail::check_rng_state(bytes);
    TORCH_CHECK(bytes.numel() == sizeof state, "RNG state is wrong size");
    memcpy(&state, bytes.data(), sizeof state);
  }
  intrusive_ptr<TensorImpl> get_state() const override {
    auto bytes = at::detail::empty_cpu({sizeof state}, kByte);
    memcpy(bytes.mutable_data_ptr(), &state, sizeof state);
    return bytes.getIntrusivePtr();
  }
  GeneratorImpl* clone_impl() const override {
    auto* clone = new PhiloxGenerator(device_.index());
    clone->state = state;
    return clone;
  }
};
auto& default_generators = *new std::vector<at::Generator>;

// The methods with no `override` are not in every release of PyTorch.
struct Guard : impl::DeviceGuardImplInterface {
  DeviceType type() const override { return kCUDA; }
  DeviceIndex deviceCount() const noexcept override { return device_count; }
  Device getDevice() const override { return {kCUDA, current_device()}; }
  void setDevice(Device device) const override {
    if (device.has_index() && device.index() != current_device()) ask("set_device", device.index());
  }
  void uncheckedSetDevice(Device device) const noexcept override {
    if (device_count > 1) tell("set_device", device.index());
  }
  Device exchangeDevice(Device device) const override {
    Device old = getDevice();
    setDevice(device);
    return old;
  }

  Stream getStream(Device device) const override {
    DeviceIndex index = index_of(device);
    return stream_of(index, current_streams[index]);
  }
  Stream getDefaultStream(Device device) const override { return stream_of(index_of(device), 0); }
  Stream getNewStream(Device device, int priority) const override {
    return stream_of(index_of(device), ask("new_stream", index_of(device), priority).toLong());
  }
  Stream getStreamFromGlobalPool(Device device, bool is_urgent) const override {
    return getNewStream(device, is_urgent ? -1 : 0);
  }
  Stream exchangeStream(Stream stream) const override {
    DeviceIndex index = stream.device_index();
    return stream_of(index, std::exchange(current_streams[index], stream.id()));
  }
  void* getStreamNativeHandle(const Stream stream) const { return (void*)stream.id(); }
  bool isStreamCapturing(const Stream& stream) const { return on(stream, "is_capturing").toBool(); }
  bool queryStream(const Stream& stream) const override { return on(stream, "query_stream").toBool(); }
  void synchronizeStream(const Stream& stream) const override { on(stream, "synchronize_stream"); }
  void synchronizeDevice(DeviceIndex index) const override {
    ask("synchronize_device", index_of({kCUDA, index}));
  }
  void recordDataPtrOnStream(const DataPtr& data, const Stream& stream) const override {
    on(stream, "record_stream", data.get());
  }

  void record(void** event, const Stream& stream, DeviceIndex, EventFlag) const override {
    *event = (void*)on(stream, "record_event", *event).toLong();
  }
  void block(void* event, const Stream& stream) const override {
    if (event) on(stream, "wait_for_event", event);
  }
  bool queryEvent(void* event) const override { return !event || ask("query_event", event).toBool(); }
  void synchronizeEvent(void* event) const override {
    if (event) ask("synchronize_event", event);
  }
  double elapsedTime(void* start, void* end, DeviceIndex) const override {
    return ask("elapsed_time", start, end).toDouble();
  }
  void destroyEvent(void* event, DeviceIndex) const noexcept override {
    if (event) tell("destroy_event", int64_t(event));
  }

  template <typename... Numbers>
  static Scalar on(const Stream& stream, const char* name, Numbers... numbers) {
    return ask(name, stream.device_index(), stream.id(), numbers...);
  }
} guard;

struct Hooks : at::CUDAHooksInterface {
  void init() const override {}
  bool hasCUDA() const override { return true; }
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  std::string showConfig() const override { return "  - CUDA is emulated by labkit\n"; }
  bool hasPrimaryContext(DeviceIndex) const override { return true; }
  int getNumGPUs() const override { return device_count; }
  DeviceIndex deviceCount() const override { return device_count; }
  DeviceIndex current_device() const override { return ::current_device(); }
  DeviceIndex getCurrentDevice() const override { return ::current_device(); }
  void deviceSynchronize(DeviceIndex index) const override { guard.synchronizeDevice(index); }
  Device getDeviceFromPtr(void* data) const override {
    return {kCUDA, DeviceIndex(ask("device_of", data).toInt())};
  }
  bool isPinnedPtr(const void* data) const override { return ask("is_pinned", data).toBool(); }
  Allocator* getPinnedMemoryAllocator() const override { return &pinned_allocator; }
  Allocator* getCUDADeviceAllocator() const override { return &device_allocator; }
  const at::Generator& getDefaultGenerator(DeviceIndex index) const override {
    return default_generators.at(index_of({kCUDA, index}));
  }
  at::Generator getNewGenerator(DeviceIndex index) const override {
    return at::make_generator<PhiloxGenerator>(index);
  }
};

const DispatchKeySet CUDA_KEYS(DispatchKey::CUDA);

at::Tensor empty(IntArrayRef sizes, optional<ScalarType> type, optional<Layout>, optional<Device> device,
                 optional<bool> is_pinned, optional<MemoryFormat> format) {
  TORCH_CHECK(!is_pinned.value_or(false), "Only dense CPU tensors can be pinned");
  OptionalDeviceGuard chosen(device);
  return at::detail::empty_generic(sizes, &device_allocator, CUDA_KEYS, dtype_or_default(type), format);
}

at::Tensor empty_strided(IntArrayRef sizes, IntArrayRef strides, optional<ScalarType> type,
                         optional<Layout>, optional<Device> device, optional<bool>) {
  OptionalDeviceGuard chosen(device);
  return at::detail::empty_strided_generic(sizes, strides, &device_allocator, CUDA_KEYS,
                                           dtype_or_default(type));
}

void as_on_cpu(const OperatorHandle& op, Stack* stack) {
  op.redispatchBoxed(DispatchKeySet(DispatchKey::CPU), stack);
}

// A tensor that owns the allocation at that address.
at::Tensor tensor_at(int64_t address, int64_t size, int64_t device, IntArrayRef sizes,
                     IntArrayRef strides, ScalarType type) {
  Storage storage(Storage::use_byte_size_t(), size, DeviceAllocator::own(address, device),
                  &device_allocator, /*resizable=*/true);
  auto tensor = at::detail::make_tensor_base<TensorImpl>(std::move(storage), CUDA_KEYS,
                                                         scalarTypeToTypeMeta(type));
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides);
  return tensor;
}

// PyTorch warns of a kernel that replaces another.
struct Quiet : WarningHandler {
  WarningUtils::WarningHandlerGuard guard{this};
  void process(const Warning&) override {}
};

}  // namespace

extern "C" {

int64_t labkit_current_stream(int device) { return current_streams[device]; }

// For an operator that touches no data itself, such as a view or one that is composed from others.
void labkit_share_cpu_kernel(const char* name, const char* key) {
  Quiet quiet;
  static auto* aten = new torch::Library(torch::Library::IMPL, "aten", std::nullopt, __FILE__, __LINE__);
  aten->impl(name, torch::dispatch(parseDispatchKey(key), torch::CppFunction::makeFromBoxedFunction<as_on_cpu>()));
}

// This is in PyTorch's stable interface. numba asks for it, through cuda.core, to wait for a tensor.
int32_t aoti_torch_get_current_cuda_stream(int32_t device, int64_t* stream) {
  *stream = current_streams[device];
  return 0;
}

void labkit_mark_as_number(TensorImpl* tensor) { tensor->set_wrapped_number(true); }

void labkit_swap_memory(StorageImpl* one, StorageImpl* other) {
  size_t size = one->nbytes();
  one->set_nbytes(other->nbytes());
  other->set_nbytes(size);
  std::swap(one->mutable_data_ptr(), other->mutable_data_ptr());
}

// The words that CUDA's generator, Philox 4x32-10, gives to a grid: out[step][word][thread].
__attribute__((optimize("O3"))) void labkit_philox(uint64_t seed, uint64_t first_step, uint64_t steps,
                                                   uint64_t threads, uint32_t* out) {
  for (uint64_t step = first_step; step < first_step + steps; ++step, out += 4 * threads) {
    for (uint64_t thread = 0; thread < threads; ++thread) {
      uint32_t a = step, b = step >> 32, c = thread, d = 0, low_key = seed, high_key = seed >> 32;
      for (int round = 0; round < 10; ++round, low_key += 0x9E3779B9, high_key += 0xBB67AE85) {
        uint64_t first = uint64_t(0xD2511F53) * a, second = uint64_t(0xCD9E8D57) * c;
        a = second >> 32 ^ b ^ low_key, b = second, c = first >> 32 ^ d ^ high_key, d = first;
      }
      out[thread] = a, out[threads + thread] = b, out[2 * threads + thread] = c, out[3 * threads + thread] = d;
    }
  }
}

void labkit_install(int devices) {
  Quiet quiet;
  device_count = devices;
  for (int index = 0; index < devices; ++index)
    default_generators.push_back(at::make_generator<PhiloxGenerator>(index));
  SetAllocator(kCUDA, &device_allocator, /*priority=*/255);
  impl::registerDeviceGuard(kCUDA, &guard);
  // PyTorch made its hooks once and for all as it was imported, so ours are built in their place.
  static_assert(sizeof(Hooks) == sizeof(at::CUDAHooksInterface));
  new (const_cast<at::CUDAHooksInterface*>(&at::detail::getCUDAHooks())) Hooks;
  at::globalContext().lazyInitDevice(kCUDA);
  // With no fused kernel to choose, attention is composed from other operators.
  at::native::_fused_sdp_choice_stub.set_cuda_dispatch_ptr(nullptr);

  auto* own = new torch::Library(torch::Library::FRAGMENT, "labkit", std::nullopt, __FILE__, __LINE__);
  own->def("tensor_at", tensor_at);
  own->def("default_generator", [](int64_t index) { return default_generators.at(index); });
  auto* aten = new torch::Library(torch::Library::IMPL, "aten", DispatchKey::CUDA, __FILE__, __LINE__);
  aten->impl("empty.memory_format", empty);
  aten->impl("empty_strided", empty_strided);
}

}  // extern "C"
