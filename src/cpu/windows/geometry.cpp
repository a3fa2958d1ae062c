#include "cpu/windows/geometry.h"

#include <algorithm>

#include "base/checked.h"
#include "cpu/kernels.h"

namespace quench::cpu {

Geometry Geometry::of(const Anchor& anchor, const Sliding& sliding, const Bindings& bindings) {
  const Operand& x = anchor.operands[0];
  const BoundAccess access = bind(x.access, bindings, x.input_size.evaluate(bindings));
  const int64_t channels = access.shape.back();
  Geometry geometry = {
      {},      channels,     channels > 1 ? access.strides.back() : 1, access.offset,
      x.input, {x, bindings}};
  geometry.axes[0] = {
      .size = access.shape[0], .outputs = access.shape[0], .step = access.strides[0]};
  const size_t spatial = sliding.kernel.size();
  for (size_t i = 0; i < spatial; ++i) {
    geometry.axes[kAxes - spatial + i] = {access.shape[i + 1],
                                          sliding.kernel[i].evaluate(bindings),
                                          sliding.strides[i],
                                          sliding.dilations[i],
                                          sliding.pads[i].evaluate(bindings),
                                          anchor.result.shape[i + 1].evaluate(bindings),
                                          access.strides[i + 1]};
  }
  return geometry;
}

std::optional<Geometry> Geometry::of_rows(const Operand& rows, const Bindings& bindings) {
  const BoundAccess access = bind(rows.access, bindings, rows.input_size.evaluate(bindings));
  const int64_t channels = access.shape.back();
  Geometry geometry = {
      {},         channels,        channels > 1 ? access.strides.back() : 1, access.offset,
      rows.input, {rows, bindings}};
  int axis = kWidth;
  for (size_t i = access.shape.size() - 1; i-- > 0;) {
    if (access.shape[i] == 1) continue;
    const Axis& inner = geometry.axes[axis];
    if (inner.size != 1 && access.strides[i] != inner.step * inner.size && --axis < 0)
      return std::nullopt;
    Axis& joined = geometry.axes[axis];
    if (joined.size == 1) joined.step = access.strides[i];
    joined.outputs = joined.size *= access.shape[i];
  }
  return geometry;
}

int64_t Geometry::taps() const {
  int64_t taps = 1;
  for (const Axis& axis : axes) taps = checked_multiply(taps, axis.kernel);
  return taps;
}

int64_t Geometry::outputs() const {
  int64_t outputs = 1;
  for (const Axis& axis : axes) outputs = checked_multiply(outputs, axis.outputs);
  return outputs;
}

bool Geometry::is_padded() const { return std::ranges::any_of(axes, &Axis::is_padded); }

Boxes::Boxes(const Geometry& geometry, int64_t most_rows, int64_t multiple) {
  // An empty batch has no boxes, but the first still has a shape.
  for (int i = 0; i < kAxes; ++i) outputs_[i] = std::max<int64_t>(geometry.axes[i].outputs, 1);
  most_rows = std::max<int64_t>(std::min(most_rows, ceil_div(geometry.outputs(), multiple)), 1);
  while (axis_ > 0 && inner_ * outputs_[axis_] <= most_rows) inner_ *= outputs_[axis_--];
  for (int i = 0; i < axis_; ++i) outer_ *= outputs_[i];
  pieces_ = ceil_div(outputs_[axis_], most_rows / inner_);
  while (count() % multiple != 0 && count() < 8 * multiple && pieces_ < outputs_[axis_]) ++pieces_;
  if (geometry.outputs() == 0) outer_ = 0;
}

Box Boxes::operator[](int64_t index) const {
  Box box = {.count = outputs_};
  std::tie(box.first[axis_], box.count[axis_]) =
      even_part(outputs_[axis_], pieces_, index % pieces_);
  int64_t outer = index / pieces_;
  box.first_row = (outer * outputs_[axis_] + box.first[axis_]) * inner_;
  box.rows = box.count[axis_] * inner_;
  for (int i = axis_ - 1; i >= 0; --i) {
    box.first[i] = outer % outputs_[i];
    box.count[i] = 1;
    outer /= outputs_[i];
  }
  return box;
}

void add_axis(std::vector<int64_t>& offsets, int64_t count, int64_t step) {
  std::vector<int64_t> longer;
  longer.reserve(offsets.size() * count);
  for (const int64_t offset : offsets) {
    for (int64_t j = 0; j < count; ++j) longer.push_back(offset + j * step);
  }
  offsets = std::move(longer);
}

bool multiplies_bytes(const Anchor& anchor) {
  return anchor.operands[0].dtype == DType::kU8 && anchor.operands[1].dtype == DType::kI8;
}

bool multiplies_pairs(const Anchor& anchor) {
  return anchor.operands[0].dtype == DType::kBF16 && anchor.operands[1].dtype == DType::kBF16 &&
         anchor.result.dtype == DType::kF32;
}

int zero_point_of(const Anchor& anchor) {
  const auto* conv = std::get_if<Conv>(&anchor.op);
  return static_cast<int>(
      (conv != nullptr ? conv->summing : std::get<MatMul>(anchor.op).summing).zero_point);
}

int64_t groups_of(const Anchor& anchor) {
  return is_any<Conv>(anchor.op) ? std::get<Conv>(anchor.op).groups : 1;
}

int64_t useful_threads(double multiply_adds, int threads) {
  constexpr double kLeastPerThread = 1 << 16;
  return static_cast<int64_t>(std::clamp<double>(multiply_adds / kLeastPerThread, 1, threads));
}

}  // namespace quench::cpu
