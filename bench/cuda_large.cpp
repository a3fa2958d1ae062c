#include <fmt/core.h>

#include "cuda/attention.h"
#include "cuda/functors.h"
#include "cuda_block.h"

namespace quench::cuda {
namespace {

using enum Element;

constexpr int kSize = 4096;
constexpr int kLayers = 4;

template <class Call, class MakeCall>
Step variants_of(const std::vector<Candidate<Call>>& candidates, size_t count,
                 const MakeCall& call) {
  Step step;
  for (const auto& one : std::span(candidates).first(std::min(count, candidates.size()))) {
    step.push_back({one.name, one.source, [prepare = one.prepare, call](int layer, Direction) {
                      return prepare(call(layer));
                    }});
  }
  return step;
}

BlockStep square_product(Harness& harness, size_t candidates, std::string name, Product product) {
  const Element sums = product.element == kI8 ? kI32 : product.element == kF32 ? kF32 : kBF16;
  product.columns = product.depth = kSize;
  product.epilogue = unchanged(sums);
  const double range = product.element == kI8 ? 30 : 1;
  const Buffer output = harness.random(sums, kSize * kSize, 1);
  const auto call = [a = harness.random(product.element, kSize * kSize, range),
                     w = harness.random(product.element, kSize * kSize, range), output](int) {
    return ProductCall{kSize, a.address(), 0, w.address(), {.outputs = {output.address()}}};
  };
  return {std::move(name),
          variants_of(product_candidates(product, harness.device().gpu(), kSize), candidates, call),
          kLayers, int64_t{kSize} * kSize * kSize,
          BlockStep::Unfused{product, call, sums, output.address()}};
}

// Four sequences of 2048 tokens, with 16 heads.
BlockStep long_attention(Harness& harness, size_t candidates, int size, bool causal) {
  constexpr int kBatches = 4;
  constexpr int kTokens = 2048;
  constexpr int kHeads = 16;
  const int64_t count = int64_t{kBatches} * kTokens * kHeads * size;
  const Attention attention = {.heads = kHeads,
                               .key_heads = kHeads,
                               .key_size = size,
                               .value_size = size,
                               .scale = 0.1f,
                               .causal = causal,
                               .epilogue = unchanged(kBF16)};
  const auto call = [=, memory = harness.random(kBF16, 4 * count, 1)](int) {
    const auto part = [&](int index) {
      return StridedHeads{memory.address() + 2 * index * count, count / kBatches, size,
                          kHeads * size};
    };
    return AttentionParameters{.q = part(0),
                               .k = part(1),
                               .v = part(2),
                               .batches = kBatches,
                               .queries = kTokens,
                               .keys = kTokens,
                               .functor = {.outputs = {part(3).address}}};
  };
  return {fmt::format("{}-{}", causal ? "causal" : "attention", size),
          variants_of(
              attention_candidates(attention, harness.device().gpu(), {kBatches, kTokens, kTokens}),
              candidates, call),
          kLayers, count * kTokens * (causal ? 1 : 2)};
}

}  // namespace

std::vector<BlockStep> large_steps(Harness& harness, size_t candidates) {
  return {square_product(harness, candidates, "f32", {.element = kF32}),
          square_product(harness, candidates, "tf32", {.element = kF32, .tf32 = true}),
          square_product(harness, candidates, "bf16", {.element = kBF16}),
          square_product(harness, candidates, "e4m3", {.element = kE4M3, .fast_fp8_sums = true}),
          square_product(harness, candidates, "e4m3-precise", {.element = kE4M3}),
          square_product(harness, candidates, "i8", {.element = kI8}),
          long_attention(harness, candidates, 64, false),
          long_attention(harness, candidates, 128, false),
          long_attention(harness, candidates, 128, true)};
}

}  // namespace quench::cuda
