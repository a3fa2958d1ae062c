// Which microkernels and block sizes compete for a product.
#include <algorithm>

#include "base/fail.h"
#include "cpu/byte_weights.h"
#include "cpu/kernels.h"
#include "cpu/product_kernel.h"

namespace quench::cpu {
namespace {

struct Blocking {
  int64_t columns;
  // In cache lines of one panel.
  int64_t lines;
};

// The default first: 256 lines are half of a 32 KB first-level cache.
constexpr Blocking kBlockings[] = {{128, 256}, {64, 256}, {256, 256}, {128, 128}, {128, 1024}};

// The microkernels of the best instruction set that has any.
std::vector<Microkernel> best_microkernels(Isa isa, Arithmetic arithmetic) {
  std::vector<Microkernel> kernels = microkernels(isa, arithmetic);
  const Isa best = kernels.empty() ? isa : kernels[0].isa;
  std::erase_if(kernels, [&](const Microkernel& kernel) { return kernel.isa != best; });
  return kernels;
}

// Sets setup.starts to what the kernels need.
std::vector<Microkernel> byte_microkernels(const MatMul& op, const Tensor& panels, Isa isa,
                                           ProductSetup& setup) {
  std::vector<Microkernel> chained = best_microkernels(isa, Arithmetic::kChainedBytes);
  if (op.chain_bounded && !has_dot_product(isa) && !chained.empty()) {
    if (std::optional<Tensor> starts = chain_starts(panels)) {
      setup.starts = std::move(*starts);
      return chained;
    }
  }
  std::vector<Microkernel> kernels = best_microkernels(isa, Arithmetic::kBytes);
  setup.starts = column_starts(panels, kernels[0]);
  return kernels;
}

}  // namespace

std::vector<Candidate> product_candidates(const SharedStep& step, Isa isa) {
  const Anchor& anchor = *step->program.anchor;
  const Operand& a = anchor.operands[0];
  const std::optional<Const>& weights = step->constants[anchor.operands[1].input];
  ProductSetup setup = {.is_packed = weights && !weights->layout.empty()};
  const bool is_bytes =
      a.dtype == DType::kU8 && anchor.operands[1].dtype == DType::kI8 && setup.is_packed;
  std::optional<std::vector<Operation>> epilogue = select_operations(step->program, isa);
  if (!epilogue || (a.dtype != DType::kF32 && !is_bytes)) return {};
  setup.epilogue = std::make_shared<const std::vector<Operation>>(std::move(*epilogue));
  const std::vector<Microkernel> kernels =
      is_bytes ? byte_microkernels(std::get<MatMul>(anchor.op), weights->stored, isa, setup)
               : best_microkernels(isa, Arithmetic::kFloat);

  std::vector<Candidate> candidates;
  const auto offer = [&](const Microkernel& kernel, const Blocking& blocking) {
    setup.microkernel = kernel;
    setup.block_columns = blocking.columns;
    setup.block_depth = blocking.lines * (is_bytes ? 4 : 1);
    // Blocks that are larger than the product are the same as one that just covers it.
    const auto cover = [](int64_t block, const Dim& size) {
      return size.is_constant() ? std::clamp<int64_t>(size.constant(), 1, block) : block;
    };
    std::string name = fmt::format("{} n{} k{}", kernel.name,
                                   cover(setup.block_columns, step->program.space.columns),
                                   cover(setup.block_depth, a.access.shape.back()));
    if (std::ranges::find(candidates, name, &Candidate::name) != candidates.end()) return;
    candidates.push_back({std::move(name), [step, setup](const Bindings& bindings, int threads) {
                            return std::make_unique<ProductKernel>(step->program, setup, bindings,
                                                                   threads);
                          }});
  };
  for (const Blocking& blocking : kBlockings) offer(kernels[0], blocking);
  for (const Microkernel& kernel : kernels) offer(kernel, kBlockings[0]);
  return candidates;
}

}  // namespace quench::cpu
