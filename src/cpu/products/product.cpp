// Which microkernels and block sizes compete for a product.
#include <algorithm>

#include "base/fail.h"
#include "cpu/kernels.h"
#include "cpu/products/byte_weights.h"
#include "cpu/products/product_kernel.h"
#include "cpu/windows/direct_convolution.h"

namespace quench::cpu {
namespace {

struct Blocking {
  int64_t columns;
  // In cache lines of one panel.
  int64_t lines;
};

// The default first: 256 lines are half of a 32 KB first-level cache.
constexpr Blocking kBlockings[] = {{128, 256}, {64, 256}, {256, 256}, {128, 128}, {128, 1024}};
constexpr int64_t kShortSum = 256;

// Sets setup.starts to what the kernels need. None where chains must be measured.
std::vector<Microkernel> byte_microkernels(const MatMul& op, const Tensor& panels, Isa isa,
                                           ProductSetup& setup) {
  if (!needs_chains(isa)) {
    std::vector<Microkernel> kernels = best_microkernels(isa, Arithmetic::kBytes);
    setup.starts = column_starts(panels, kernels[0], op.summing.zero_point);
    return kernels;
  }
  if (!op.chain_bounded || op.summing.zero_point != 128) return {};
  std::optional<Tensor> starts = chain_starts(panels);
  if (!starts) return {};
  setup.starts = std::move(*starts);
  return best_microkernels(isa, Arithmetic::kChainedBytes);
}

// The product as a convolution whose windows are its rows; `otherwise` takes those that are
// transposed, or more than `most_rows`.
Candidate direct_or(const Candidate& otherwise, std::string name, const SharedStep& step,
                    const DirectSetup& setup, int64_t most_rows) {
  return {std::move(name),
          [=](const Bindings& bindings, int threads) -> std::unique_ptr<BoundKernel> {
            const std::optional<Geometry> rows =
                Geometry::of_rows(step->program.anchor->operands[0], bindings);
            if (!rows || rows->is_planar() || rows->outputs() > most_rows)
              return otherwise.bind(bindings, threads);
            return std::make_unique<DirectConvolution>(*step, *rows, setup, bindings, threads);
          }};
}

// The convolutions' kernel is the default where sums are short, as it finishes them in registers,
// and for a row or two, for which it has wide tiles. Elsewhere it is a few percent slower.
void offer_direct(const SharedStep& step, const DirectSetup& setup, Isa isa,
                  std::vector<Candidate>& candidates) {
  constexpr int64_t kFewRows = 2;
  const Dim& rows = step->program.space.rows;
  const Dim& depth = step->program.anchor->operands[0].access.shape.back();
  const bool is_default =
      provably_at_most(depth, setup.block_depth) || provably_at_most(rows, kFewRows);
  const Candidate panels = candidates[0];
  candidates.insert(
      is_default ? candidates.begin() : candidates.end(),
      direct_or(panels, fmt::format("direct_{}", name_of(isa)), step, setup, INT64_MAX));
  if (is_default || rows.is_constant()) return;
  candidates[0] = direct_or(panels, panels.name + " or direct", step, setup, kFewRows);
}

}  // namespace

std::vector<Candidate> product_candidates(const SharedStep& step, Isa isa) {
  const Anchor& anchor = *step->program.anchor;
  const Operand& a = anchor.operands[0];
  const std::optional<Const>& weights = step->constants[anchor.operands[1].input];
  ProductSetup setup = {.is_packed = weights && !weights->layout.empty()};
  if (setup.is_packed &&
      (multiplies_pairs(anchor) || (multiplies_bytes(anchor) && isa == Isa::kAmx)))
    return byte_candidates(step, isa);
  if (setup.is_packed && a.dtype == DType::kF32 && anchor.operands[1].dtype != DType::kF32) {
    setup.is_packed = false;
    setup.widen = panel_widener(anchor.operands[1].dtype, isa);
  }
  const bool is_bytes =
      a.dtype == DType::kU8 && anchor.operands[1].dtype == DType::kI8 && setup.is_packed;
  if (a.dtype != DType::kF32 && !is_bytes) return plain_product_candidates(step, isa);
  std::optional<std::vector<Operation>> epilogue = select_operations(step->program, isa);
  if (!epilogue) return {};
  setup.epilogue = std::make_shared<const std::vector<Operation>>(std::move(*epilogue));
  const std::vector<Microkernel> kernels =
      is_bytes ? byte_microkernels(std::get<MatMul>(anchor.op), weights->stored, isa, setup)
               : best_microkernels(isa, Arithmetic::kFloat);
  if (kernels.empty()) return byte_candidates(step, isa);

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
  if (!is_bytes && setup.is_packed)
    offer_direct(step,
                 {.kernel = indexed_kernel(isa), .is_packed = true, .epilogue = setup.epilogue},
                 isa, candidates);
  if (is_bytes && !needs_chains(isa)) {
    // Those are the default for short sums, which they do not pad to whole spans.
    const std::vector<Candidate> more = byte_candidates(step, isa);
    const bool is_short = provably_at_most(a.access.shape.back(), kShortSum);
    candidates.insert(is_short ? candidates.begin() : candidates.end(), more.begin(), more.end());
  }
  return candidates;
}

}  // namespace quench::cpu
