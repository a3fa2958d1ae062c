#include "cpu/attention/attention_tiles.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "base/checked.h"
#include "base/dtype.h"
#include "cpu/kernels.h"
#include "cpu/programs/vector_narrow.h"

namespace quench::cpu {
namespace {

// Not tuned, as it decides the order of the sums.
constexpr int64_t kKeysPerBlock = 512;
constexpr int64_t kFloatBytes = sizeof(float);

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

std::unique_ptr<HeadProducts> products_for(const Anchor& anchor, const AttentionSetup& setup,
                                           const Bindings& bindings, int64_t queries) {
  const bool packs = queries >= kLeastQueriesToPack;
  if (packs && setup.microkernel.arithmetic == Arithmetic::kPairs)
    return pair_products(anchor, bindings, setup.microkernel, setup.isa);
  return float_products(anchor, bindings, packs, setup.microkernel, setup.isa);
}

}  // namespace

// A finite mask hides a key only beside another that it does not hide.
int64_t visible_keys(const StridedRows& mask, StridedRows::Inputs inputs, const Block& part,
                     bool has_bias) {
  if (mask.column_stride() != kFloatBytes) return part.columns;
  const float hidden = has_bias ? -INFINITY : -1e30f;
  int64_t needed = 0;
  const std::byte* previous = nullptr;
  for (int64_t i = part.rows; i-- > 0 && needed < part.columns;) {
    const std::byte* row = mask.address(inputs, part.first_row + i, part.first_column);
    if (std::exchange(previous, row) == row) continue;
    const int64_t end = end_of_visible(reinterpret_cast<const float*>(row), part.columns, hidden);
    needed = std::max(needed, end > 0 ? round_up(end, kPanelColumns) : part.columns);
  }
  return std::min(needed, part.columns);
}

std::string AttentionSetup::name() const {
  return fmt::format("attention_{} q{}", microkernel.name, queries_per_tile);
}

std::vector<AttentionSetup> attention_setups(const Anchor& anchor, Isa isa) {
  const DType dtype = anchor.result.dtype;
  if (dtype != DType::kF32 && !is_half(dtype)) return {};
  if (dtype == DType::kBF16 && has_pairs(isa)) {
    const Microkernel pairs = microkernels(isa, Arithmetic::kPairs)[0];
    return {{pairs, 32, isa}, {pairs, 16, isa}, {pairs, 64, isa}};
  }
  const Microkernel microkernel = microkernels(isa, Arithmetic::kFloat)[0];
  return {{microkernel, 24, isa}, {microkernel, 12, isa}, {microkernel, 72, isa}};
}

AttentionTiles::AttentionTiles(const Attention& op, const Anchor& anchor,
                               const AttentionSetup& setup, const Bindings& bindings,
                               int64_t queries)
    : op_(op),
      ops_(row_ops(setup.isa)),
      add_(elementwise_ops(setup.isa).map(ScalarOp::kAdd)),
      tanh_(elementwise_ops(setup.isa).map(ScalarOp::kTanh)),
      narrow_(narrow_float_cast(DType::kF32, anchor.result.dtype, setup.isa)),
      products_(products_for(anchor, setup, bindings, queries)),
      tile_(setup.queries_per_tile),
      queries_(anchor.result.shape[1].evaluate(bindings)),
      heads_(anchor.result.shape[2].evaluate(bindings)),
      width_(anchor.result.shape[3].evaluate(bindings)),
      scratch_bytes_(products_->scratch_bytes()) {
  const auto reserve = [this](int64_t floats) {
    return std::exchange(scratch_bytes_,
                         scratch_bytes_ + round_up(floats * kFloatBytes, kLineBytes));
  };
  // An odd number of lines, so that a tile's rows do not compete for the same sets of the cache.
  scores_stride_ =
      (ceil_div(std::min(products_->keys(), kKeysPerBlock), kPanelColumns) | 1) * kLineBytes;
  sums_stride_ = round_up(width_, kPanelColumns) * kFloatBytes;
  offsets_ = {.queries = reserve(ceil_div(tile_ * products_->query_bytes(), kFloatBytes)),
              .scores = reserve(tile_ * scores_stride_ / kFloatBytes),
              .mask = reserve(tile_ * scores_stride_ / kFloatBytes),
              .sums = reserve(tile_ * sums_stride_ / kFloatBytes),
              .statistics = reserve(3 * tile_)};
}

void AttentionTiles::run(const Launch& launch, const HeadProducts::Head& head, int64_t first_row,
                         int64_t rows, const AttentionMasks& masks, std::byte* scratch) const {
  const int64_t tiles = ceil_div(rows, tile_);
  // A NaN or an infinity must reach the result even from a hidden key.
  std::optional<bool> can_skip;
  for (int64_t tile = 0; tile < tiles; ++tile) {
    const auto [offset, count] = even_part(rows, tiles, tile);
    Block part = {first_row + offset, count, 0, head.count};
    const int64_t needed =
        masks.count > 0 && products_->packs() ? masks.keys_needed(part) : part.columns;
    if (needed < part.columns && !can_skip) can_skip = products_->is_finite(head);
    if (can_skip == true) part.columns = needed;
    attend(launch, head, part, masks, scratch);
  }
}

// Scales the scores at once, for what must come between the scale and the last mask.
void AttentionTiles::apply_scale(SoftmaxBlock& block) const {
  const Rows factor = {reinterpret_cast<std::byte*>(&block.scale), 0};
  if (block.scale != 1)
    ops_.scale_rows({block.scores, {block.scores, factor}, block.rows, block.columns});
  block.scale = 1;
}

// Does what the softmax cannot, and tells it the scale and the mask that remain.
void AttentionTiles::prepare(SoftmaxBlock& block, const AttentionMasks& masks, const Block& part,
                             std::byte* spare) const {
  block.scale = static_cast<float>(op_.softcap != 0 ? op_.scale / op_.softcap : op_.scale);
  if (op_.softcap != 0) {
    apply_scale(block);
    tanh_({block.scores, {block.scores}, part.rows, part.columns});
    block.scale = static_cast<float>(op_.softcap);
  }
  if (masks.count > 1) {
    apply_scale(block);
    const Rows bias = masks.fetch(0, part, spare);
    add_({block.scores, {block.scores, bias}, part.rows, part.columns});
  }
  if (masks.count > 0) block.mask = masks.fetch(masks.count - 1, part, spare);
}

void AttentionTiles::attend(const Launch& launch, const HeadProducts::Head& head, const Block& all,
                            const AttentionMasks& masks, std::byte* scratch) const {
  const int64_t rows = all.rows;
  const Rows q = products_->queries(launch.inputs, all.first_row, rows, scratch + offsets_.queries);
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
    products_->score(head, q, part, block.scores);
    prepare(block, masks, part, scratch + offsets_.mask);
    ops_.softmax_block(block);
    if (first_key > 0) ops_.scale_rows({sums, {sums, factors}, rows, width_});
    products_->mix(head, block.scores, part, sums);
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
void AttentionTiles::store(const Launch& launch, int64_t row, int64_t rows, Rows sums,
                           Rows factors) const {
  const int64_t row_bytes = width_ * (narrow_ != nullptr ? kFloatBytes / 2 : kFloatBytes);
  for (int64_t done = 0, count = 0; done < rows; done += count) {
    const int64_t head = (row + done) / queries_;
    const int64_t query = (row + done) % queries_;
    const int64_t place = (head / heads_ * queries_ + query) * heads_ + head % heads_;
    count = std::min(rows - done, queries_ - query);
    const Rows out = {launch.outputs[0] + place * row_bytes, heads_ * row_bytes};
    const Rows some = {sums.row(done), sums.stride};
    ops_.scale_rows({narrow_ != nullptr ? some : out,
                     {some, Rows{factors.row(done), factors.stride}},
                     count,
                     width_});
    if (narrow_ != nullptr) narrow_({out, {some}, count, width_});
  }
}

}  // namespace quench::cpu
