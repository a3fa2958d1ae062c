// Attention's two products, with the keys and values of one head.
#pragma once

#include "cpu/programs/vector_ops.h"
#include "cpu/tiles/microkernel.h"

namespace quench::cpu {

// Fewer queries than this do not repay packing a head.
inline constexpr int64_t kLeastQueriesToPack = 5;

class HeadProducts {
 public:
  // A head's keys and values, packed in panels or as rows.
  struct Head {
    Rows keys;
    Rows values;
    int64_t count = 0;
  };

  HeadProducts(const Anchor& anchor, const Bindings& bindings)
      : q_(anchor.operands[0], bindings),
        k_(anchor.operands[1], bindings),
        v_(anchor.operands[2], bindings),
        keys_(anchor.operands[1].access.shape[2].evaluate(bindings)) {}
  virtual ~HeadProducts() = default;

  int64_t keys() const { return keys_; }
  virtual bool packs() const = 0;
  virtual int64_t scratch_bytes() const = 0;
  // What queries() needs for each row.
  virtual int64_t query_bytes() const = 0;

  // `count` of its keys, from `first` on.
  virtual Head load(StridedRows::Inputs inputs, int64_t head, int64_t first, int64_t count,
                    std::byte* scratch) const = 0;
  // Whether a packed head has neither an infinity nor a NaN.
  virtual bool is_finite(const Head& head) const = 0;
  // In the form that score() takes.
  virtual Rows queries(StridedRows::Inputs inputs, int64_t first, int64_t count,
                       std::byte* spare) const = 0;

  // scores = q k', for the keys in `part`'s columns. Rows of scores are padded to whole panels.
  virtual void score(const Head& head, Rows q, const Block& part, Rows scores) const = 0;
  // sums = weights v; after the first block of keys, sums += weights v. They are padded likewise.
  // The weights may be overwritten.
  virtual void mix(const Head& head, Rows weights, const Block& part, Rows sums) const = 0;
  // For the caller's thread, at the end of a step.
  virtual void finish() const {}

 protected:
  StridedRows q_;
  StridedRows k_;
  StridedRows v_;
  int64_t keys_;
};

// In f32, for operands of any float type. `microkernel` is only used if it `packs`.
std::unique_ptr<HeadProducts> float_products(const Anchor& anchor, const Bindings& bindings,
                                             bool packs, const Microkernel& microkernel, Isa isa);
// For bf16 operands and a kPairs microkernel. The weights are rounded to bf16.
std::unique_ptr<HeadProducts> pair_products(const Anchor& anchor, const Bindings& bindings,
                                            const Microkernel& microkernel, Isa isa);

}  // namespace quench::cpu
