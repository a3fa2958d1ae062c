// What a chain of reshapes and transposes does to the order of a tensor's elements.
#pragma once

#include <optional>

#include "ir/builder.h"

namespace quench {

// A value as reshape(transpose(reshape(stored, factors), order), its shape).
struct Arrangement {
  // What the chain reads.
  Value stored;
  // The sizes of its axes, or parts of them; none is 1.
  Shape factors;
  Extents order;
  // For each axis of the value, the factors that it consists of.
  std::vector<Extents> groups;

  // None if a reshape cuts across the axes, as from [4, 6] to [6, 4].
  static std::optional<Arrangement> of(Value value);

  bool moves_elements() const;
  // The value's axes in the order that comes nearest to how it is stored.
  Extents stored_axes() const;

  // A tensor of the value's shape, in the order and shape of `stored`; and back.
  Value to_stored(Value x) const;
  Value from_stored(Value x, const Shape& shape) const;

  // The value's elements as a transpose of as few axes as can be.
  Value simplest_transpose() const;
};

// The same value by the shortest chain: just a reshape, if its transposes cancel.
Value shortened(Value value);

Extents inverse_of(const Extents& permutation);

}  // namespace quench
