// What attention's scores are made of, between the product of queries and keys and the softmax.
#pragma once

#include <optional>

#include "ir/builder.h"

namespace quench {

struct Scaled {
  Value value;
  double factor = 1;
};

// x and c, if `value` is x * c or x / (1 / c).
std::optional<Scaled> as_scaled(Value value);

// A Reshape that only regroups the axes ahead of the last two.
bool regroups_heads(Value value);

// The scores are scale * product, perhaps capped, plus the masks; or `replacement` where that is
// not 0. Each value has the axes that the scores had at its point.
struct Scores {
  Value product;
  double scale = 1;
  // A further scale for each query, with one column.
  Value row_scale = {};
  double softcap = 0;
  std::vector<Value> masks = {};
  Value replacement = {};
  // [B, H, M, N], if the scores have that form at some point.
  Shape by_head = {};
};

// From the softmax's operand back to the product.
std::optional<Scores> trace_scores(Value value);

}  // namespace quench
