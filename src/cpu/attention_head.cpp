#include "cpu/attention_head.h"

#include <algorithm>
#include <cmath>

#include "base/checked.h"
#include "cpu/panels.h"

namespace quench::cpu {
namespace {

constexpr int64_t kFloatBytes = sizeof(float);
constexpr int64_t kLeastQueriesToPack = 5;

Operand with_last_axes_swapped(Operand operand) {
  operand.access = operand.access.then(Transpose{{0, 1, 3, 2}}).value_or(Access());
  return operand;
}

}  // namespace

HeadProducts::HeadProducts(const Anchor& anchor, const Bindings& bindings, int64_t queries,
                           const Microkernel& microkernel, Isa isa)
    : packs_(queries >= kLeastQueriesToPack),
      microkernel_(microkernel),
      few_(query_ops(isa)),
      k_(packs_ ? with_last_axes_swapped(anchor.operands[1]) : anchor.operands[1], bindings),
      v_(anchor.operands[2], bindings),
      keys_(anchor.operands[1].access.shape[2].evaluate(bindings)),
      depth_(anchor.operands[1].access.shape[3].evaluate(bindings)),
      key_bytes_(ceil_div(keys_, kPanelColumns) * depth_ * kLineBytes),
      value_bytes_(ceil_div(v_.columns(), kPanelColumns) * keys_ * kLineBytes) {}

HeadProducts::Head HeadProducts::load(StridedRows::Inputs inputs, int64_t head,
                                      std::byte* scratch) const {
  const Block values = {head * keys_, keys_, 0, v_.columns()};
  if (!packs_) {
    return {k_.fetch(inputs, {head * keys_, keys_, 0, depth_}, scratch),
            v_.fetch(inputs, values, scratch + key_bytes_)};
  }
  const Head panels = {{scratch, depth_ * kLineBytes}, {scratch + key_bytes_, keys_ * kLineBytes}};
  pack_panels(k_, inputs, {head * depth_, depth_, 0, keys_}, panels.keys.data, panels.keys.stride);
  pack_panels(v_, inputs, values, panels.values.data, panels.values.stride);
  return panels;
}

bool HeadProducts::is_finite(const Head& head) const {
  if (!packs_) return false;
  int others = 0;
  for (const float x : std::span(head.keys.row<float>(0), scratch_bytes() / kFloatBytes)) {
    others |= static_cast<int>(!std::isfinite(x));
  }
  return others == 0;
}

void HeadProducts::score(const Head& head, Rows q, const Block& part, Rows scores) const {
  if (packs_) {
    multiply({q.data, q.stride, head.keys.row(part.first_column / kPanelColumns), head.keys.stride,
              depth_, scores.data, scores.stride},
             part.rows, part.columns);
    return;
  }
  const Rows keys = {head.keys.row(part.first_column), head.keys.stride};
  for (int64_t i = 0; i < part.rows; ++i) {
    few_.score(q.row<float>(i), {keys, part.columns, depth_}, scores.row<float>(i));
  }
}

void HeadProducts::mix(const Head& head, Rows weights, const Block& part, Rows sums) const {
  if (packs_) {
    multiply({weights.data, weights.stride, head.values.data + part.first_column * kLineBytes,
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

// c = a b, or c += a b, for all `columns` of the panels at args.b.
void HeadProducts::multiply(TileArgs args, int64_t rows, int64_t columns) const {
  for (int64_t left = ceil_div(columns, kPanelColumns); left > 0; left -= microkernel_.panels) {
    multiply_panels(microkernel_, args, rows,
                    static_cast<int>(std::min<int64_t>(left, microkernel_.panels)));
    args.b += microkernel_.panels * args.panel_stride;
    args.c += microkernel_.panels * kLineBytes;
  }
}

}  // namespace quench::cpu
