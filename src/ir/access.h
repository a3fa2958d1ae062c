// Where a chain of views finds its elements.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace quench {

// view[i] = base.flat[offset + sum over axes of i[axis] * strides[axis]]
struct Access {
  Shape shape;
  std::vector<Dim> strides;
  Dim offset = 0;

  static Access dense(const Shape& shape);

  // The access after one more view. Only a Reshape can fail: it may join axes that lie apart.
  std::optional<Access> then(const Op& view) const;
};

// How `value` reads graph.beneath_views(value), if strides can express it.
std::optional<Access> access_of(const Graph& graph, ValueId value);

// An Access at known sizes.
struct BoundAccess {
  Extents shape;
  Extents strides;
  int64_t offset = 0;
};

// Fails unless every element lies among the base's `base_size`.
BoundAccess bind(const Access& access, const Bindings& bindings, int64_t base_size);

}  // namespace quench
