// Questions about what a value is made of.
#pragma once

#include <optional>

#include "ir/builder.h"

namespace quench {

Value beneath_views(Value value);

// The operand of a Broadcast; any other value itself.
Value beneath_broadcast(Value value);

// The elements of a Const that is stored without a layout.
const Tensor* plain_constant(Value value);

// The number, if `value` is a constant, or a view of one, whose elements are all the same.
std::optional<double> uniform_value(Value value);

// The elements of a small integer or boolean tensor that is known from shapes and constants.
std::optional<std::vector<Dim>> dims_in(Value value);

// The elements along the last axis, if `value` is a constant that varies along no other.
std::optional<Tensor> constant_per_column(Value value);

// Whether two shapes are equal but for axes of size 1.
bool same_but_for_ones(const Shape& a, const Shape& b);

}  // namespace quench
