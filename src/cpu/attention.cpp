// Attention, a key head at a time. A task packs its head's keys and values, then takes a few
// queries at a time through blocks of keys with an online softmax: scores never leave the cache.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "base/checked.h"
#include "cpu/kernels.h"
#include "cpu/panels.h"
#include "cpu/vector_ops.h"

namespace quench::cpu {
namespace {

// Not tuned, as it decides the order of the sums.
constexpr int64_t kKeysPerBlock = 512;
constexpr int64_t kFloatBytes = sizeof(float);

Operand with_last_axes_swapped(Operand operand) {
  operand.access = operand.access.then(Transpose{{0, 1, 3, 2}}).value_or(Access());
  return operand;
}

class AttentionKernel : public BoundKernel {
 public:
  AttentionKernel(const Anchor& anchor, const Microkernel& microkernel, int64_t queries_per_tile,
                  Isa isa, const Bindings& bindings, int threads)
      : op_(std::get<Attention>(anchor.op)),
        microkernel_(microkernel),
        ops_(row_ops(isa)),
        add_(elementwise_ops(isa).map(ScalarOp::kAdd)),
        tanh_(elementwise_ops(isa).map(ScalarOp::kTanh)),
        q_(anchor.operands[0], bindings),
        k_(with_last_axes_swapped(anchor.operands[1]), bindings),
        v_(anchor.operands[2], bindings),
        tile_(queries_per_tile) {
    if (anchor.operands.size() > 3) mask_ = StridedRows(anchor.operands.back(), bindings);
    if (anchor.operands.size() > 4) bias_ = StridedRows(anchor.operands[3], bindings);
    const Extents result = evaluate(anchor.result.shape, bindings);
    queries_ = result[1];
    heads_ = result[2];
    if (element_count(result) > 0) {
      all_heads_ = result[0] * anchor.operands[2].access.shape[1].evaluate(bindings);
      rows_per_head_ = q_.rows() / all_heads_;
    }
    // Every part of a head packs it again, so heads are split only to occupy all threads evenly.
    while (all_heads_ * parts_ % threads != 0 && all_heads_ * parts_ < 4 * threads &&
           rows_per_head_ >= (parts_ + 1) * tile_)
      ++parts_;

    const auto reserve = [this](int64_t floats) {
      return std::exchange(scratch_bytes_,
                           scratch_bytes_ + round_up(floats * kFloatBytes, kLineBytes));
    };
    scores_stride_ = round_up(std::min(k_.columns(), kKeysPerBlock), kPanelColumns) * kFloatBytes;
    sums_stride_ = round_up(v_.columns(), kPanelColumns) * kFloatBytes;
    offsets_ = {.keys = reserve(round_up(k_.columns(), kPanelColumns) * q_.columns()),
                .values = reserve(round_up(v_.columns(), kPanelColumns) * k_.columns()),
                .queries = reserve(tile_ * q_.columns()),
                .scores = reserve(tile_ * scores_stride_ / kFloatBytes),
                .mask = reserve(tile_ * scores_stride_ / kFloatBytes),
                .sums = reserve(tile_ * sums_stride_ / kFloatBytes),
                .statistics = reserve(3 * tile_)};
  }

  size_t scratch_bytes() const override { return scratch_bytes_; }

  void run(const Launch& launch) const override {
    launch.pool.parallel_for(all_heads_ * parts_, [&](int64_t task, int thread) {
      const int64_t head = task / parts_;
      const int64_t keys = k_.columns();
      const int64_t depth = q_.columns();
      std::byte* scratch = launch.scratch[thread];
      pack_panels(k_, launch.inputs, {head * depth, depth, 0, keys}, scratch + offsets_.keys,
                  depth * kLineBytes);
      pack_panels(v_, launch.inputs, {head * keys, keys, 0, v_.columns()},
                  scratch + offsets_.values, keys * kLineBytes);
      const auto [first, count] = even_part(rows_per_head_, parts_, task % parts_);
      const int64_t tiles = ceil_div(count, tile_);
      for (int64_t tile = 0; tile < tiles; ++tile) {
        const auto [offset, rows] = even_part(count, tiles, tile);
        attend(launch, head * rows_per_head_ + first + offset, rows, scratch);
      }
    });
  }

 private:
  // c = a b, or c += a b, for all `columns` of the panels at args.b.
  void multiply(TileArgs args, int64_t rows, int64_t columns) const {
    for (int64_t left = ceil_div(columns, kPanelColumns); left > 0; left -= microkernel_.panels) {
      multiply_panels(microkernel_, args, rows,
                      static_cast<int>(std::min<int64_t>(left, microkernel_.panels)));
      args.b += microkernel_.panels * args.panel_stride;
      args.c += microkernel_.panels * kLineBytes;
    }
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
    block.scale = static_cast<float>(op_.scale);
    if (bias_) {
      apply_scale(block);
      const Rows bias = bias_->fetch(launch.inputs, part, spare);
      add_({block.scores, {block.scores, bias}, part.rows, part.columns});
    }
    if (mask_) block.mask = mask_->fetch(launch.inputs, part, spare);
  }

  void attend(const Launch& launch, int64_t first_row, int64_t rows, std::byte* scratch) const {
    const int64_t depth = q_.columns();
    const int64_t keys = k_.columns();
    const Rows q = q_.fetch(launch.inputs, {first_row, rows, 0, depth}, scratch + offsets_.queries);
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

    for (int64_t first_key = 0; first_key < keys; first_key += kKeysPerBlock) {
      block.columns = std::min(kKeysPerBlock, keys - first_key);
      multiply({q.data, q.stride, scratch + offsets_.keys + first_key * depth * kFloatBytes,
                depth * kLineBytes, depth, block.scores.data, block.scores.stride},
               rows, block.columns);
      prepare(block, launch, {first_row, rows, first_key, block.columns}, scratch + offsets_.mask);
      ops_.softmax_block(block);
      if (first_key > 0) ops_.scale_rows({sums, {sums, factors}, rows, v_.columns()});
      multiply({block.scores.data, block.scores.stride,
                scratch + offsets_.values + first_key * kLineBytes, keys * kLineBytes,
                block.columns, sums.data, sums.stride, first_key > 0},
               rows, v_.columns());
    }
    // A row that is masked throughout has the sum 0, and 0 times infinity makes it NaN.
    for (int64_t i = 0; i < rows; ++i) {
      const bool is_zero = (op_.nan_to_zero || keys == 0) && !(block.sums[i] > 0);
      block.rescale[i] = is_zero ? 0 : 1 / block.sums[i];
      if (is_zero) std::memset(sums.row(i), 0, sums.stride);
    }
    store(launch, first_row, rows, sums, factors);
  }

  // Writes sums times factors, a query head at a time.
  void store(const Launch& launch, int64_t row, int64_t rows, Rows sums, Rows factors) const {
    const int64_t row_bytes = v_.columns() * kFloatBytes;
    for (int64_t done = 0, count = 0; done < rows; done += count) {
      const int64_t head = (row + done) / queries_;
      const int64_t query = (row + done) % queries_;
      const int64_t place = (head / heads_ * queries_ + query) * heads_ + head % heads_;
      count = std::min(rows - done, queries_ - query);
      ops_.scale_rows({{launch.outputs[0] + place * row_bytes, heads_ * row_bytes},
                       {Rows{sums.row(done), sums.stride}, Rows{factors.row(done), factors.stride}},
                       count,
                       v_.columns()});
    }
  }

  Attention op_;
  Microkernel microkernel_;
  RowOps ops_;
  VectorFunction add_;
  VectorFunction tanh_;
  StridedRows q_;
  // [B, H, D, N]
  StridedRows k_;
  StridedRows v_;
  // The first of two masks, and the last.
  std::optional<StridedRows> bias_;
  std::optional<StridedRows> mask_;
  int64_t tile_;
  int64_t queries_;
  int64_t heads_;
  // Of keys. The query heads that share one have consecutive rows.
  int64_t all_heads_ = 0;
  int64_t rows_per_head_ = 0;
  int64_t parts_ = 1;
  int64_t scores_stride_;
  int64_t sums_stride_;
  struct {
    size_t keys, values, queries, scores, mask, sums, statistics;
  } offsets_;
  size_t scratch_bytes_ = 0;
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
