// Fused attention, and the candidates that compute it.
#pragma once

#include <optional>
#include <vector>

#include "cuda/functor.h"
#include "cuda/gpu.h"
#include "cuda/kernel.h"

namespace quench::cuda {

struct Mask {
  // A float type of at most 32 bits.
  DType element = DType::kF32;
  // Otherwise all queries share one row of it, which is much cheaper.
  bool per_query = true;
  // Where the mask is not zero, it takes the score's place rather than being added.
  bool replaces = false;
};

// epilogue(softmax(scale * q k' + mask) v). The epilogue's rows are [batch, query], and its columns
// [head, value_size]. Scores and sums are f32; weights are rounded to `element`.
struct Attention {
  // kBF16 or kF16.
  DType element = DType::kBF16;
  int heads = 1;
  // A divisor of `heads`. Neighbouring heads share keys and values.
  int key_heads = 1;
  // Multiples of 8, up to 128.
  int key_size = 64;
  int value_size = 64;
  float scale = 1;
  // If known, calls must not have more. Up to 256, there are faster kernels.
  std::optional<int64_t> most_keys = {};
  bool causal = false;
  std::optional<Mask> mask = {};
  // A query whose weights come out NaN, as when it sees no key, gives zeros.
  bool nan_to_zero = false;
  Functor epilogue;
};

// A call needs at least one key. The addresses and strides of q, k and v are multiples of 16 bytes,
// and no stride is negative.
using AttentionCandidate = Candidate<AttentionParameters>;

struct AttentionSizes {
  int64_t batches = 1;
  int64_t queries = 1;
  int64_t keys = 1;
};

// In order of their estimated time at the typical sizes; each takes any. Empty if the element type
// or a head size is not one of those above.
std::vector<AttentionCandidate> attention_candidates(const Attention& attention, const Gpu& gpu,
                                                     const AttentionSizes& typical);

}  // namespace quench::cuda
