// Integer tensors whose elements are evenly spaced along each axis. Indexing by one is a view.
#pragma once

#include <optional>

#include "ir/access.h"
#include "ir/builder.h"

namespace quench {

// An Access such that indices[i] = offset + sum over axes of i[axis] * strides[axis], if constants
// and shapes show that there is one. Axes of size 1 have the stride 0.
std::optional<Access> progression_of(Value indices);

// The same as gather(), where `indices` in flat order are one progression, or a progression of
// equal ones, as in windows and channel shuffles. Otherwise no value.
Value gather_as_view(Value table, Value indices, int64_t axis);

// The same as gather(), where `indices` count through the whole axis in order, but for axes along
// which they repeat. Otherwise no value. Hugging Face's models look up their masks like that.
Value gather_in_order(Value table, Value indices, int64_t axis);

}  // namespace quench
