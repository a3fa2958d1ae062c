// Attention, a key head at a time, with all the query heads that share it.
#include "base/checked.h"
#include "cpu/attention/attention_tiles.h"
#include "cpu/kernels.h"

namespace quench::cpu {
namespace {

// Query heads that share a key head have consecutive rows, and are taken together.
int64_t queries_per_key_head(const Anchor& anchor, const Bindings& bindings) {
  const Shape& q = anchor.operands[0].access.shape;
  return (floor_div(q[1], anchor.operands[1].access.shape[1]) * q[2]).evaluate(bindings);
}

class DenseMasks : public AttentionMasks {
 public:
  DenseMasks(std::span<const StridedRows> masks, StridedRows::Inputs inputs)
      : AttentionMasks(masks.size()), masks_(masks), inputs_(inputs) {}

  Rows fetch(size_t mask, const Block& part, std::byte* spare) const override {
    return masks_[mask].fetch(inputs_, part, spare);
  }
  int64_t keys_needed(const Block& part) const override {
    return visible_keys(masks_.back(), inputs_, part, count > 1);
  }

 private:
  std::span<const StridedRows> masks_;
  StridedRows::Inputs inputs_;
};

class AttentionKernel : public BoundKernel {
 public:
  AttentionKernel(const Anchor& anchor, const AttentionSetup& setup, const Bindings& bindings,
                  int threads)
      : rows_per_head_(queries_per_key_head(anchor, bindings)),
        tiles_(std::get<Attention>(anchor.op), anchor, setup, bindings, rows_per_head_) {
    for (const Operand& mask : std::span(anchor.operands).subspan(3))
      masks_.emplace_back(mask, bindings);
    const Shape& keys = anchor.operands[1].access.shape;
    if (element_count(evaluate(anchor.result.shape, bindings)) > 0)
      key_heads_ = keys[0].evaluate(bindings) * keys[1].evaluate(bindings);
    // Every part of a head packs it again, so heads are split only to occupy all threads evenly.
    while (key_heads_ * parts_ % threads != 0 && key_heads_ * parts_ < 4 * threads &&
           rows_per_head_ >= (parts_ + 1) * setup.queries_per_tile)
      ++parts_;
  }

  size_t scratch_bytes() const override { return tiles_.scratch_bytes(); }

  void run(const Launch& launch) const override {
    const DenseMasks masks(masks_, launch.inputs);
    const HeadProducts& products = tiles_.products();
    launch.pool.parallel_for(key_heads_ * parts_, [&](int64_t task, int thread) {
      std::byte* scratch = launch.scratch[thread];
      const auto [first, count] = even_part(rows_per_head_, parts_, task % parts_);
      tiles_.run(launch, products.load(launch.inputs, task / parts_, 0, products.keys(), scratch),
                 task / parts_ * rows_per_head_ + first, count, masks, scratch);
    });
    products.finish();
  }

 private:
  int64_t rows_per_head_;
  AttentionTiles tiles_;
  std::vector<StridedRows> masks_;
  // In the whole batch.
  int64_t key_heads_ = 0;
  int64_t parts_ = 1;
};

}  // namespace

std::vector<Candidate> attention_candidates(const SharedStep& step, Isa isa) {
  std::vector<Candidate> candidates;
  for (const AttentionSetup& setup : attention_setups(*step->program.anchor, isa)) {
    candidates.push_back({setup.name(), [=](const Bindings& bindings, int threads) {
                            return std::make_unique<AttentionKernel>(*step->program.anchor, setup,
                                                                     bindings, threads);
                          }});
  }
  return candidates;
}

}  // namespace quench::cpu
