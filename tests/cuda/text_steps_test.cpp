// Steps with 4-bit weights, narrow caches and ragged batches.
#include "base/arrays.h"
#include "cuda/step_cases.h"

namespace quench::cuda {
namespace {

using enum DType;

Dim m() { return Dim::symbol("m"); }
Dim n() { return Dim::symbol("n"); }

struct Nibbles {
  DType left = kBF16;
  int64_t depth = 0;
  int64_t columns = 0;
  int64_t group = 32;
  DType scale = kF16;
  bool has_zero_points = false;
  bool is_transposed = false;
};

StepCase nibble_product(const Nibbles& form) {
  const auto graph = [=](Builder& b) {
    const Extents groups = {(form.depth + form.group - 1) / form.group, form.columns};
    const Value weights =
        b.add(Dequantize{{form.group, 1}},
              {b.constant(random_tensor({form.depth, form.columns}, 1, kU8, 0, 15.9)),
               b.constant(cast(random_tensor(groups, 2, form.scale, -0.01, 0.01), kF32)),
               form.has_zero_points ? b.constant(random_tensor(groups, 3, kU8, 0, 15.9))
                                    : broadcast_to(b.scalar(kU8, 8), to_shape(groups))});
    const Value x = form.is_transposed ? swap_last_axes(input(b, {form.depth, m()}, form.left))
                                       : input(b, {m(), form.depth}, form.left);
    const Value sums = b.add(MatMul{.summing = {.in_f32 = form.left != kF32}}, {x, weights});
    return graph_of({sums + input(b, {m(), form.columns})});
  };
  // With many rows, the weights are rounded to the type of the activations.
  return {fmt::format("{}_{}x{}", name_of(form.left), form.depth, form.columns),
          graph,
          {{{"m", 1}}, {{"m", 19}}, {{"m", 131}}},
          form.left == kF32   ? 1e-5
          : form.left == kF16 ? 1e-3
                              : 5e-3};
}

Value by_head(Builder& b, const Shape& shape, DType dtype) {
  return transpose(input(b, shape, dtype), {0, 2, 1, 3});
}

// Keys and values lie token by token.
StepCase cached(DType dtype, DType cache, int64_t size, int64_t heads) {
  const auto graph = [=](Builder& b) {
    const auto past = [&] { return move_axis(input(b, {n(), 2, 2, size}, cache), 0, 2); };
    const Value mask = broadcast_to(input(b, {2, 1, 1, n()}) * 5, {2, heads, m(), n()});
    return graph_of({b.add(quench::Attention{0.4},
                           {by_head(b, {2, m(), heads, size}, dtype), past(), past(), mask})});
  };
  return {fmt::format("{}_reads_{}_{}x{}", name_of(dtype), name_of(cache), heads, size),
          graph,
          {{{"m", 1}, {"n", 1500}}, {{"m", 1}, {"n", 1}}, {{"m", 9}, {"n", 70}}},
          dtype == kF32 ? 1e-5 : 1e-2};
}

// Forty sequences of up to 70 tokens, some empty and some with holes.
StepCase ragged(std::string name, DType dtype, int masks, bool causal, int64_t size = 32) {
  const auto graph = [=](Builder& b) {
    constexpr int64_t kSequences = 40;
    constexpr int64_t kLongest = 70;
    Extents offsets = {0};
    Extents positions;
    for (int64_t sequence = 0; sequence < kSequences; ++sequence) {
      const int64_t start = sequence % 19 == 1 ? 0 : kLongest - sequence * 5 % 8;
      for (int64_t i = start; i < kLongest; i += 1 + sequence % 4 / 3) positions.push_back(i);
      offsets.push_back(std::ssize(positions));
    }
    const auto vector = [&](const Extents& values) {
      return b.constant(integer_tensor_of(kI64, {std::ssize(values)}, values));
    };
    const int64_t tokens = offsets.back();
    std::vector<Value> operands = {by_head(b, {1, tokens, 4, size}, dtype),
                                   by_head(b, {1, tokens, 2, size}, dtype),
                                   by_head(b, {1, tokens, 2, 20}, dtype), vector(offsets)};
    const Shape scores = {kSequences, 4, kLongest, kLongest};
    if (masks > 0) operands.push_back(vector(positions));
    if (masks > 1) operands.push_back(broadcast_to(input(b, {4, kLongest, kLongest}), scores));
    if (masks > 0) operands.push_back(broadcast_to(input(b, {kSequences, 1, 1, kLongest}), scores));
    return graph_of({b.add(RaggedAttention{{0.3}, causal}, operands)});
  };
  return {std::move(name), graph, {{}}, dtype == kF32 ? 1e-5 : 1e-2};
}

std::vector<StepCase> text_cases() {
  return {nibble_product({.depth = 4200, .columns = 40}),
          nibble_product({kF16, 512, 17, 128, kF32, true}),
          nibble_product({kF32, 1120, 32, 64, kF16, true}),
          nibble_product({.depth = 70, .columns = 3, .has_zero_points = true}),
          nibble_product({.left = kF32, .depth = 96, .columns = 16, .is_transposed = true}),
          cached(kBF16, kBF16, 64, 8),
          cached(kF32, kF16, 128, 6),
          cached(kF32, kE4M3, 48, 2),
          cached(kF32, kE4M3, 12, 4),
          ragged("ragged", kBF16, 0, false),
          ragged("ragged_causal", kF32, 0, true),
          ragged("ragged_with_a_mask", kF16, 1, false),
          ragged("ragged_with_two_masks", kF32, 2, false),
          ragged("ragged_large_heads", kF32, 1, false, 136)};
}

QUENCH_CHECK_STEPS(Text, text_cases());

}  // namespace
}  // namespace quench::cuda
