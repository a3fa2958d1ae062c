// Attention's two products, with the keys and values of one head.
#pragma once

#include "cpu/microkernel.h"
#include "cpu/vector_attention.h"

namespace quench::cpu {

class HeadProducts {
 public:
  // A head's keys and values, packed in panels or as rows.
  struct Head {
    Rows keys;
    Rows values;
  };

  // `queries` counts those that share a head.
  HeadProducts(const Anchor& anchor, const Bindings& bindings, int64_t queries,
               const Microkernel& microkernel, Isa isa);

  int64_t keys() const { return keys_; }
  int64_t scratch_bytes() const { return key_bytes_ + value_bytes_; }

  Head load(StridedRows::Inputs inputs, int64_t head, std::byte* scratch) const;
  // Whether the head is packed, and has neither an infinity nor a NaN.
  bool is_finite(const Head& head) const;

  // scores = q k', for the keys in `part`'s columns. Rows of scores are padded to whole panels.
  void score(const Head& head, Rows q, const Block& part, Rows scores) const;
  // sums = weights v; after the first block of keys, sums += weights v. They are padded likewise.
  void mix(const Head& head, Rows weights, const Block& part, Rows sums) const;

 private:
  void multiply(TileArgs args, int64_t rows, int64_t columns) const;

  bool packs_;
  Microkernel microkernel_;
  QueryOps few_;
  // [B, H, D, N] if it is to be packed.
  StridedRows k_;
  StridedRows v_;
  int64_t keys_;
  int64_t depth_;
  int64_t key_bytes_;
  int64_t value_bytes_;
};

}  // namespace quench::cpu
