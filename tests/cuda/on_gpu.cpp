#include "cuda/on_gpu.h"

#include <algorithm>
#include <cstdlib>

#include "cuda/libraries/nvrtc.h"
#include "quench/error.h"

namespace quench::cuda {
namespace {

// NaN in every float type.
constexpr std::byte kPattern{0xff};
constexpr size_t kGuardBytes = 4096;

void skip_if_this_fails(const std::function<void()>& action) {
  const std::string error = error_of(action);
  if (error.empty()) return;
  if (std::getenv("QUENCH_REQUIRE_GPU") != nullptr) FAIL() << error;
  GTEST_SKIP() << error.substr(0, error.find('\n'));
}

}  // namespace

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

void WithNvrtc::SetUp() { skip_if_this_fails(nvrtc_version); }

void OnGpu::SetUp() {
  skip_if_this_fails([&] {
    // Held for all tests, since making a context takes most of a second.
    static const Device first;
    nvrtc_version();
    stream_.emplace(first);
    scope_.emplace(first);
  });
}

Gpu OnGpu::small_gpu() const {
  Gpu gpu = device().gpu();
  gpu.multiprocessors = 4;
  return gpu;
}

Address OnGpu::upload(DType element, const Values& values) {
  const std::vector<std::byte> bytes = encode(element, values);
  const Address address = buffers_.emplace_back(device(), bytes.size()).address();
  stream().upload(address, bytes);
  return address;
}

OnGpu::Output OnGpu::make_output(DType element, int64_t count) {
  const Buffer& buffer = buffers_.emplace_back(device(), count * size_of(element) + kGuardBytes);
  stream().fill(buffer.address(), kPattern, buffer.bytes());
  return {element, count, buffer.address()};
}

Values OnGpu::take(const Output& output) const {
  std::vector<std::byte> bytes(output.count * size_of(output.element) + kGuardBytes);
  stream().download(bytes, output.address);
  stream().fill(output.address, kPattern, bytes.size());
  stream().synchronize();
  EXPECT_EQ(std::count(bytes.end() - kGuardBytes, bytes.end(), kPattern), kGuardBytes)
      << "a kernel wrote past its output";
  return decode(output.element, std::span(bytes).first(bytes.size() - kGuardBytes));
}

std::vector<Kernel> OnGpu::load(std::span<const Source> sources) const {
  std::vector<Kernel> kernels;
  for (const Cubin& cubin : compile(sources, {.architecture = device().gpu().architecture})) {
    kernels.emplace_back(device(), cubin);
  }
  return kernels;
}

}  // namespace quench::cuda
