#include "cuda/kernel.h"

#include <array>
#include <limits>

#include "base/fail.h"

namespace quench::cuda {
namespace {

constexpr int kStaticSharedBytes = 1;
constexpr int kMostDynamicSharedBytes = 8;

}  // namespace

Kernel::Kernel(const Device& device, const Cubin& cubin) : entry_(cubin.entry) {
  const Device::Scope scope(device);
  const std::string action = fmt::format("load the kernel {} on {}", entry_, device.name());
  Handle module = nullptr;
  check(driver().load_module(&module, cubin.image.data()), action);
  module_ = device.own(module, driver().unload_module);
  check(driver().find_function(&function_, module, entry_.c_str()), action);
  int static_bytes = 0;
  check(driver().function_attribute(&static_bytes, kStaticSharedBytes, function_), action);
  check(driver().set_function_attribute(function_, kMostDynamicSharedBytes,
                                        device.gpu().shared_bytes - static_bytes),
        action);
}

void Kernel::launch(const Stream& stream, const Launch& launch) const {
  if (launch.blocks == 0) return;
  if (launch.blocks > std::numeric_limits<int>::max()) {
    fail(ErrorCode::kUnsupported, "the kernel {} would need {} blocks, more than a GPU can launch",
         entry_, launch.blocks);
  }
  std::array<LaunchAttribute, 2> attributes;
  unsigned count = 0;
  if (stream.device().gpu().architecture >= 90) {
    attributes[count++] = {LaunchAttribute::kOverlapsEarlierKernel, {1}};
  }
  if (launch.cluster > 1) {
    attributes[count++] = {LaunchAttribute::kClusterSize,
                           {static_cast<unsigned>(launch.cluster), 1, 1}};
  }
  const LaunchConfig config = {.grid = {static_cast<unsigned>(launch.blocks), 1, 1},
                               .block = {static_cast<unsigned>(launch.threads), 1, 1},
                               .shared_bytes = static_cast<unsigned>(launch.shared_bytes),
                               .stream = stream.handle(),
                               .attributes = attributes.data(),
                               .attribute_count = count};
  void* parameter = const_cast<void*>(launch.parameters.get());
  const Device::Scope scope(stream.device());
  const Status status = driver().launch(&config, function_, &parameter, nullptr);
  if (status != 0) check(status, "launch the kernel " + entry_);
}

}  // namespace quench::cuda
