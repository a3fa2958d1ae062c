// Attention, a key head at a time. A task packs its head's keys and values, then takes a few
// queries at a time through blocks of keys with an online softmax: scores never leave the cache.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "base/checked.h"
#include "cpu/attention_head.h"
#include "cpu/kernels.h"
#include "cpu/vector_ops.h"

namespace quench::cpu {
namespace {

// Not tuned, as it decides the order of the sums.
constexpr int64_t kKeysPerBlock = 512;
constexpr int64_t kFloatBytes = sizeof(float);

// Query heads that share a key head have consecutive rows, and are taken together.
int64_t queries_per_key_head(const Anchor& anchor, const Bindings& bindings) {
  const Shape& q = anchor.operands[0].access.shape;
  return (floor_div(q[1], anchor.operands[1].access.shape[1]) * q[2]).evaluate(bindings);
}

// One past the last element that is not `hidden` or lower.
int64_t end_of_visible(const float* mask, int64_t end, float hidden) {
  constexpr int64_t kAtOnce = 16;
  for (; end >= kAtOnce; end -= kAtOnce) {
    int visible = 0;
#pragma GCC unroll 1
    for (int64_t i = -kAtOnce; i < 0; ++i) visible |= static_cast<int>(!(mask[end + i] <= hidden));
    if (visible != 0) break;
  }
  while (end > 0 && mask[end - 1] <= hidden) --end;
  return end;
}

class AttentionKernel : public BoundKernel {
 public:
  AttentionKernel(const Anchor& anchor, const Microkernel& microkernel, int64_t queries_per_tile,
                  Isa isa, const Bindings& bindings, int threads)
      : op_(std::get<Attention>(anchor.op)),
        ops_(row_ops(isa)),
        add_(elementwise_ops(isa).map(ScalarOp::kAdd)),
        tanh_(elementwise_ops(isa).map(ScalarOp::kTanh)),
        q_(anchor.operands[0], bindings),
        rows_per_head_(queries_per_key_head(anchor, bindings)),
        products_(anchor, bindings, rows_per_head_, microkernel, isa),
        tile_(queries_per_tile),
        scratch_bytes_(products_.scratch_bytes()) {
    if (anchor.operands.size() > 3) mask_ = StridedRows(anchor.operands.back(), bindings);
    if (anchor.operands.size() > 4) bias_ = StridedRows(anchor.operands[3], bindings);
    const Extents result = evaluate(anchor.result.shape, bindings);
    queries_ = result[1];
    heads_ = result[2];
    width_ = result[3];
    key_heads_ = element_count(result) > 0 ? q_.rows() / rows_per_head_ : 0;
    // Every part of a head packs it again, so heads are split only to occupy all threads evenly.
    while (key_heads_ * parts_ % threads != 0 && key_heads_ * parts_ < 4 * threads &&
           rows_per_head_ >= (parts_ + 1) * tile_)
      ++parts_;

    const auto reserve = [this](int64_t floats) {
      return std::exchange(scratch_bytes_,
                           scratch_bytes_ + round_up(floats * kFloatBytes, kLineBytes));
    };
    // An odd number of lines, so that a tile's rows do not compete for the same sets of the cache.
    scores_stride_ =
        (ceil_div(std::min(products_.keys(), kKeysPerBlock), kPanelColumns) | 1) * kLineBytes;
    sums_stride_ = round_up(width_, kPanelColumns) * kFloatBytes;
    offsets_ = {.queries = reserve(tile_ * q_.columns()),
                .scores = reserve(tile_ * scores_stride_ / kFloatBytes),
                .mask = reserve(tile_ * scores_stride_ / kFloatBytes),
                .sums = reserve(tile_ * sums_stride_ / kFloatBytes),
                .statistics = reserve(3 * tile_)};
  }

  size_t scratch_bytes() const override { return scratch_bytes_; }

  void run(const Launch& launch) const override {
    launch.pool.parallel_for(key_heads_ * parts_, [&](int64_t task, int thread) {
      std::byte* scratch = launch.scratch[thread];
      const HeadProducts::Head head = products_.load(launch.inputs, task / parts_, scratch);
      const auto [first, count] = even_part(rows_per_head_, parts_, task % parts_);
      const int64_t tiles = ceil_div(count, tile_);
      // A NaN or an infinity must reach the result even from a hidden key.
      std::optional<bool> can_skip;
      for (int64_t tile = 0; tile < tiles; ++tile) {
        const auto [offset, rows] = even_part(count, tiles, tile);
        Block part = {task / parts_ * rows_per_head_ + first + offset, rows, 0, products_.keys()};
        const int64_t needed = keys_needed(launch, part);
        if (needed < part.columns && !can_skip) can_skip = products_.is_finite(head);
        if (can_skip == true) part.columns = needed;
        attend(launch, head, part, scratch);
      }
    });
  }

 private:
  // Without the keys at the end that get the weight 0 from all these queries, as under a causal or
  // a padding mask. A finite mask hides a key only beside another that it does not hide.
  int64_t keys_needed(const Launch& launch, const Block& part) const {
    if (!mask_ || mask_->column_stride() != kFloatBytes) return part.columns;
    const float hidden = bias_ ? -INFINITY : -1e30f;
    int64_t needed = 0;
    const std::byte* previous = nullptr;
    for (int64_t i = part.rows; i-- > 0 && needed < part.columns;) {
      const std::byte* row = mask_->address(launch.inputs, part.first_row + i, 0);
      if (std::exchange(previous, row) == row) continue;
      const int64_t end = end_of_visible(reinterpret_cast<const float*>(row), part.columns, hidden);
      needed = std::max(needed, end > 0 ? round_up(end, kPanelColumns) : part.columns);
    }
    return std::min(needed, part.columns);
  }

  // Scales the scores at once, for what must come between the scale and the last mask.
  void apply_scale(SoftmaxBlock& block) const {
    const Rows factor = {reinterpret_cast<std::byte*>(&block.scale), 0};
    if (block.scale != 1)
      ops_.scale_rows({block.scores, {block.scores, factor}, block.rows, block.columns});
    block.scale = 1;
  }

  // Does what the softmax cannot, and tells it the scale and the mask that remain.
  void prepare(SoftmaxBlock& block, const Launch& launch, const Block& part,
               std::byte* spare) const {
    block.scale = static_cast<float>(op_.softcap != 0 ? op_.scale / op_.softcap : op_.scale);
    if (op_.softcap != 0) {
      apply_scale(block);
      tanh_({block.scores, {block.scores}, part.rows, part.columns});
      block.scale = static_cast<float>(op_.softcap);
    }
    if (bias_) {
      apply_scale(block);
      const Rows bias = bias_->fetch(launch.inputs, part, spare);
      add_({block.scores, {block.scores, bias}, part.rows, part.columns});
    }
    if (mask_) block.mask = mask_->fetch(launch.inputs, part, spare);
  }

  void attend(const Launch& launch, const HeadProducts::Head& head, const Block& all,
              std::byte* scratch) const {
    const int64_t rows = all.rows;
    const Rows q =
        q_.fetch(launch.inputs, {all.first_row, rows, 0, q_.columns()}, scratch + offsets_.queries);
    const Rows sums = {scratch + offsets_.sums, sums_stride_};
    auto* statistics = reinterpret_cast<float*>(scratch + offsets_.statistics);
    SoftmaxBlock block = {.scores = {scratch + offsets_.scores, scores_stride_},
                          .rows = rows,
                          .mask_replaces = op_.mask_replaces,
                          .maxima = statistics,
                          .sums = statistics + tile_,
                          .rescale = statistics + 2 * tile_};
    const Rows factors = {reinterpret_cast<std::byte*>(block.rescale), kFloatBytes};
    std::fill_n(block.maxima, rows, -INFINITY);
    std::fill_n(block.sums, rows, 0.0f);

    for (int64_t first_key = 0; first_key < all.columns; first_key += kKeysPerBlock) {
      block.columns = std::min(kKeysPerBlock, all.columns - first_key);
      const Block part = {all.first_row, rows, first_key, block.columns};
      products_.score(head, q, part, block.scores);
      prepare(block, launch, part, scratch + offsets_.mask);
      ops_.softmax_block(block);
      if (first_key > 0) ops_.scale_rows({sums, {sums, factors}, rows, width_});
      products_.mix(head, block.scores, part, sums);
    }
    // A row that is masked throughout has the sum 0, and 0 times infinity makes it NaN.
    for (int64_t i = 0; i < rows; ++i) {
      const bool is_zero = (op_.nan_to_zero || all.columns == 0) && !(block.sums[i] > 0);
      block.rescale[i] = is_zero ? 0 : 1 / block.sums[i];
      if (is_zero) std::memset(sums.row(i), 0, sums.stride);
    }
    store(launch, all.first_row, rows, sums, factors);
  }

  // Writes sums times factors, a query head at a time.
  void store(const Launch& launch, int64_t row, int64_t rows, Rows sums, Rows factors) const {
    const int64_t row_bytes = width_ * kFloatBytes;
    for (int64_t done = 0, count = 0; done < rows; done += count) {
      const int64_t head = (row + done) / queries_;
      const int64_t query = (row + done) % queries_;
      const int64_t place = (head / heads_ * queries_ + query) * heads_ + head % heads_;
      count = std::min(rows - done, queries_ - query);
      ops_.scale_rows({{launch.outputs[0] + place * row_bytes, heads_ * row_bytes},
                       {Rows{sums.row(done), sums.stride}, Rows{factors.row(done), factors.stride}},
                       count,
                       width_});
    }
  }

  Attention op_;
  RowOps ops_;
  VectorFunction add_;
  VectorFunction tanh_;
  StridedRows q_;
  // The first of two masks, and the last.
  std::optional<StridedRows> bias_;
  std::optional<StridedRows> mask_;
  int64_t rows_per_head_;
  HeadProducts products_;
  int64_t tile_;
  // Of the result.
  int64_t queries_;
  int64_t heads_;
  int64_t width_;
  // In the whole batch.
  int64_t key_heads_;
  int64_t parts_ = 1;
  int64_t scores_stride_;
  int64_t sums_stride_;
  // What the products need comes first.
  struct {
    size_t queries, scores, mask, sums, statistics;
  } offsets_;
  size_t scratch_bytes_;
};

}  // namespace

std::vector<Candidate> attention_candidates(const SharedStep& step, Isa isa) {
  if (step->program.anchor->result.dtype != DType::kF32) return {};
  const Microkernel microkernel = microkernels(isa, Arithmetic::kFloat)[0];
  std::vector<Candidate> candidates;
  for (const int64_t queries : {24, 12, 72}) {
    candidates.push_back({fmt::format("attention_{} q{}", microkernel.name, queries),
                          [=](const Bindings& bindings, int threads) {
                            return std::make_unique<AttentionKernel>(*step->program.anchor,
                                                                     microkernel, queries, isa,
                                                                     bindings, threads);
                          }});
  }
  return candidates;
}

}  // namespace quench::cpu
