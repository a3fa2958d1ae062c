// Attention over sequences that lie one after another. A task is one key head of one sequence.
#include <algorithm>
#include <cmath>

#include "base/checked.h"
#include "cpu/attention/attention_tiles.h"
#include "cpu/kernels.h"

namespace quench::cpu {
namespace {

// One query head of one sequence.
struct Place {
  // Among the rows of the queries, and of the masks.
  int64_t first_query = 0;
  int64_t first_mask_row = 0;
  std::span<const int64_t> positions;
};

class CausalMask : public AttentionMasks {
 public:
  CausalMask(bool is_causal, int64_t first_query)
      : AttentionMasks(is_causal ? 1 : 0), first_query_(first_query) {}

  Rows fetch(size_t /*mask*/, const Block& part, std::byte* spare) const override {
    const Rows mask = {spare, part.columns * static_cast<int64_t>(sizeof(float))};
    for (int64_t i = 0; i < part.rows; ++i) {
      const int64_t query = part.first_row + i - first_query_;
      for (int64_t j = 0; j < part.columns; ++j)
        mask.row<float>(i)[j] = part.first_column + j <= query ? 0 : -INFINITY;
    }
    return mask;
  }
  int64_t keys_needed(const Block& part) const override {
    return std::min(part.columns,
                    round_up(part.first_row + part.rows - first_query_, kPanelColumns));
  }

 private:
  int64_t first_query_;
};

// Masks of the padded batch. Where a sequence has no holes, they are read in place.
class PaddedMasks : public AttentionMasks {
 public:
  PaddedMasks(std::span<const StridedRows> masks, StridedRows::Inputs inputs, const Place& place)
      : AttentionMasks(masks.size()),
        masks_(masks),
        inputs_(inputs),
        place_(place),
        has_holes_(std::ranges::adjacent_find(place.positions, [](int64_t a, int64_t b) {
                     return b != a + 1;
                   }) != place.positions.end()) {}

  Rows fetch(size_t mask, const Block& part, std::byte* spare) const override {
    if (!has_holes_) return masks_[mask].fetch(inputs_, padded(part), spare);
    const Rows picked = {spare, part.columns * static_cast<int64_t>(sizeof(float))};
    for (int64_t i = 0; i < part.rows; ++i) {
      const std::byte* row = masks_[mask].address(inputs_, mask_row(part.first_row + i), 0);
      for (int64_t j = 0; j < part.columns; ++j) {
        picked.row<float>(i)[j] = *reinterpret_cast<const float*>(
            row + place_.positions[part.first_column + j] * masks_[mask].column_stride());
      }
    }
    return picked;
  }
  int64_t keys_needed(const Block& part) const override {
    return has_holes_ ? part.columns
                      : visible_keys(masks_.back(), inputs_, padded(part), count > 1);
  }

 private:
  int64_t mask_row(int64_t query) const {
    return place_.first_mask_row + place_.positions[query - place_.first_query];
  }
  Block padded(const Block& part) const {
    return {mask_row(part.first_row), part.rows, place_.positions[part.first_column], part.columns};
  }

  std::span<const StridedRows> masks_;
  StridedRows::Inputs inputs_;
  Place place_;
  bool has_holes_;
};

class RaggedKernel : public BoundKernel {
 public:
  RaggedKernel(const Anchor& anchor, const AttentionSetup& setup, const Bindings& bindings)
      : op_(std::get<RaggedAttention>(anchor.op)),
        tiles_(op_.attention, anchor, setup, bindings, INT64_MAX),
        offsets_(anchor.operands[3], bindings),
        heads_(anchor.result.shape[2].evaluate(bindings)),
        key_heads_(anchor.operands[1].access.shape[1].evaluate(bindings)) {
    for (size_t i = op_.kFirstMask; i < anchor.operands.size(); ++i)
      masks_.emplace_back(anchor.operands[i], bindings);
    if (!masks_.empty()) positions_ = StridedRows(anchor.operands[4], bindings);
  }

  size_t scratch_bytes() const override { return tiles_.scratch_bytes(); }

  void run(const Launch& launch) const override {
    const std::span<const int64_t> offsets = vector_in(offsets_, launch);
    const std::span<const int64_t> positions =
        masks_.empty() ? offsets.first(0) : vector_in(positions_, launch);
    if (!are_valid(offsets, positions, launch.fault)) return;
    const int64_t tokens = offsets.back();
    launch.pool.parallel_for((std::ssize(offsets) - 1) * key_heads_, [&](int64_t task, int thread) {
      const int64_t sequence = task / key_heads_;
      const int64_t first = offsets[sequence];
      const int64_t count = offsets[sequence + 1] - first;
      if (count == 0) return;
      std::byte* scratch = launch.scratch[thread];
      const HeadProducts::Head keys =
          tiles_.products().load(launch.inputs, task % key_heads_, first, count, scratch);
      const auto [first_head, heads] = even_part(heads_, key_heads_, task % key_heads_);
      for (int64_t head = first_head; head < first_head + heads; ++head) {
        const int64_t row = head * tokens + first;
        if (masks_.empty()) {
          tiles_.run(launch, keys, row, count, CausalMask(op_.causal, row), scratch);
          continue;
        }
        const Place place = {row, (sequence * heads_ + head) * masks_[0].columns(),
                             positions.subspan(first, count)};
        tiles_.run(launch, keys, row, count, PaddedMasks(masks_, launch.inputs, place), scratch);
      }
    });
    tiles_.products().finish();
  }

 private:
  static std::span<const int64_t> vector_in(const StridedRows& operand, const Launch& launch) {
    return {reinterpret_cast<const int64_t*>(operand.address(launch.inputs, 0, 0)),
            static_cast<size_t>(operand.columns())};
  }

  bool are_valid(std::span<const int64_t> offsets, std::span<const int64_t> positions,
                 Fault& fault) const {
    const int64_t tokens = tiles_.products().keys();
    if (offsets.empty() || offsets.front() != 0 || offsets.back() != tokens ||
        !std::ranges::is_sorted(offsets))
      fault.raise(Fault::kOffsets, tokens);
    for (const int64_t position : positions) {
      if (position < 0 || position >= masks_[0].columns())
        fault.raise(position, masks_[0].columns());
    }
    return !fault.raised;
  }

  RaggedAttention op_;
  AttentionTiles tiles_;
  StridedRows offsets_;
  StridedRows positions_;
  std::vector<StridedRows> masks_;
  int64_t heads_;
  int64_t key_heads_;
};

}  // namespace

std::vector<Candidate> ragged_attention_candidates(const SharedStep& step, Isa isa) {
  const Anchor& anchor = *step->program.anchor;
  const auto is_spread = [](const Operand& operand) {
    return operand.dtype == DType::kI64 && operand.access.strides[0] != 1 &&
           operand.access.shape[0] != 1;
  };
  if (std::ranges::any_of(anchor.operands, is_spread)) return {};
  std::vector<Candidate> candidates;
  for (const AttentionSetup& setup : attention_setups(anchor, isa)) {
    candidates.push_back({"ragged_" + setup.name(), [=](const Bindings& bindings, int /*threads*/) {
                            return std::make_unique<RaggedKernel>(*step->program.anchor, setup,
                                                                  bindings);
                          }});
  }
  return candidates;
}

}  // namespace quench::cpu
