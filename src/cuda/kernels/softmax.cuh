// The online softmax of one warp's 16 queries, over scores as the tensor cores leave them.
#pragma once

#include "attention_mask.cuh"

namespace quench::cuda {

// The left operands of the products with the values, for each 32 bytes of depth. Any order of depth
// will do if both sides keep it: in f32, a lane's two keys are the neighbours that it has scored.
using Weights = u32[kKeys * sizeof(Element) / 32][4];

class OnlineSoftmax {
 public:
  // Turns a block of masked scores into weights, and rescales `sums` to match.
  template <int kSums>
  QUENCH_INLINE void weigh(float (&scores)[kKeys / 2], Weights& weights, float (&sums)[kSums]) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      // Two chains each, as one warp cannot otherwise keep its scheduler busy.
      float2 largest = make_float2(largest_[half], largest_[half]);
#pragma unroll
      for (int i = 2 * half; i < kKeys / 2; i += 4) {
        largest = make_float2(fmaxf(largest.x, scores[i]), fmaxf(largest.y, scores[i + 1]));
      }
      float top = fmaxf(largest.x, largest.y);
      top = fmaxf(top, __shfl_xor_sync(kAllLanes, top, 1));
      top = fmaxf(top, __shfl_xor_sync(kAllLanes, top, 2));
      const float base = top == -infinity() ? 0.0f : top;
      const float correction = fast_exp2((largest_[half] - base) * kToExponent);
      largest_[half] = top;

      float2 total = make_float2(Config::kOneBlock ? 0 : total_[half] * correction, 0);
#pragma unroll
      for (int i = 2 * half; i < kKeys / 2; i += 4) {
        const float2 pair = make_float2(weight(scores[i], base), weight(scores[i + 1], base));
        total = make_float2(total.x + pair.x, total.y + pair.y);
        if constexpr (kSame<Element, f32>) {
          weights[i / 4][half] = __float_as_uint(pair.x);
          weights[i / 4][half + 2] = __float_as_uint(pair.y);
        } else {
          weights[i / 8][i % 8 / 2] = narrow_pair<Element>(pair.x, pair.y);
        }
      }
      total_[half] = total.x + total.y;
#pragma unroll
      for (int i = 2 * half; !Config::kOneBlock && i < kSums; i += 4) {
        sums[i] *= correction;
        sums[i + 1] *= correction;
      }
    }
  }

  // Divides the sums by the total of their weights.
  template <int kSums>
  QUENCH_INLINE void normalize(float (&sums)[kSums]) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float total = total_[half] + __shfl_xor_sync(kAllLanes, total_[half], 1);
      total += __shfl_xor_sync(kAllLanes, total, 2);
      const bool drop = Config::kNanToZero && !(total > 0);
      const float factor = __fdividef(1.0f, total);
#pragma unroll
      for (int i = 2 * half; i < kSums; i += 4) {
        sums[i] = drop ? 0.0f : sums[i] * factor;
        sums[i + 1] = drop ? 0.0f : sums[i + 1] * factor;
      }
    }
  }

 private:
  static constexpr float kToExponent = 1.44269504f * (kScaledLate ? Config::kScale : 1.0f);

  static QUENCH_INLINE float weight(float score, float base) {
    return fast_exp2(kScaledLate ? fmaf(score, kToExponent, -base * kToExponent)
                                 : (score - base) * kToExponent);
  }

  float largest_[2] = {-infinity(), -infinity()};
  // Of this lane's weights only.
  float total_[2] = {};
};

}  // namespace quench::cuda
