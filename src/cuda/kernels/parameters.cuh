// What the host passes to each kernel. Both sides compile this file.
#pragma once

#include "geometry.cuh"

namespace quench::cuda {

// A place in device memory.
using Address = unsigned long long;

inline constexpr int kMaxOperands = 32;
inline constexpr int kMaxOutputs = 16;
inline constexpr int kMaxSizes = 24;

// In the order of the functor's lists.
struct FunctorArguments {
  Address operands[kMaxOperands];
  Address outputs[kMaxOutputs];
  // Whatever the functor needs of a run's symbolic sizes and strides.
  long long sizes[kMaxSizes];
  // Of a FaultRecord.
  Address fault;
};

// The order in which a kernel works through its rows; results do not depend on it. A kernel that
// goes the other way than the one before it starts with the rows that are still in the cache.
enum class Direction { kForwards, kBackwards };

// The copy engine's description of an array, which the driver writes.
struct alignas(64) TensorMap {
  unsigned long long opaque[16];
};

struct WgmmaProductParameters {
  TensorMap activations;
  TensorMap weights;
  FunctorArguments functor;
  int rows;
  Direction direction;
  // Only for patches.
  Geometry geometry;
};

struct MmaProductParameters {
  Address activations;
  Address weights;
  long long row_bytes;
  FunctorArguments functor;
  int rows;
  Direction direction;
  // Only for patches.
  Geometry geometry;
};

// Element [g, i, j, k] is at address + (g * group + i * batch + j * line + k * depth) elements.
struct StridedMatrices {
  Address address;
  long long batch;
  long long line;
  long long depth;
  long long group;
};

// c[batch * rows + i][j] = functor(sum over k of a[batch][i][k] * b[batch][j][k]).
struct PlainProductParameters {
  StridedMatrices a;
  StridedMatrices b;
  int batches;
  int rows;
  int columns;
  int depth;
  FunctorArguments functor;
  // The batches in one group.
  int group_size = 1 << 30;
};

// The right operand and these two are in the panels of ir/nibble_weights.h.
struct NibbleProductParameters {
  PlainProductParameters product;
  Address scales;
  Address zero_points;
};

// Element [b, h, t, i] is at address + (b * batch + h * head + t * token + i * element)
// elements. Only a mask's elements may lie apart.
struct StridedHeads {
  Address address;
  long long batch;
  long long head;
  long long token;
  long long element = 1;
};

// How the kernels read a mask. One row that all queries share is by far the cheapest.
enum class MaskKind { kNone, kOneRow, kPairsOfKeys, kSingleKeys };

struct AttentionParameters {
  StridedHeads q;
  StridedHeads k;
  StridedHeads v;
  // Their tokens are queries, and their last axis is keys.
  StridedHeads masks[2];
  int batches;
  int queries;
  int keys;
  // In causal attention, query i sees the keys up to i + causal_offset.
  int causal_offset;
  FunctorArguments functor;
  Direction direction;
  // In a ragged batch, `queries` and `keys` both count all tokens. These are i64 [batches + 1], and
  // with masks i64 [tokens], below the masks' side.
  Address offsets;
  Address positions;
  int positions_end;
};

struct SingleAttentionParameters {
  AttentionParameters common;
  // The keys that one block takes.
  int span;
  // Where a head has several blocks: 16 bytes for each result of each, and a zero for each group.
  Address partials;
  Address counters;
};

struct WgmmaAttentionParameters {
  TensorMap q;
  TensorMap k;
  TensorMap v;
  AttentionParameters common;
};

// For the elementwise kernel too.
struct RowsParameters {
  long long rows;
  long long columns;
  FunctorArguments functor;
  Direction direction;
};

}  // namespace quench::cuda
