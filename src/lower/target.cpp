#include "lower/target.h"

#include <charconv>
#include <cstdlib>

#include "base/fail.h"
#include "base/text.h"
#include "cpu/backend.h"
#include "cuda/backend.h"
#include "lower/lower.h"

namespace quench {
namespace {

constexpr int kMostArchitecture = 999;

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::optional<int> number_after(std::string_view prefix, std::string_view text) {
  if (!text.starts_with(prefix)) return std::nullopt;
  int number = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data() + prefix.size(), end, number);
  return error == std::errc() && stop == end && number >= 0 ? std::optional(number) : std::nullopt;
}

// None for the CPU.
std::optional<int> ordinal_of(std::string_view device) {
  if (device == "cpu") return std::nullopt;
  const std::optional<int> ordinal = device == "cuda" ? 0 : number_after("cuda:", device);
  if (!ordinal) {
    fail(ErrorCode::kInvalidArgument, "there is no device {}; there are cpu, cuda and cuda:N",
         quote(device));
  }
  return ordinal;
}

cuda::Device open_gpu(int ordinal) {
  const std::string_view cap = variable("QUENCH_CUDA_ARCH");
  const int architecture = cap.empty() ? 0 : number_after("sm_", cap).value_or(-1);
  if (!cap.empty() && architecture < cuda::kOldestArchitecture) {
    fail(ErrorCode::kInvalidArgument, "QUENCH_CUDA_ARCH is {}, but must be sm_80 or later",
         quote(cap));
  }
  // Making a context takes most of a second, so the first is kept for later models. It is never
  // released: at exit, a profiler that hooks the driver may have freed its own state already.
  const cuda::Device device(ordinal, architecture);
  [[maybe_unused]] static const auto* const kept = new cuda::Device(device);
  return device;
}

// A missing GPU or driver is no error yet; `obstacle` gets the reason.
std::optional<cuda::Device> try_first_gpu(std::string& obstacle) {
  try {
    return open_gpu(0);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kUnsupported) throw;
    obstacle = fmt::format("{}\nor run it on the CPU, with --device cpu", error.what());
    return std::nullopt;
  }
}

Target cuda_target(int architecture) {
  return {fmt::format("cuda:sm_{}", architecture), false, architecture};
}

cuda::BackendOptions gpu_options(const Target& target, std::string_view precision) {
  return {.absent = cuda::typical_gpu(target.architecture),
          .tf32 = precision == "tf32",
          .declines_all = variable("QUENCH_CUDA_CANDIDATES") == "none",
          .lower_for_host = [](Graph graph) { return lower(std::move(graph), *local_backend()); }};
}

int architecture_here(std::string_view device) {
  try {
    return open_gpu(device.empty() ? 0 : ordinal_of(device).value_or(0)).architecture();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kUnsupported) throw;
    fail(error.code(), "{}\nto compile without a GPU, name its kind: --target cuda:sm_90",
         error.what());
  }
}

}  // namespace

Target target_named(std::string_view name, std::string_view device) {
  if (name == "cuda") return cuda_target(architecture_here(device));
  if (const std::optional<int> architecture = number_after("cuda:sm_", name);
      architecture >= cuda::kOldestArchitecture && architecture <= kMostArchitecture) {
    return cuda_target(*architecture);
  }
  if (name == "cpu") {
#if defined(__x86_64__)
    name = cpu::has_dot_product(cpu::best_isa()) ? "cpu:dot" : "cpu:avx2";
#else
    name = "cpu:dot";
#endif
  }
  if (name != "cpu:avx2" && name != "cpu:dot") {
    fail(ErrorCode::kInvalidArgument,
         "there is no target {}; there are cpu, cpu:avx2, cpu:dot, cuda, and cuda:sm_80 and later",
         quote(name));
  }
  return {std::string(name), name == "cpu:avx2"};
}

std::unique_ptr<Backend> local_backend() { return cpu::make_backend(cpu::best_isa()); }

std::unique_ptr<Backend> backend_for(const Target& target, std::string_view device,
                                     std::string_view precision,
                                     std::span<const KernelImage> kernels) {
  const std::optional<int> ordinal = device.empty() ? std::nullopt : ordinal_of(device);
  if (device.empty() ? !target.is_cuda() : !ordinal) return local_backend();
  cuda::BackendOptions options = gpu_options(target, precision);
  options.kernels = kernels;
  options.ordinal = ordinal.value_or(0);
  options.device = ordinal ? open_gpu(*ordinal) : try_first_gpu(options.obstacle);
  return cuda::make_backend(options);
}

std::unique_ptr<Backend> backend_for_absent(const Target& target, std::string_view precision) {
  cuda::BackendOptions options = gpu_options(target, precision);
  if (const std::optional<cuda::Device> other = try_first_gpu(options.obstacle)) {
    options.obstacle = fmt::format(
        "the model was compiled for {}, but the GPU here is sm_{}\n"
        "add --device cuda, or write it to a file and run that",
        target.name, other->architecture());
  }
  return cuda::make_backend(options);
}

std::string usable_device(const Target& target, std::string_view device) {
  if (!device.empty()) return std::string(device);
  std::string ignored;
  const std::optional<cuda::Device> gpu = target.is_cuda() ? try_first_gpu(ignored) : std::nullopt;
  return gpu && gpu->architecture() == target.architecture ? "cuda" : "cpu";
}

bool wants_all_candidates() { return variable("QUENCH_CUDA_CANDIDATES") == "all"; }

}  // namespace quench
