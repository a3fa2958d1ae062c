#include "ir/layout.h"

#include <numeric>

#include "base/arrays.h"
#include "base/checked.h"

namespace quench {
namespace {

Extents padded_shape(const Layout& layout, size_t rank) {
  Extents shape(rank, 1);
  for (const LayoutEntry& entry : layout) {
    if (entry.axis < 0 || entry.axis >= static_cast<int64_t>(rank) || entry.size < 0) {
      fail(ErrorCode::kInvalidModel, "a layout has {} entries along axis {} of {} axes", entry.size,
           entry.axis, rank);
    }
    shape[entry.axis] = checked_multiply(shape[entry.axis], entry.size);
  }
  return shape;
}

}  // namespace

Extents stored_shape(const Layout& layout, const Extents& shape) {
  if (layout.empty()) return shape;
  const Extents padded = padded_shape(layout, shape.size());
  if (!std::equal(shape.begin(), shape.end(), padded.begin(), std::less_equal())) {
    fail(ErrorCode::kInvalidModel, "a layout covers {}, but its tensor is {}", to_string(padded),
         to_string(shape));
  }
  Extents stored;
  for (const LayoutEntry& entry : layout) stored.push_back(entry.size);
  return stored;
}

Tensor pack(const Tensor& plain, const Layout& layout) {
  if (layout.empty()) return plain;
  const Extents stored = stored_shape(layout, plain.shape());
  const Extents full = padded_shape(layout, plain.rank());
  Tensor padded = plain;
  for (int axis = 0; axis < plain.rank(); ++axis) {
    Extents missing = padded.shape();
    missing[axis] = full[axis] - missing[axis];
    if (missing[axis] > 0) padded = concatenate({{padded, Tensor(plain.dtype(), missing)}}, axis);
  }
  Extents next_stride = dense_strides(full);
  Extents strides(layout.size());
  for (size_t i = layout.size(); i-- > 0;) {
    strides[i] = next_stride[layout[i].axis];
    next_stride[layout[i].axis] *= layout[i].size;
  }
  return strided_copy(padded, stored, strides);
}

Tensor unpack(const Tensor& stored, const Layout& layout, const Extents& shape) {
  if (layout.empty()) return stored;
  Extents by_axis(layout.size());
  std::iota(by_axis.begin(), by_axis.end(), 0);
  std::stable_sort(by_axis.begin(), by_axis.end(),
                   [&](int64_t a, int64_t b) { return layout[a].axis < layout[b].axis; });
  const Tensor padded = transposed(stored, by_axis).reshaped(padded_shape(layout, shape.size()));
  return padded.shape() == shape ? padded
                                 : strided_copy(padded, shape, dense_strides(padded.shape()));
}

}  // namespace quench
