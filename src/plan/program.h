// A Fused node's body in the form that back ends work from: views have become strides, and what
// remains is a straight-line program over rows by columns.
#pragma once

#include <optional>
#include <variant>

#include "ir/access.h"
#include "passes/fusion/fusion_groups.h"

namespace quench {

// A strided view of one of the step's inputs.
struct Operand {
  int input = 0;
  DType dtype = DType::kF32;
  Access access;
  // The input's number of elements.
  Dim input_size;
};

// A Gather: each element lies `stride` times its index beyond where the operand's strides put it.
struct Indirection {
  Operand indices;
  Dim stride;
  // The number of valid indices.
  Dim size;
};

struct Load {
  Operand operand;
  std::optional<Indirection> indirection = {};
};

// The anchor's result.
struct Accumulator {};

// One value per row, repeated along the columns.
struct Repeat {};

struct Instruction {
  // An Op is elementwise, a row op, or Quantize by rows.
  std::variant<Load, Accumulator, Repeat, Op> action;
  // Earlier instructions.
  std::vector<int> arguments;
  DType dtype = DType::kF32;
  // One column rather than all.
  bool per_row = false;

  template <class Kind>
  const Kind* as() const {
    const Op* op = std::get_if<Op>(&action);
    return op != nullptr ? std::get_if<Kind>(op) : nullptr;
  }
  bool is(ScalarOp op) const { return as<Map>() != nullptr && as<Map>()->op == op; }
};

struct Anchor {
  Op op;
  std::vector<Operand> operands;
  Type result;
};

// Where an output is a piece of a Concat, runs of `rows` rows start `stride` elements apart.
struct Slabs {
  Dim rows;
  Dim stride;
};

struct Program {
  Space space;
  std::optional<Anchor> anchor;
  std::vector<Instruction> instructions;
  // The instruction that gives each of the step's outputs.
  std::vector<int> stores;
  // For each output; none if it is dense, as it always is after an anchor that takes no epilogue.
  std::vector<std::optional<Slabs>> slabs;
  // For each output, how many elements into its buffer it starts.
  std::vector<Dim> offsets;
};

Program program_of(const Graph& body);

// Multiply-adds of the anchor.
Dim count_macs(const Program& program);

// The type of the anchor's operands; without a product, that of most of the arithmetic.
DType precision_of(const Program& program);
// As users name it: "int8", "fp8", "bf16".
std::string precision_name(const Program& program);

// What a profile groups it under: "product int8", "norm f32".
std::string kind_of(const Program& program);

// The least that it must read and write: each operand's elements once.
double count_bytes(const Program& program, const Bindings& sizes);

// The ops in order, as in "matmul, add, gelu".
std::string summary_of(const Program& program);

}  // namespace quench
