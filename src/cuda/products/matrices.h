// A MatMul's operands at known sizes.
#pragma once

#include "cuda/step.h"

namespace quench::cuda {

struct Matrices {
  // Its addresses are the operands' distances from the starts of their inputs.
  PlainProductParameters shape = {};
  int a_input = 0;
  int b_input = 0;
  DType a_dtype = DType::kF32;
  DType b_dtype = DType::kF32;
  // What is subtracted from a.
  int64_t zero_point = 0;
  bool b_is_constant = false;
  // Whether it is a constant in the order of weight_layout().
  bool b_is_packed = false;
  // Whether the depth and the number of columns are the same at all sizes.
  bool is_static = false;

  // With the addresses of that run, but without a functor's arguments.
  PlainProductParameters in(const StepCall& call) const;
};

// None if the rows and batches lie along more than three axes.
std::optional<Matrices> matrices_of(const StepRequest& request);

}  // namespace quench::cuda
