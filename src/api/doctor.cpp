#include "quench/doctor.h"

#include <functional>

#include "base/fail.h"
#include "base/text.h"
#include "base/thread_pool.h"
#include "cpu/isa.h"
#include "cuda/device.h"
#include "cuda/libraries/library.h"
#include "cuda/libraries/nvrtc.h"
#include "cuda/libraries/nvtx.h"

namespace quench {
namespace {

Finding look_for(std::string part, const std::function<std::string()>& describe) {
  try {
    return {part, true, describe()};
  } catch (const Error& error) {
    return {std::move(part), false, error.what()};
  }
}

std::string version_text(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

std::string describe_cpu() {
  return fmt::format("{}, {} threads\nusing {}, of {}", cpu::processor_name(), available_threads(),
                     name_of(cpu::best_isa()), join(cpu::supported_isas(), ", ", [](cpu::Isa isa) {
                       return std::string(name_of(isa));
                     }));
}

std::string describe_gpu(int ordinal) {
  const cuda::Device device(ordinal);
  return fmt::format("{}, sm_{}, {} multiprocessors, {} MB", device.name(), device.architecture(),
                     device.gpu().multiprocessors, device.memory_bytes() >> 20);
}

Finding look_for_rival(const char* part, const cuda::Component& component) {
  Finding finding = look_for(part, [&] { return cuda::open_component(component).file(); });
  if (!finding.is_found) finding.text += "\nit is optional: it gives the tuner more kernels to try";
  return finding;
}

}  // namespace

std::vector<Finding> examine_machine() {
  int gpus = 0;
  std::vector<Finding> findings = {look_for("cpu", describe_cpu), look_for("driver", [&] {
                                     gpus = cuda::Device::count();
                                     return "for CUDA " +
                                            version_text(cuda::driver_version().value_or(0));
                                   })};
  for (int ordinal = 0; ordinal < gpus; ++ordinal) {
    findings.push_back(
        look_for(fmt::format("cuda:{}", ordinal), [&] { return describe_gpu(ordinal); }));
  }
  findings.push_back(look_for("nvrtc", [] { return version_text(cuda::nvrtc_version()); }));
  findings.push_back(look_for_rival("cublaslt", cuda::kCublas));
  findings.push_back(look_for_rival("cudnn", cuda::kCudnn));
  findings.push_back(look_for("nvtx", cuda::find_nvtx));
  return findings;
}

}  // namespace quench
