// Fused attention, and the candidates that compute it.
#pragma once

#include <optional>
#include <vector>

#include "cuda/functor.h"
#include "cuda/gpu.h"
#include "cuda/kernel.h"
#include "cuda/source.h"

namespace quench::cuda {

struct Mask {
  // A float type of at most 32 bits.
  DType element = DType::kF32;
  // Pairs need an even number of keys, and lines that are dense and start at even elements.
  MaskKind kind = MaskKind::kSingleKeys;
};

// epilogue(softmax(scale * q k' + masks) v). The epilogue's rows are [batch, query], and its
// columns [head, value_size]. Scores and sums are f32; weights are rounded to `element`.
struct Attention {
  // kBF16, kF16 or kF32.
  DType element = DType::kBF16;
  // Beside f32 queries, a narrower float that keys and values have.
  std::optional<DType> cached = {};
  // Sequences lie one after another, and masks are read at positions: see AttentionParameters.
  bool ragged = false;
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
  // At most two.
  std::vector<Mask> masks = {};
  // This and the next are as in ir/ops.h.
  bool mask_replaces = false;
  float softcap = 0;
  // Lets f32 operands be rounded to TF32.
  bool tf32 = false;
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

bool is_head_size(int64_t size);

// What all attention kernels are told, and what they all ask of a call.
Config config_of(const Attention& attention);
void check_call(const Attention& attention, const AttentionParameters& call);

// In order of their estimated time at the typical sizes; each takes any. Empty if the element type
// or a head size is not one of those above.
std::vector<AttentionCandidate> attention_candidates(const Attention& attention, const Gpu& gpu,
                                                     const AttentionSizes& typical);

}  // namespace quench::cuda
