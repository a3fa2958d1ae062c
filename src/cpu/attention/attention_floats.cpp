#include <algorithm>
#include <cmath>

#include "base/checked.h"
#include "cpu/attention/attention_head.h"
#include "cpu/attention/vector_attention.h"
#include "cpu/products/panels.h"
#include "cpu/programs/vector_narrow.h"

namespace quench::cpu {
namespace {

constexpr int64_t kFloatBytes = sizeof(float);

Operand with_last_axes_swapped(Operand operand) {
  operand.access = operand.access.then(Transpose{{0, 1, 3, 2}}).value_or(Access());
  return operand;
}

// One dense head, as the only input.
Operand staged(int64_t keys, int64_t width) {
  return {0, DType::kF32, Access::dense({1, 1, keys, width}), keys * width};
}

class FloatProducts : public HeadProducts {
 public:
  FloatProducts(const Anchor& anchor, const Bindings& bindings, bool packs,
                const Microkernel& microkernel, Isa isa)
      : HeadProducts(anchor, bindings),
        packs_(packs),
        microkernel_(microkernel),
        few_(query_ops(isa)),
        widen_(narrow_float_cast(anchor.operands[1].dtype, DType::kF32, isa)),
        depth_(k_.columns()) {
    if (!packs_) return;
    keys_to_pack_ = {with_last_axes_swapped(widen_ ? staged(keys_, depth_) : anchor.operands[1]),
                     bindings};
    values_to_pack_ = widen_ ? StridedRows(staged(keys_, v_.columns()), {}) : v_;
  }

  bool packs() const override { return packs_; }
  int64_t scratch_bytes() const override {
    return key_bytes(keys_) + value_bytes(keys_) + 2 * staging_bytes();
  }
  int64_t query_bytes() const override { return depth_ * (kFloatBytes + q_.width()); }

  Head load(StridedRows::Inputs inputs, int64_t head, int64_t first, int64_t count,
            std::byte* scratch) const override {
    const Block keys = {head * keys_ + first, count, 0, depth_};
    const Block values = {keys.first_row, count, 0, v_.columns()};
    std::byte* after_keys = scratch + key_bytes(count);
    std::byte* staging = after_keys + value_bytes(count);
    std::byte* spare = staging + staging_bytes();
    if (!packs_) {
      return {as_floats(k_, inputs, keys, scratch, spare),
              as_floats(v_, inputs, values, after_keys, spare), count};
    }
    const Head panels = {{scratch, depth_ * kLineBytes}, {after_keys, count * kLineBytes}, count};
    if (!widen_) {
      pack_panels(keys_to_pack_, inputs, {head * depth_, depth_, first, count}, scratch,
                  panels.keys.stride);
      pack_panels(values_to_pack_, inputs, values, after_keys, panels.values.stride);
      return panels;
    }
    const std::byte* const floats[] = {staging};
    as_floats(k_, inputs, keys, staging, spare);
    pack_panels(keys_to_pack_, floats, {0, depth_, 0, count}, scratch, panels.keys.stride);
    as_floats(v_, inputs, values, staging, spare);
    pack_panels(values_to_pack_, floats, {0, count, 0, values.columns}, after_keys,
                panels.values.stride);
    return panels;
  }

  bool is_finite(const Head& head) const override {
    const int64_t bytes = key_bytes(head.count) + value_bytes(head.count);
    int others = 0;
    for (const float x : std::span(head.keys.row<float>(0), bytes / kFloatBytes))
      others |= static_cast<int>(!std::isfinite(x));
    return others == 0;
  }

  Rows queries(StridedRows::Inputs inputs, int64_t first, int64_t count,
               std::byte* spare) const override {
    return as_floats(q_, inputs, {first, count, 0, depth_}, spare,
                     spare + count * depth_ * kFloatBytes);
  }

  void score(const Head& head, Rows q, const Block& part, Rows scores) const override {
    if (packs_) {
      multiply_columns(microkernel_,
                       {q.data, q.stride, head.keys.row(part.first_column / kPanelColumns),
                        head.keys.stride, depth_, scores.data, scores.stride},
                       part.rows, part.columns);
      return;
    }
    const Rows keys = {head.keys.row(part.first_column), head.keys.stride};
    for (int64_t i = 0; i < part.rows; ++i)
      few_.score(q.row<float>(i), {keys, part.columns, depth_}, scores.row<float>(i));
  }

  void mix(const Head& head, Rows weights, const Block& part, Rows sums) const override {
    if (packs_) {
      multiply_columns(
          microkernel_,
          {weights.data, weights.stride, head.values.data + part.first_column * kLineBytes,
           head.values.stride, part.columns, sums.data, sums.stride, part.first_column > 0},
          part.rows, v_.columns());
      return;
    }
    const Rows values = {head.values.row(part.first_column), head.values.stride};
    for (int64_t i = 0; i < part.rows; ++i) {
      if (part.first_column == 0) std::fill_n(sums.row<float>(i), v_.columns(), 0.0f);
      few_.mix(weights.row<float>(i), {values, part.columns, v_.columns()}, sums.row<float>(i));
    }
  }

 private:
  int64_t key_bytes(int64_t count) const {
    return ceil_div(count, kPanelColumns) * depth_ * kLineBytes;
  }
  int64_t value_bytes(int64_t count) const {
    return ceil_div(v_.columns(), kPanelColumns) * count * kLineBytes;
  }
  // For a head's keys or values as floats.
  int64_t staging_bytes() const {
    return widen_ ? std::max(key_bytes(keys_), value_bytes(keys_)) : 0;
  }

  Rows as_floats(const StridedRows& source, StridedRows::Inputs inputs, const Block& block,
                 std::byte* floats, std::byte* spare) const {
    if (source.width() == kFloatBytes) return source.fetch(inputs, block, floats);
    const Rows wide = {floats, block.columns * kFloatBytes};
    widen_({wide, {source.fetch(inputs, block, spare)}, block.rows, block.columns});
    return wide;
  }

  bool packs_;
  Microkernel microkernel_;
  QueryOps few_;
  // Null unless keys and values are narrow floats. Queries are f32 or of their type.
  VectorFunction widen_;
  int64_t depth_;
  // What panels are made from: the operands, the keys as [.., D, N]; or else their staged floats.
  StridedRows keys_to_pack_;
  StridedRows values_to_pack_;
};

}  // namespace

std::unique_ptr<HeadProducts> float_products(const Anchor& anchor, const Bindings& bindings,
                                             bool packs, const Microkernel& microkernel, Isa isa) {
  return std::make_unique<FloatProducts>(anchor, bindings, packs, microkernel, isa);
}

}  // namespace quench::cpu
