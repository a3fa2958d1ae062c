// Attention's two products, with the keys and values of one head.
#pragma once

#include "cpu/microkernel.h"
#include "cpu/vector_attention.h"
#include "cpu/vector_ops.h"

namespace quench::cpu {

class HeadProducts {
 public:
  // A head's keys and values, packed in panels or as rows.
  struct Head {
    Rows keys;
    Rows values;
    int64_t count = 0;
  };

  // `queries` counts those that share a head.
  HeadProducts(const Anchor& anchor, const Bindings& bindings, int64_t queries,
               const Microkernel& microkernel, Isa isa);

  int64_t keys() const { return keys_; }
  bool packs() const { return packs_; }
  int64_t scratch_bytes() const;

  // `count` of its keys, from `first` on.
  Head load(StridedRows::Inputs inputs, int64_t head, int64_t first, int64_t count,
            std::byte* scratch) const;
  // Whether a packed head has neither an infinity nor a NaN.
  bool is_finite(const Head& head) const;

  // scores = q k', for the keys in `part`'s columns. Rows of scores are padded to whole panels.
  void score(const Head& head, Rows q, const Block& part, Rows scores) const;
  // sums = weights v; after the first block of keys, sums += weights v. They are padded likewise.
  void mix(const Head& head, Rows weights, const Block& part, Rows sums) const;

 private:
  void multiply(TileArgs args, int64_t rows, int64_t columns) const;

  int64_t key_bytes(int64_t count) const;
  int64_t value_bytes(int64_t count) const;
  // For a head's keys or values as floats.
  int64_t staging_bytes() const;
  Rows as_floats(const StridedRows& source, StridedRows::Inputs inputs, const Block& block,
                 std::byte* floats, std::byte* spare) const;

  bool packs_;
  Microkernel microkernel_;
  QueryOps few_;
  // Null unless keys and values are narrow floats.
  VectorFunction widen_;
  StridedRows k_;
  StridedRows v_;
  int64_t keys_;
  int64_t depth_;
  // What panels are made from: the operands, the keys as [.., D, N]; or else their staged floats.
  StridedRows keys_to_pack_;
  StridedRows values_to_pack_;
};

}  // namespace quench::cpu
