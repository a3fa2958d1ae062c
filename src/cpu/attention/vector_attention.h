// Attention's two products for so few queries that packing the keys would cost more than they do.
#pragma once

#include "cpu/isa.h"
#include "cpu/programs/rows.h"

namespace quench::cpu {

// `count` keys or values, of `size` floats each.
struct VectorList {
  Rows vectors;
  int64_t count = 0;
  int64_t size = 0;
};

struct QueryOps {
  // scores[n] = query . keys[n]
  void (*score)(const float* query, const VectorList& keys, float* scores);
  // sums += sum over n of weights[n] * values[n]
  void (*mix)(const float* weights, const VectorList& values, float* sums);
};

QueryOps query_ops(Isa isa);

}  // namespace quench::cpu
