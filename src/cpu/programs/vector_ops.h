// The interpreter's instructions on floats, in Highway. An element's result never depends on where
// it lies in a block: tails go through the same vector code.
#pragma once

#include <array>

#include "cpu/isa.h"
#include "cpu/programs/rows.h"

namespace quench::cpu {

struct Call {
  static constexpr size_t kMostArguments = 9;

  Rows out;
  std::array<Rows, kMostArguments> in;
  int64_t rows = 0;
  int64_t columns = 0;
  // A norm's epsilon, or the limit of a RowScale.
  float attribute = 0;
};

using VectorFunction = void (*)(const Call& call);

// min(max(x * gain + addend + addend, low), high), each part optional. Arguments come in that
// order.
struct AffineForm {
  // x is float(sums) * scale: two arguments, i32 and one float per row.
  bool from_sums = false;
  // x is (float(sums) - excess * totals) * scale: two more, one float per row and a row of floats.
  bool has_excess = false;
  bool has_gain = false;
  int addends = 0;
  // None, `low`, or both. Each is one float for all elements.
  int bounds = 0;
  // The result is multiplied by x, as in hard swish. For floats, one addend and both bounds.
  bool gates = false;
};

struct ElementwiseOps {
  // Each gives null where there is no vector code. A map is for floats.
  VectorFunction (*map)(ScalarOp op);
  VectorFunction (*cast)(DType from, DType to);
  VectorFunction (*affine)(const AffineForm& form);
  VectorFunction gelu;
  VectorFunction gelu_tanh;
  // x * sigmoid(x)
  VectorFunction swish;
  // (x, scale per row, u8 zero point per row)
  VectorFunction quantize;
};

// One block of keys in an online softmax. Rows of scores are padded to whole panels.
struct SoftmaxBlock {
  // Become exp(scale * score + mask - maximum).
  Rows scores;
  // May be null.
  Rows mask;
  int64_t rows = 0;
  int64_t columns = 0;
  float scale = 1;
  bool mask_replaces = false;
  // For each row, over all blocks so far. They start at minus infinity and zero.
  float* maxima = nullptr;
  float* sums = nullptr;
  // Set to the factor that brings earlier blocks to the new maximum.
  float* rescale = nullptr;
};

struct RowOps {
  // Null where there is no vector code.
  VectorFunction (*reduce)(ScalarOp op);
  // (x, gain if any, bias if any)
  VectorFunction (*layer_norm)(bool has_gain, bool has_bias);
  VectorFunction softmax;
  VectorFunction row_scale;
  VectorFunction chain_bounded_row_scale;
  // The scale of max(x, floor) - low: (x, one floor, low per row).
  VectorFunction range_scale;
  // (x, factor per row)
  VectorFunction scale_rows;
  void (*softmax_block)(const SoftmaxBlock& block);
};

ElementwiseOps elementwise_ops(Isa isa);
RowOps row_ops(Isa isa);
// The rarer functions of floats, or null.
VectorFunction transcendental(ScalarOp op, Isa isa);

}  // namespace quench::cpu
