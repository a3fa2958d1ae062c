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
    if (entry.is_nibbles && (&entry != &layout.back() || entry.size != 2))
      fail(ErrorCode::kInvalidModel, "only a layout's last entry can be a pair of nibbles");
    shape[entry.axis] = checked_multiply(shape[entry.axis], entry.size);
  }
  return shape;
}

Extents sizes_of(const Layout& layout) {
  Extents sizes;
  for (const LayoutEntry& entry : layout) sizes.push_back(entry.size);
  return sizes;
}

}  // namespace

Tensor to_nibbles(const Tensor& bytes) {
  Tensor nibbles(DType::kU8, {ceil_div(bytes.size(), 2)});
  const uint8_t* from = bytes.elements<uint8_t>().data();
  uint8_t* to = nibbles.mutable_elements<uint8_t>().data();
  for (int64_t i = 0, count = bytes.size(); i < count; ++i)
    to[i / 2] |= static_cast<uint8_t>((from[i] & 15) << (i % 2 * 4));
  return nibbles;
}

Tensor from_nibbles(const Tensor& nibbles, int64_t count) {
  Tensor bytes(DType::kU8, {count});
  const uint8_t* from = nibbles.elements<uint8_t>().data();
  uint8_t* to = bytes.mutable_elements<uint8_t>().data();
  for (int64_t i = 0; i < count; ++i) to[i] = from[i / 2] >> (i % 2 * 4) & 15;
  return bytes;
}

Extents offsets_along(const Layout& layout, int64_t axis, int64_t size) {
  const Extents strides = dense_strides(sizes_of(layout));
  Extents offsets(size);
  for (int64_t index = 0; index < size; ++index) {
    int64_t rest = index;
    for (size_t i = layout.size(); i-- > 0;) {
      if (layout[i].axis != axis) continue;
      offsets[index] += rest % layout[i].size * strides[i];
      rest /= layout[i].size;
    }
  }
  return offsets;
}

Extents stored_shape(const Layout& layout, const Extents& shape) {
  if (layout.empty()) return shape;
  const Extents padded = padded_shape(layout, shape.size());
  if (!std::equal(shape.begin(), shape.end(), padded.begin(), std::less_equal())) {
    fail(ErrorCode::kInvalidModel, "a layout covers {}, but its tensor is {}", to_string(padded),
         to_string(shape));
  }
  Extents stored = sizes_of(layout);
  if (has_nibbles(layout)) stored.pop_back();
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
  const Tensor packed = strided_copy(padded, sizes_of(layout), strides);
  return has_nibbles(layout) ? to_nibbles(packed).reshaped(stored) : packed;
}

Tensor unpack(const Tensor& stored, const Layout& layout, const Extents& shape) {
  if (layout.empty()) return stored;
  Extents by_axis(layout.size());
  std::iota(by_axis.begin(), by_axis.end(), 0);
  std::stable_sort(by_axis.begin(), by_axis.end(),
                   [&](int64_t a, int64_t b) { return layout[a].axis < layout[b].axis; });
  const Tensor packed = has_nibbles(layout)
                            ? from_nibbles(stored, 2 * stored.size()).reshaped(sizes_of(layout))
                            : stored;
  const Tensor padded = transposed(packed, by_axis).reshaped(padded_shape(layout, shape.size()));
  return padded.shape() == shape ? padded
                                 : strided_copy(padded, shape, dense_strides(padded.shape()));
}

}  // namespace quench
