// Reading and checking an operator's arguments, which may be known only at run time.
#pragma once

#include "onnx/node.h"

namespace quench::onnx {

// A text attribute, which must be one of `choices`.
std::string_view choice(const OnnxNode& node, std::string_view attribute, std::string_view fallback,
                        std::initializer_list<std::string_view> choices);

// An input that has one element, at rank 0.
Value scalar_input(const OnnxNode& node, size_t index);

// Integers as i64.
Value as_indices(Value x);

// An input's integers as an i64 vector of fixed length.
Value list_input(const OnnxNode& node, size_t index);

// Whether the input is left out, empty, or integers that are known now.
bool is_constant(const OnnxNode& node, size_t index);

// `x`, whose shape must turn out to be `shape`.
Value shaped_as(Value x, const Shape& shape, std::string_view what_needs_it);

// The integers `x` as i64. The run fails unless all of them are from `low` to `high`.
Value within(Value x, const Dim& low, const Dim& high);

// first, first + 1, .., rank - 1
Extents axes_from(int64_t first, int64_t rank);

// The axes of Softmax and its kin. Before opset 13, those are the one named and all later ones.
Extents softmax_axes(const OnnxNode& node);

// Axes that an input names at run time. Rank stays static, so an operator works out a size for
// every axis, as i64 vectors, and reads those.
class RunTimeAxes {
 public:
  RunTimeAxes(Value axes, int64_t rank);

  int64_t count() const { return count_; }
  // A vector with an entry for each axis, reordered: first the named axes, then the others.
  Value in_order(Value per_axis) const;
  // The inverse, from the two parts, which may be scalars.
  Value merge(Value named, Value others) const;

 private:
  int64_t count_;
  int64_t rank_;
  // The named axes and then the others; after those, each axis's place in that list.
  Value order_;
};

}  // namespace quench::onnx
