#include "cuda/backend.h"

#include <algorithm>

#include "base/fail.h"
#include "base/hash.h"
#include "cuda/libraries/nvrtc.h"
#include "cuda/queue.h"
#include "plan/host_step.h"

namespace quench::cuda {
namespace {

// What a back end's plans share.
struct Setting {
  explicit Setting(const BackendOptions& given)
      : options(given),
        gpu(given.device ? given.device->gpu() : given.absent),
        architecture(given.device ? given.device->architecture() : gpu.architecture),
        kernels(architecture, given.kernels) {
    options.kernels = {};
  }

  BackendOptions options;
  Gpu gpu;
  int architecture;
  KernelStore kernels;
};

std::vector<const Source*> sources_of(const DeviceCandidates& candidates) {
  std::vector<const Source*> sources;
  for (const auto& candidate : candidates) {
    for (const Source& source : GpuCandidate::of(*candidate).sources) sources.push_back(&source);
  }
  return sources;
}

class GpuAccelerator : public Accelerator {
 public:
  explicit GpuAccelerator(std::shared_ptr<Setting> setting)
      : setting_(std::move(setting)), options_(setting_->options) {
    if (options_.device) weights_.emplace(*options_.device);
  }

  std::string name() const override { return fmt::format("cuda:{}", options_.ordinal); }
  std::string obstacle() const override { return options_.obstacle; }

  std::unique_ptr<Queue> open() override {
    if (!options_.device || !weights_) fail(ErrorCode::kUnsupported, "{}", options_.obstacle);
    return make_queue(*options_.device, setting_->kernels, *weights_);
  }

  DeviceCandidates candidates(const Step& step, const Bindings& sizes) const override {
    DeviceCandidates found;
    if (options_.declines_all) return found;
    for (StepCandidate& candidate :
         step_candidates({step.definition, sizes, setting_->gpu, options_.tf32})) {
      found.push_back(std::make_shared<GpuCandidate>(std::move(candidate)));
    }
    return found;
  }

  const Plan& host_plan(const Step& step) override {
    const std::scoped_lock lock(mutex_);
    if (!host_plans_.contains(&step))
      host_plans_.emplace(&step, options_.lower_for_host(graph_of_step(step)));
    return host_plans_.at(&step);
  }

  uint64_t fingerprint(const DeviceCandidates& candidates) const override {
    std::string text;
    for (const auto& candidate : candidates) text += candidate->name + "\n";
    for (const Source* source : sources_of(candidates))
      text += fmt::format("{}\n", setting_->kernels.key(*source));
    return hash_text(text);
  }

  std::string compiler_obstacle() const override {
    // Looking for a library that is not there takes long.
    std::call_once(looked_for_compiler_, [&] {
      try {
        nvrtc_version();
      } catch (const Error& error) {
        compiler_obstacle_ = error.what();
      }
    });
    return compiler_obstacle_;
  }

  bool is_at_hand(const DeviceCandidate& candidate) const override {
    return std::ranges::all_of(GpuCandidate::of(candidate).sources,
                               [&](const Source& source) { return setting_->kernels.has(source); });
  }

  void compile(const DeviceCandidates& candidates, double seconds) override {
    setting_->kernels.compile(sources_of(candidates), seconds);
  }

  std::vector<KernelImage> images(const DeviceCandidates& candidates) override {
    return setting_->kernels.images(sources_of(candidates));
  }

 private:
  std::shared_ptr<Setting> setting_;
  const BackendOptions& options_;
  std::optional<Weights> weights_;
  std::mutex mutex_;
  std::map<const Step*, Plan> host_plans_;
  mutable std::once_flag looked_for_compiler_;
  mutable std::string compiler_obstacle_;
};

class GpuBackend : public Backend {
 public:
  explicit GpuBackend(const BackendOptions& options)
      : setting_(std::make_shared<Setting>(options)) {}

  std::string machine() const override {
    const std::optional<Device>& device = setting_->options.device;
    const int acting = setting_->gpu.architecture;
    return fmt::format("{}, sm_{}{}", device ? device->name() : "no GPU", setting_->architecture,
                       acting == setting_->architecture ? "" : fmt::format(" as sm_{}", acting));
  }

  void adapt(Pipeline& pipeline) const override {
    adapt_graph(pipeline, setting_->gpu, setting_->options.tf32);
  }

  // New sizes cost milliseconds of binding and recording, and products take tiles of this many
  // rows.
  int64_t token_multiple() const override { return 128; }

  FusionOptions fusion_options() const override { return {.attention_takes_epilogue = true}; }

  Layout weight_layout(DType dtype, const Extents& shape) const override {
    return cuda::weight_layout(dtype, shape);
  }

  std::vector<quench::Candidate> candidates(
      const std::shared_ptr<const StepDefinition>& /*step*/) const override {
    return {{"host", {}}};
  }

  std::shared_ptr<Accelerator> accelerator() const override {
    return std::make_shared<GpuAccelerator>(setting_);
  }

 private:
  std::shared_ptr<Setting> setting_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(const BackendOptions& options) {
  return std::make_unique<GpuBackend>(options);
}

}  // namespace quench::cuda
