// Attention, a head at a time. A task packs its head's keys and values, then takes a few queries
// at a time through blocks of keys with an online softmax: scores never leave the cache.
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
        q_(anchor.operands[0], bindings),
        k_(with_last_axes_swapped(anchor.operands[1]), bindings),
        v_(anchor.operands[2], bindings),
        tile_(queries_per_tile) {
    if (anchor.operands.size() == 4) mask_ = StridedRows(anchor.operands[3], bindings);
    const Extents result = evaluate(anchor.result.shape, bindings);
    queries_ = result[1];
    heads_ = result[2];
    all_heads_ = element_count(result) > 0 ? result[0] * heads_ : 0;
    // Every part of a head packs it again, so heads are split only to occupy all threads evenly.
    while (all_heads_ * parts_ % threads != 0 && all_heads_ * parts_ < 4 * threads &&
           queries_ >= (parts_ + 1) * tile_)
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
      const auto [first, count] = even_part(queries_, parts_, task % parts_);
      const int64_t tiles = ceil_div(count, tile_);
      for (int64_t tile = 0; tile < tiles; ++tile) {
        const auto [offset, rows] = even_part(count, tiles, tile);
        attend(launch, head, first + offset, rows, scratch);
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

  void attend(const Launch& launch, int64_t head, int64_t first_query, int64_t rows,
              std::byte* scratch) const {
    const int64_t first_row = head * queries_ + first_query;
    const int64_t depth = q_.columns();
    const int64_t keys = k_.columns();
    const Rows q = q_.fetch(launch.inputs, {first_row, rows, 0, depth}, scratch + offsets_.queries);
    const Rows sums = {scratch + offsets_.sums, sums_stride_};
    auto* statistics = reinterpret_cast<float*>(scratch + offsets_.statistics);
    SoftmaxBlock block = {.scores = {scratch + offsets_.scores, scores_stride_},
                          .rows = rows,
                          .scale = static_cast<float>(op_.scale),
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
      if (mask_)
        block.mask = mask_->fetch(launch.inputs, {first_row, rows, first_key, block.columns},
                                  scratch + offsets_.mask);
      ops_.softmax_block(block);
      if (first_key > 0) ops_.scale_rows({sums, {sums, factors}, rows, v_.columns()});
      multiply({block.scores.data, block.scores.stride,
                scratch + offsets_.values + first_key * kLineBytes, keys * kLineBytes,
                block.columns, sums.data, sums.stride, first_key > 0},
               rows, v_.columns());
    }

    const int64_t row_bytes = v_.columns() * kFloatBytes;
    const Rows out = {
        launch.outputs[0] +
            ((head / heads_ * queries_ + first_query) * heads_ + head % heads_) * row_bytes,
        heads_ * row_bytes};
    // A row that is masked throughout has the sum 0, and 0 times infinity makes it NaN.
    for (int64_t i = 0; i < rows; ++i) block.rescale[i] = 1 / block.sums[i];
    ops_.scale_rows({out, {sums, factors}, rows, v_.columns()});
    for (int64_t i = 0; i < rows; ++i) {
      if ((op_.nan_to_zero || keys == 0) && !(block.sums[i] > 0))
        std::memset(out.row(i), 0, row_bytes);
    }
  }

  Attention op_;
  Microkernel microkernel_;
  RowOps ops_;
  StridedRows q_;
  // [B, H, D, N]
  StridedRows k_;
  StridedRows v_;
  std::optional<StridedRows> mask_;
  int64_t tile_;
  int64_t queries_;
  int64_t heads_;
  int64_t all_heads_;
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
