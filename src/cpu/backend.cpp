#include "cpu/backend.h"

#include <fmt/core.h>

#include "cpu/kernels.h"
#include "cpu/tiles/microkernel.h"
#include "cpu/widen_operands.h"
#include "cpu/windows/winograd.h"

namespace quench::cpu {
namespace {

class CpuBackend : public Backend {
 public:
  explicit CpuBackend(Isa isa) : isa_(isa) {}

  std::string machine() const override {
    return fmt::format("{}, {}", processor_name(), name_of(isa_));
  }

  void adapt(Pipeline& pipeline) const override {
    pipeline.run("widen_operands",
                 [&](const Graph& graph) { return widen_operands(graph, has_pairs(isa_)); });
  }

  bool multiplies_nibbles_in_bytes() const override { return true; }

  Layout weight_layout(DType dtype, const Extents& shape) const override {
    return panel_layout(dtype, shape);
  }

  std::vector<Candidate> candidates(const SharedStep& step) const override {
    std::vector<Candidate> found = kernels_for(step);
    if (found.empty()) found.push_back(reference_candidate(step));
    return found;
  }

 private:
  std::vector<Candidate> kernels_for(const SharedStep& step) const {
    const std::optional<Anchor>& anchor = step->program.anchor;
    if (!anchor) return pointwise_candidates(step, isa_);
    if (is_any<MatMul>(anchor->op)) return product_candidates(step, isa_);
    if (is_any<GroupedMatMul>(anchor->op)) return grouped_product_candidates(step, isa_);
    if (is_any<RaggedAttention>(anchor->op)) return ragged_attention_candidates(step, isa_);
    if (is_any<Conv>(anchor->op)) return convolution_candidates(step, isa_, winograd_weights_);
    if (is_any<Pool>(anchor->op)) return channelwise_candidates(step, isa_);
    if (is_any<Resample>(anchor->op)) return resample_candidates(step, isa_);
    return is_any<Attention>(anchor->op) ? attention_candidates(step, isa_) : host_candidates(step);
  }

  Isa isa_;
  std::shared_ptr<WinogradWeights> winograd_weights_ = std::make_shared<WinogradWeights>();
};

}  // namespace

std::unique_ptr<Backend> make_backend(Isa isa) { return std::make_unique<CpuBackend>(isa); }

}  // namespace quench::cpu
