// Which channels of a float graph can be rescaled without changing its outputs, and which of them
// must be rescaled together.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace quench {

// A class starts at a column of a layer's weights. It passes through views and through ops that
// commute with a positive factor, and ends at the rows of other layers' weights or at a product
// with a constant. Classes that are added up become one.
struct ChannelClasses {
  // What cannot be rescaled.
  static constexpr int64_t kFixed = 0;

  // For each value, the class of each element, as an i64 tensor that broadcasts to its shape. None
  // if all are fixed.
  std::vector<std::optional<Tensor>> of_value;
  // All classes are below this.
  int64_t count = 1;
};

ChannelClasses find_channel_classes(const Graph& graph);

// The weights of a MatMul or Conv, if they are a finite f32 matrix with some elements.
const Tensor* rescalable_weights(const Graph& graph, const Node& node);

// Whether `value` is a constant that a factor for each channel would leave small.
bool is_channel_constant(const Graph& graph, ValueId value);

}  // namespace quench
