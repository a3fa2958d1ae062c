// Which microkernels and block sizes compete for a product or a convolution of bytes or of bf16.
#include <fmt/core.h>

#include "cpu/kernels.h"
#include "cpu/products/amx_product.h"
#include "cpu/products/byte_weights.h"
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

template <class Kernel>
Candidate candidate_of(std::string name, const SharedStep& step, const ByteSetup& setup) {
  return {std::move(name), [step, setup](const Bindings& bindings, int threads) {
            const Program& program = step->program;
            return std::make_unique<Kernel>(program,
                                            ByteRows::geometry_of(*program.anchor, bindings), setup,
                                            bindings, threads);
          }};
}

std::vector<Candidate> amx_candidates(const SharedStep& step, const Const& weights,
                                      ByteSetup setup) {
  const Anchor& anchor = *step->program.anchor;
  const bool is_bytes = multiplies_bytes(anchor);
  setup.microkernel =
      microkernels(Isa::kAmx, is_bytes ? Arithmetic::kBytes : Arithmetic::kPairs).at(0);
  const Tensor none(DType::kI32, {0});
  const Tensor starts =
      is_bytes ? column_starts(weights.stored, setup.microkernel, zero_point_of(anchor)) : none;
  setup.derived = zero_point_of(anchor) != 0 ? starts : none;
  std::vector<Candidate> candidates;
  for (const int64_t columns : {128, 64, 256}) {
    setup.block_columns = columns;
    candidates.push_back(candidate_of<AmxProduct>(
        fmt::format("{} n{}", setup.microkernel.name, columns), step, setup));
  }
  if (!is_bytes) return candidates;
  // AMX pads K to whole spans, and the shortest sums do not repay loading its tiles.
  setup.microkernel = best_microkernels(Isa::kAvx512Vnni, Arithmetic::kBytes)[0];
  setup.block_columns = kBlockings[0].columns;
  setup.derived = starts;
  candidates.insert(weights.shape[0] < kChainSpan ? candidates.begin() : candidates.end(),
                    candidate_of<ByteProduct>(std::string(setup.microkernel.name), step, setup));
  return candidates;
}

}  // namespace

std::vector<Candidate> byte_candidates(const SharedStep& step, Isa isa) {
  const Anchor& anchor = *step->program.anchor;
  const std::optional<Const>& weights = step->constants[anchor.operands[1].input];
  std::optional<std::vector<Operation>> epilogue = select_operations(step->program, isa);
  if (!epilogue || !weights || weights->layout.empty()) return {};
  ByteSetup setup = {.epilogue =
                         std::make_shared<const std::vector<Operation>>(std::move(*epilogue))};
  if (isa == Isa::kAmx) return amx_candidates(step, *weights, setup);
  if (!multiplies_bytes(anchor)) return {};

  const bool has_chains = needs_chains(isa);
  const std::vector<Microkernel> kernels =
      best_microkernels(isa, has_chains ? Arithmetic::kMeasuredBytes : Arithmetic::kBytes);
  setup.derived = has_chains ? span_limits(weights->stored, zero_point_of(anchor))
                             : column_starts(weights->stored, kernels[0], zero_point_of(anchor));

  std::vector<Candidate> candidates;
  const auto offer = [&](const Microkernel& kernel, const Blocking& blocking) {
    setup.microkernel = kernel;
    setup.block_rows = blocking.rows;
    setup.block_columns = blocking.columns;
    const std::string rows = blocking.rows > 0 ? fmt::format(" m{}", blocking.rows) : "";
    candidates.push_back(candidate_of<ByteProduct>(
        fmt::format("{}{} n{}", setup.prefers_words ? "int8_words_avx2" : kernel.name, rows,
                    blocking.columns),
        step, setup));
  };
  // Measuring does not pay for less than a span.
  const bool is_thin = has_chains && weights->shape[0] < kChainSpan;
  setup.prefers_words = is_thin;
  for (const Blocking& blocking : kBlockings) offer(kernels[0], blocking);
  setup.prefers_words = has_chains && !is_thin;
  if (has_chains && weights->shape[0] <= kMostDepthForWords) offer(kernels[0], kBlockings[0]);
  setup.prefers_words = false;
  for (const Microkernel& kernel : std::span(kernels).subspan(1)) offer(kernel, kBlockings[0]);
  return candidates;
}

}  // namespace quench::cpu
