#include "cuda/device.h"

#include <algorithm>
#include <array>

#include "base/fail.h"

namespace quench::cuda {
namespace {

enum class Attribute {
  kMultiprocessors = 16,
  kCacheBytes = 38,
  kMajorVersion = 75,
  kMinorVersion = 76,
  kSharedBytesOnRequest = 97,
};

constexpr unsigned kPortableAndMapped = 3;
constexpr unsigned kIndependentOfDefaultStream = 1;
// Other threads may go on allocating while this one records.
constexpr int kCaptureThisThread = 1;

int attribute_of(int device, Attribute attribute) {
  int value = 0;
  check(driver().device_attribute(&value, static_cast<int>(attribute), device), "query the GPU");
  return value;
}

}  // namespace

int Device::count() {
  int count = 0;
  check(driver().device_count(&count), "count the GPUs");
  return count;
}

Device::Device(int ordinal, int as_architecture) {
  if (ordinal < 0 || ordinal >= count()) {
    fail(ErrorCode::kInvalidArgument, "there is no GPU {}: the driver lists {}, numbered from 0",
         ordinal, count());
  }
  int device = 0;
  check(driver().device_at(&device, ordinal), "open the GPU");
  std::array<char, 256> name = {};
  check(driver().device_name(name.data(), name.size() - 1, device), "query the GPU");
  name_ = name.data();
  gpu_ = {.architecture = 10 * attribute_of(device, Attribute::kMajorVersion) +
                          attribute_of(device, Attribute::kMinorVersion),
          .multiprocessors = attribute_of(device, Attribute::kMultiprocessors),
          .shared_bytes = attribute_of(device, Attribute::kSharedBytesOnRequest)};
  if (gpu_.architecture < kOldestArchitecture) {
    fail(ErrorCode::kUnsupported, "GPU {} ({}) is sm_{}, but quench needs sm_{} or later", ordinal,
         name_, gpu_.architecture, kOldestArchitecture);
  }
  architecture_ = gpu_.architecture;
  cache_bytes_ = attribute_of(device, Attribute::kCacheBytes);
  if (as_architecture != 0 && as_architecture < architecture_) {
    // Later GPUs have all the instructions of earlier ones, but for wgmma.
    gpu_.architecture = as_architecture == 90 ? 89 : as_architecture;
    gpu_.shared_bytes = std::min(gpu_.shared_bytes, typical_gpu(gpu_.architecture).shared_bytes);
  }
  Handle context = nullptr;
  check(driver().retain_context(&context, device), "open the GPU");
  context_ = {context, [device](Handle) { driver().release_context(device); }};
}

size_t Device::memory_bytes() const {
  const Scope scope(*this);
  size_t free = 0;
  size_t total = 0;
  check(driver().memory_info(&free, &total), "query the GPU");
  return total;
}

Device::Scope::Scope(const Device& device) {
  check(driver().push_context(device.context_.get()), "select the GPU");
}

Device::Scope::~Scope() {
  Handle context = nullptr;
  driver().pop_context(&context);
}

std::shared_ptr<void> Device::own(Handle handle, std::function<void(Handle)> destroy) const {
  // Not through a Scope, which would throw if the driver has already shut down.
  return {handle, [context = context_, destroy = std::move(destroy)](Handle owned) {
            if (driver().push_context(context.get()) != 0) return;
            destroy(owned);
            Handle popped = nullptr;
            driver().pop_context(&popped);
          }};
}

Buffer::Buffer(const Device& device, size_t bytes) : bytes_(bytes) {
  if (bytes == 0) return;
  const Device::Scope scope(device);
  if (const Status status = driver().allocate(&address_, bytes); status != 0) {
    size_t free = 0;
    size_t total = 0;
    driver().memory_info(&free, &total);
    check(status, fmt::format("allocate {} MB on {}, where {} of {} MB are free", bytes >> 20,
                              device.name(), free >> 20, total >> 20));
  }
  owner_ = device.own(nullptr, [address = address_](Handle) { driver().free(address); });
}

std::shared_ptr<std::byte> allocate_pinned(const Device& device, size_t bytes) {
  const Device::Scope scope(device);
  Handle memory = nullptr;
  check(driver().allocate_pinned(&memory, std::max<size_t>(bytes, 1), kPortableAndMapped),
        fmt::format("pin {} MB of host memory", bytes >> 20));
  return std::static_pointer_cast<std::byte>(device.own(memory, driver().free_pinned));
}

Stream::Stream(const Device& device) : device_(device) {
  const Device::Scope scope(device);
  Handle stream = nullptr;
  check(driver().create_stream(&stream, kIndependentOfDefaultStream), "create a stream");
  handle_ = device.own(stream, driver().destroy_stream);
}

Stream::Stream(Device device, Handle borrowed)
    : device_(std::move(device)), handle_(borrowed, [](Handle) {}) {}

void Stream::upload(Address to, std::span<const std::byte> from) const {
  if (from.empty()) return;
  const Device::Scope scope(device_);
  check(driver().upload(to, from.data(), from.size(), handle()), "copy to the GPU");
}

void Stream::download(std::span<std::byte> to, Address from) const {
  if (to.empty()) return;
  const Device::Scope scope(device_);
  check(driver().download(to.data(), from, to.size(), handle()), "copy from the GPU");
}

void Stream::copy(Address to, Address from, size_t bytes) const {
  if (bytes == 0 || to == from) return;
  const Device::Scope scope(device_);
  check(driver().copy(to, from, bytes, handle()), "copy within the GPU");
}

void Stream::copy_runs(const RunCopy& copy) const {
  const Device::Scope scope(device_);
  // The driver takes no longer pitch, and may refuse any that it did not choose.
  if (std::max(copy.from.pitch, copy.to.pitch) <= INT32_MAX &&
      driver().copy_runs(&copy, handle()) == 0)
    return;
  for (size_t i = 0; i < copy.count; ++i)
    this->copy(copy.to.device + i * copy.to.pitch, copy.from.device + i * copy.from.pitch,
               copy.bytes);
}

void Stream::fill(Address to, std::byte value, size_t bytes) const {
  if (bytes == 0) return;
  const Device::Scope scope(device_);
  check(driver().fill(to, static_cast<unsigned char>(value), bytes, handle()), "fill GPU memory");
}

void Stream::synchronize() const {
  const Device::Scope scope(device_);
  check(driver().synchronize_stream(handle()), "finish the GPU's work");
}

Event::Event(const Stream& stream) : device_(stream.device()) {
  const Device::Scope scope(device_);
  Handle event = nullptr;
  check(driver().create_event(&event, 0), "create an event");
  handle_ = device_.own(event, driver().destroy_event);
  mark(stream);
}

void Event::mark(const Stream& stream) const {
  const Device::Scope scope(device_);
  check(driver().record_event(handle_.get(), stream.handle()), "record an event");
}

void Event::hold_back(const Stream& stream) const {
  const Device::Scope scope(device_);
  check(driver().await_event(stream.handle(), handle_.get(), 0), "wait for an event");
}

double Event::seconds_since(const Event& start) const {
  const Device::Scope scope(device_);
  check(driver().synchronize_event(handle_.get()), "finish the GPU's work");
  float milliseconds = 0;
  check(driver().elapsed_milliseconds(&milliseconds, start.handle_.get(), handle_.get()),
        "time the GPU's work");
  return milliseconds / 1e3;
}

LaunchGraph::LaunchGraph(const Stream& stream, const std::function<void()>& enqueue) {
  const Device::Scope scope(stream.device());
  check(driver().begin_capture(stream.handle(), kCaptureThisThread), "record a graph");
  Handle graph = nullptr;
  try {
    enqueue();
  } catch (...) {
    // The stream would otherwise go on recording.
    if (driver().end_capture(stream.handle(), &graph) == 0) driver().destroy_graph(graph);
    throw;
  }
  check(driver().end_capture(stream.handle(), &graph), "record a graph");
  Handle executable = nullptr;
  const Status status = driver().instantiate_graph(&executable, graph, 0);
  driver().destroy_graph(graph);
  check(status, "prepare a graph");
  executable_ = stream.device().own(executable, driver().destroy_executable);
}

void LaunchGraph::launch(const Stream& stream) const {
  const Device::Scope scope(stream.device());
  check(driver().launch_graph(executable_.get(), stream.handle()), "launch a graph");
}

}  // namespace quench::cuda
