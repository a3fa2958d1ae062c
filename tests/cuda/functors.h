// The functors of a transformer block, written by hand.
#pragma once

#include <string>

#include "cuda/functor.h"

namespace quench::cuda {

inline Functor unchanged(DType output) { return {{}, {{output}}, "return sum;"}; }

// Operands: a scale for each row, and a scale and a bias for each column; then the residual.
inline Functor scales_bias_gelu_residual(DType output) {
  return {{{DType::kF32, Span::kPerRow},
           {DType::kF32, Span::kPerColumn},
           {DType::kBF16, Span::kPerColumn},
           {DType::kBF16}},
          {{output}},
          "return fast_gelu(sum * get<0>(x) * get<1>(x) + get<2>(x)) + get<3>(x);"};
}

// Operands: the rows, a gain and a bias. With a `limit`, each row is also scaled to reach it, and
// the second output has the scales.
inline Functor layer_norm(DType input, DType output, int limit = 0) {
  Functor functor = {{{input}, {DType::kF32, Span::kPerColumn}, {DType::kF32, Span::kPerColumn}},
                     {{output}},
                     R"(
    const float share = 1.0f / row.columns;
    const float mean = row.sum([&](auto x) { return get<0>(x); }) * share;
    const auto centered = [&](auto x) { return get<0>(x) - mean; };
    const float squares = row.sum([&](auto x) { return centered(x) * centered(x); });
    const float factor = rsqrtf(squares * share + 1e-5f);
    const auto normed = [&](auto x) { return centered(x) * factor * get<1>(x) + get<2>(x); };)"};
  if (limit == 0) {
    functor.body += "store<0>(row, normed);";
    return functor;
  }
  functor.outputs.push_back({DType::kF32, Span::kPerRow});
  functor.body += "constexpr float kLimit = " + std::to_string(limit) + R"(;
    const float largest = row.largest([&](auto x) { return fabsf(normed(x)); });
    const float scale = map_max(largest * (1 / kLimit), 1e-36f);
    const float inverse = __frcp_rn(scale);
    store<0>(row, [&](auto x) { return normed(x) * inverse; });
    store<1>(row, scale);)";
  return functor;
}

}  // namespace quench::cuda
