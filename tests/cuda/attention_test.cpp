#include "cuda/attention/attention.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "cuda/functors.h"
#include "cuda/on_gpu.h"

namespace quench::cuda {
namespace {

using enum DType;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// q, k and v are [batch, token, head, size], and the mask is [batch, query or 1, key].
struct Inputs {
  AttentionSizes sizes;
  Values q, k, v, mask;
};

bool is_per_query(const Attention& attention) {
  return attention.masks.empty() || attention.masks[0].kind != MaskKind::kOneRow;
}

Values weights_of(const Attention& attention, const Inputs& in, int64_t batch, int64_t query,
                  int head) {
  const auto [batches, queries, keys] = in.sizes;
  const int key_head = head / (attention.heads / attention.key_heads);
  const int size = attention.key_size;
  Values scores(keys);
  for (int64_t key = 0; key < keys; ++key) {
    double& score = scores[key];
    for (int i = 0; i < size; ++i) {
      score += in.q[((batch * queries + query) * attention.heads + head) * size + i] *
               in.k[((batch * keys + key) * attention.key_heads + key_head) * size + i];
    }
    score *= attention.scale;
    if (!attention.masks.empty()) {
      const int64_t line = is_per_query(attention) ? batch * queries + query : batch;
      const double mask = in.mask[line * keys + key];
      score = attention.mask_replaces && mask != 0 ? mask : score + mask;
    }
    if (attention.causal && key > query + keys - queries) score = -kInfinity;
  }
  const double largest = std::ranges::max(scores);
  double total = 0;
  for (double& score : scores) total += score = std::exp(score - largest);
  for (double& score : scores)
    score = attention.nan_to_zero && std::isnan(total) ? 0 : score / total;
  return scores;
}

Values attend(const Attention& attention, const Inputs& in) {
  const auto [batches, queries, keys] = in.sizes;
  const int size = attention.value_size;
  Values result(batches * queries * attention.heads * size);
  for (int64_t row = 0; row < batches * queries; ++row) {
    for (int head = 0; head < attention.heads; ++head) {
      const int key_head = head / (attention.heads / attention.key_heads);
      const Values weights = weights_of(attention, in, row / queries, row % queries, head);
      for (int64_t key = 0; key < keys; ++key) {
        const int64_t line = (row / queries * keys + key) * attention.key_heads + key_head;
        for (int i = 0; i < size; ++i) {
          result[(row * attention.heads + head) * size + i] += weights[key] * in.v[line * size + i];
        }
      }
    }
  }
  return result;
}

class Attentions : public OnGpu {
 protected:
  // The mask hides about half of the keys with `hidden`, and all of them in its first line.
  void expect_right(Attention attention, const std::vector<AttentionSizes>& all_sizes,
                    size_t step = 3, double hidden = -kInfinity) {
    if (attention.epilogue.outputs.empty()) attention.epilogue = unchanged(attention.element);
    auto candidates =
        sample(attention_candidates(attention, small_gpu(), all_sizes[0]), step, ++samples_);
    candidates.push_back(attention_candidates(attention, oldest_gpu(), all_sizes[0]).at(0));
    const std::vector<Kernel> kernels = load(candidates);
    for (const AttentionSizes& sizes : all_sizes) {
      const Inputs in = make_inputs(attention, sizes, hidden);
      Values expected = attend(attention, in);
      const Output output = make_output(attention.epilogue.outputs[0].element, expected.size());
      AttentionParameters call = upload_inputs(attention, in);
      call.functor.outputs[0] = output.address;
      if (!attention.epilogue.operands.empty()) {
        const Values offsets = random_values(kF32, attention.heads * attention.value_size, 1, 5);
        call.functor.operands[0] = upload(kF32, offsets);
        for (size_t i = 0; i < expected.size(); ++i) expected[i] += offsets[i % offsets.size()];
      }
      for (size_t i = 0; i < kernels.size(); ++i) {
        kernels[i].launch(stream(), candidates[i].prepare(call));
        EXPECT_TRUE(agree(output.element, take(output), expected,
                          attention.element == kF16 ? 2e-3 : 1.5e-2))
            << candidates[i].name << ", " << sizes.queries << " by " << sizes.keys << " of "
            << attention.key_size;
      }
    }
  }

 private:
  static Inputs make_inputs(const Attention& attention, const AttentionSizes& sizes,
                            double hidden) {
    const auto [batches, queries, keys] = sizes;
    const DType element = attention.element;
    Inputs in = {
        sizes,
        random_values(element, batches * queries * attention.heads * attention.key_size, 2, 1),
        random_values(element, batches * keys * attention.key_heads * attention.key_size, 1, 2),
        random_values(element, batches * keys * attention.key_heads * attention.value_size, 1, 3)};
    if (attention.masks.empty()) return in;
    in.mask = random_values(attention.masks[0].element,
                            batches * (is_per_query(attention) ? queries : 1) * keys, 1, 4);
    for (int64_t i = 0; i < std::ssize(in.mask); ++i) {
      const double shown = attention.mask_replaces ? 0 : in.mask[i];
      in.mask[i] = i < keys || in.mask[i] < 0 ? hidden : shown;
    }
    return in;
  }

  AttentionParameters upload_inputs(const Attention& attention, const Inputs& in) {
    const auto [batches, queries, keys] = in.sizes;
    const auto heads_of = [&](const Values& values, int64_t tokens, int heads, int size) {
      return StridedHeads{upload(attention.element, values), tokens * heads * size, size,
                          heads * size};
    };
    const Mask mask = attention.masks.empty() ? Mask() : attention.masks[0];
    return {.q = heads_of(in.q, queries, attention.heads, attention.key_size),
            .k = heads_of(in.k, keys, attention.key_heads, attention.key_size),
            .v = heads_of(in.v, keys, attention.key_heads, attention.value_size),
            .masks = {{upload(mask.element, in.mask),
                       (is_per_query(attention) ? queries : 1) * keys, 0, keys}},
            .batches = static_cast<int>(batches),
            .queries = static_cast<int>(queries),
            .keys = static_cast<int>(keys),
            .causal_offset = static_cast<int>(keys - queries),
            .direction = batches % 2 == 1 ? Direction::kBackwards : Direction::kForwards};
  }

  size_t samples_ = 0;
};

TEST_F(Attentions, EveryCandidateIsRightAtAnyLength) {
  expect_right({.heads = 3, .key_heads = 3, .scale = 0.125f},
               {{3, 197, 197}, {1, 1, 1}, {2, 128, 128}, {1, 300, 700}}, 1);
}

TEST_F(Attentions, EveryCandidateIsRightWithAllKeysInOneBlock) {
  expect_right({.heads = 3, .key_heads = 3, .scale = 0.125f, .most_keys = 197},
               {{7, 197, 197}, {9, 1, 1}, {5, 300, 150}}, 1);
  expect_right({.heads = 4,
                .key_heads = 2,
                .key_size = 128,
                .value_size = 96,
                .scale = 0.1f,
                .most_keys = 77,
                .causal = true,
                .masks = {{.kind = MaskKind::kOneRow}}},
               {{9, 77, 77}}, 1);
}

TEST_F(Attentions, TakeHeadSizesFrom8To128) {
  for (const auto& [key_size, value_size] :
       {std::pair(8, 8), {16, 16}, {32, 64}, {72, 40}, {80, 80}, {128, 128}}) {
    expect_right({.element = kF16,
                  .heads = 2,
                  .key_heads = 2,
                  .key_size = key_size,
                  .value_size = value_size,
                  .scale = 1 / std::sqrt(static_cast<float>(key_size))},
                 {{2, 77, 150}}, 4);
  }
}

TEST_F(Attentions, CausalQueriesSeeOnlyEarlierKeysOfTheirGroup) {
  expect_right({.heads = 6, .key_heads = 2, .scale = 0.125f, .causal = true},
               {{2, 333, 333}, {2, 1, 130}, {1, 70, 200}, {1, 200, 70}}, 2);
}

TEST_F(Attentions, AQueryThatSeesNothingGivesNanOrZero) {
  for (const bool nan_to_zero : {false, true}) {
    expect_right({.heads = 2, .scale = 0.125f, .masks = {{kBF16}}, .nan_to_zero = nan_to_zero},
                 {{2, 99, 141}});
  }
}

TEST_F(Attentions, TheLowestFloatInAMaskStaysFinite) {
  expect_right({.heads = 2, .scale = 0.125f, .masks = {{.kind = MaskKind::kOneRow}}},
               {{3, 128, 128}, {3, 5, 301}}, 3, std::numeric_limits<float>::lowest());
}

TEST_F(Attentions, AMaskCanReplaceScores) {
  expect_right({.scale = -0.125f, .masks = {Mask()}, .mask_replaces = true}, {{2, 99, 141}}, 4, -2);
}

TEST_F(Attentions, AnEpilogueCanWriteFp8) {
  expect_right({.heads = 3,
                .scale = 0.125f,
                .epilogue = {{{kF32, Span::kPerColumn}}, {{kE4M3}}, "return sum + get<0>(x);"}},
               {{2, 197, 197}});
}

}  // namespace
}  // namespace quench::cuda
