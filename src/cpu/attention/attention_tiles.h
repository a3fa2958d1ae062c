// Takes a few queries at a time through blocks of a head's keys with an online softmax: scores
// never leave the cache.
#pragma once

#include "cpu/attention/attention_head.h"
#include "cpu/programs/vector_ops.h"
#include "plan/backend.h"

namespace quench::cpu {

// A block's rows are those of all queries, and its columns the keys of the head that is loaded.
class AttentionMasks {
 public:
  explicit AttentionMasks(size_t masks) : count(masks) {}
  virtual ~AttentionMasks() = default;

  virtual Rows fetch(size_t mask, const Block& part, std::byte* spare) const = 0;
  // Without the keys at the end that get the weight 0 from all these queries.
  virtual int64_t keys_needed(const Block& part) const = 0;

  const size_t count;
};

// AttentionMasks::keys_needed for a block of the last mask, as under a causal or a padding mask.
int64_t visible_keys(const StridedRows& mask, StridedRows::Inputs inputs, const Block& part,
                     bool has_bias);

struct AttentionSetup {
  Microkernel microkernel;
  int64_t queries_per_tile = 0;
  Isa isa = Isa::kScalar;

  std::string name() const;
};

// The default first. None unless the result is f32 or a half.
std::vector<AttentionSetup> attention_setups(const Anchor& anchor, Isa isa);

class AttentionTiles {
 public:
  // `queries` counts those that meet a loaded head.
  AttentionTiles(const Attention& op, const Anchor& anchor, const AttentionSetup& setup,
                 const Bindings& bindings, int64_t queries);

  const HeadProducts& products() const { return *products_; }
  size_t scratch_bytes() const { return scratch_bytes_; }

  // Computes and stores the results of that many rows of the queries.
  void run(const Launch& launch, const HeadProducts::Head& head, int64_t first_row, int64_t rows,
           const AttentionMasks& masks, std::byte* scratch) const;

 private:
  void apply_scale(SoftmaxBlock& block) const;
  void prepare(SoftmaxBlock& block, const AttentionMasks& masks, const Block& part,
               std::byte* spare) const;
  void attend(const Launch& launch, const HeadProducts::Head& head, const Block& all,
              const AttentionMasks& masks, std::byte* scratch) const;
  void store(const Launch& launch, int64_t row, int64_t rows, Rows sums, Rows factors) const;

  Attention op_;
  RowOps ops_;
  VectorFunction add_;
  VectorFunction tanh_;
  // Null if the result is f32.
  VectorFunction narrow_;
  std::unique_ptr<HeadProducts> products_;
  int64_t tile_;
  // Of the result.
  int64_t queries_;
  int64_t heads_;
  int64_t width_;
  int64_t scores_stride_;
  int64_t sums_stride_;
  // What the products need comes first.
  struct {
    size_t queries, scores, mask, sums, statistics;
  } offsets_;
  size_t scratch_bytes_;
};

}  // namespace quench::cpu
