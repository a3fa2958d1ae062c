// Which microkernels and block sizes compete for a product or a convolution of bytes.
#include <fmt/core.h>

#include "cpu/byte_product.h"
#include "cpu/byte_weights.h"
#include "cpu/kernels.h"
#include "ir/chain_bounds.h"

namespace quench::cpu {
namespace {

struct Blocking {
  int64_t rows;
  int64_t columns;
};

// The default first. 64 columns of bytes are a cache line.
constexpr Blocking kBlockings[] = {{0, 64}, {0, 128}, {36, 256}, {264, 128}};
constexpr int64_t kMostDepthForWords = 256;

}  // namespace

std::vector<Candidate> byte_candidates(const SharedStep& step, Isa isa) {
  const Anchor& anchor = *step->program.anchor;
  const std::optional<Const>& weights = step->constants[anchor.operands[1].input];
  std::optional<std::vector<Operation>> epilogue = select_operations(step->program, isa);
  if (!epilogue || !weights || weights->layout.empty()) return {};

  const bool has_chains = needs_chains(isa);
  const std::vector<Microkernel> kernels =
      best_microkernels(isa, has_chains ? Arithmetic::kMeasuredBytes : Arithmetic::kBytes);
  ByteSetup setup = {
      .derived = has_chains ? span_limits(weights->stored, zero_point_of(anchor))
                            : column_starts(weights->stored, kernels[0], zero_point_of(anchor)),
      .epilogue = std::make_shared<const std::vector<Operation>>(std::move(*epilogue))};

  std::vector<Candidate> candidates;
  const auto offer = [&](const Microkernel& kernel, const Blocking& blocking) {
    setup.microkernel = kernel;
    setup.block_rows = blocking.rows;
    setup.block_columns = blocking.columns;
    const std::string rows = blocking.rows > 0 ? fmt::format(" m{}", blocking.rows) : "";
    candidates.push_back(
        {fmt::format("{}{} n{}", setup.prefers_words ? "int8_words_avx2" : kernel.name, rows,
                     blocking.columns),
         [step, setup](const Bindings& bindings, int threads) {
           const Program& program = step->program;
           return std::make_unique<ByteProduct>(
               program, ByteRows::geometry_of(*program.anchor, bindings), setup, bindings, threads);
         }});
  };
  // Measuring does not pay for less than a span.
  const bool is_thin = has_chains && weights->shape[0] < kChainSpan;
  setup.prefers_words = is_thin;
  for (const Blocking& blocking : kBlockings) offer(kernels[0], blocking);
  setup.prefers_words = has_chains && !is_thin;
  if (has_chains && weights->shape[0] <= kMostDepthForWords) offer(kernels[0], kBlockings[0]);
  setup.prefers_words = false;
  for (const Microkernel& kernel : std::span(kernels).subspan(1)) offer(kernel, kBlockings[0]);
  if (isa != Isa::kAmx) return candidates;
  // AMX pads K to whole spans, and the shortest sums do not repay loading its tiles.
  offer(best_microkernels(Isa::kAvx512Vnni, Arithmetic::kBytes)[0], kBlockings[0]);
  if (weights->shape[0] < kChainSpan) std::swap(candidates.front(), candidates.back());
  return candidates;
}

}  // namespace quench::cpu
