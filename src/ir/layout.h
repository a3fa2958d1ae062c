// Blocked storage orders for weights, described by numbers alone.
#pragma once

#include <vector>

#include "quench/tensor.h"

namespace quench {

// The stored array has one dimension per entry, outermost first. An index along a logical axis is
// written in mixed radix over that axis's entries, most significant first, and what lies beyond
// the logical shape is zero. A [K, N] matrix in panels of 16 columns is {{1, N/16}, {0, K}, {1,
// 16}}. No entries means dense and row-major.
struct LayoutEntry {
  int64_t axis = 0;
  int64_t size = 0;
  // Only for the last entry, of size 2, over u8 below 16. It is no dimension: its two elements
  // share a byte, the first in the low half.
  bool is_nibbles = false;

  bool operator==(const LayoutEntry&) const = default;
};
using Layout = std::vector<LayoutEntry>;

// The shape of the stored array. Fails unless `layout` covers `shape`.
Extents stored_shape(const Layout& layout, const Extents& shape);

inline bool has_nibbles(const Layout& layout) {
  return !layout.empty() && layout.back().is_nibbles;
}

// Bytes below 16, two to a byte and flat; and the first `count` of them again.
Tensor to_nibbles(const Tensor& bytes);
Tensor from_nibbles(const Tensor& nibbles, int64_t count);

// For each index along `axis`, what it adds to an element's place in the stored array.
Extents offsets_along(const Layout& layout, int64_t axis, int64_t size);

Tensor pack(const Tensor& plain, const Layout& layout);
Tensor unpack(const Tensor& stored, const Layout& layout, const Extents& shape);

}  // namespace quench
