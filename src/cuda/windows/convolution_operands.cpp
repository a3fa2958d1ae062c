#include "cuda/windows/convolution_operands.h"

#include <cstring>

#include "base/arrays.h"

namespace quench::cuda {
namespace {

bool has_instruction(const SlidingStep& step) {
  const DType x = step.x.dtype;
  const DType weights = step.weights->origin.dtype;
  if (x == DType::kU8) return weights == DType::kI8;
  if (x == DType::kF32) return step.tf32;
  // Bytes widen exactly.
  return is_narrow_float(x) && (weights == x || (is_half(x) && size_of(weights) == 1));
}

Tensor arrange(const Tensor& plain, int64_t taps, const WeightRows& form) {
  const Tensor rows = transposed(plain, Extents{1, 0});
  const int64_t columns = rows.shape()[0];
  const size_t width = size_of(plain.dtype());
  const size_t tap_bytes = rows.shape()[1] / taps * width;
  Tensor result(plain.dtype(), {columns, taps / form.joined_taps * form.run_length});
  for (int64_t tap = 0; tap < columns * taps; ++tap) {
    const int64_t start =
        tap / form.joined_taps * form.run_length + tap % form.joined_taps * form.tap_length;
    std::memcpy(result.mutable_data() + start * width, rows.data() + tap * tap_bytes, tap_bytes);
  }
  return result;
}

Tensor merge_groups(const Tensor& plain, int64_t taps, int64_t groups, int64_t count) {
  const int64_t channels = plain.shape()[0] / taps;
  const size_t group_bytes = plain.shape()[1] / groups * size_of(plain.dtype());
  Tensor merged(plain.dtype(), {plain.shape()[0] * count, plain.shape()[1]});
  for (int64_t row = 0; row < plain.shape()[0]; ++row) {
    for (int64_t group = 0; group < groups; ++group) {
      const int64_t to = (row / channels * count + group % count) * channels + row % channels;
      std::memcpy(merged.mutable_data() + (to * groups + group) * group_bytes,
                  plain.data() + (row * groups + group) * group_bytes, group_bytes);
    }
  }
  return merged;
}

// For each column, what the zero point adds to its sums.
Tensor zero_point_sums(const Tensor& weights, int zero_point) {
  const int64_t columns = weights.shape()[1];
  Tensor sums(DType::kI32, {columns});
  // Unsigned, to wrap as the tensor cores do.
  const std::span<uint32_t> totals = sums.mutable_elements<uint32_t>();
  const std::span<const int8_t> terms = weights.elements<int8_t>();
  for (size_t start = 0; start < terms.size(); start += columns) {
    for (int64_t j = 0; j < columns; ++j) totals[j] += terms[start + j] * zero_point;
  }
  return sums;
}

}  // namespace

bool suits_tensor_cores(const SlidingStep& step) {
  return step.weights && step.weights->values && step.weights->depth > 0 && step.has_fixed_kernel &&
         has_instruction(step) &&
         (step.zero_point == 0 || step.epilogue.functor.operands.size() < kMaxOperands);
}

SlidingStep with_merged_groups(SlidingStep step, int count) {
  if (count == 1) return step;
  SlidingWeights& weights = step.weights.value();
  weights.values = [values = weights.values, taps = count_taps(step.geometry), groups = step.groups,
                    count] { return merge_groups(values(), taps, groups, count); };
  weights.depth *= count;
  // They are stored nowhere.
  weights.row = weights.column = 0;
  step.groups /= count;
  return step;
}

ConvolutionOperands::ConvolutionOperands(const SlidingStep& step, const WeightRows& form)
    : generated_(step.epilogue), epilogue_(step.epilogue.functor) {
  const SlidingWeights& weights = step.weights.value();
  const DType dtype = step.x.dtype == DType::kU8 ? DType::kI8 : step.x.dtype;
  const int64_t taps = count_taps(step.geometry);
  if (weights.origin.dtype == dtype && weights.origin.offset == 0 && weights.row == 1 &&
      weights.column == weights.depth &&
      taps / form.joined_taps * form.run_length == weights.depth) {
    stored_weights_ = weights.origin;
  } else {
    derived_.push_back(
        {fmt::format("rows {} {} {}", form.joined_taps, form.tap_length, form.run_length),
         [=, values = weights.values] { return arrange(cast(values(), dtype), taps, form); }});
  }
  if (step.zero_point == 0) return;
  derived_.push_back({"zero point sums", [values = weights.values, zero_point = step.zero_point] {
                        return zero_point_sums(values(), zero_point);
                      }});
  epilogue_.body = fmt::format("sum -= get<{}>(x);\n{}", epilogue_.operands.size(), epilogue_.body);
  epilogue_.operands.push_back({DType::kI32, Span::kPerColumn});
}

Address ConvolutionOperands::weights(const StepCall& call) const {
  return stored_weights_ ? stored_weights_->in(call) : call.derived.front();
}

FunctorArguments ConvolutionOperands::arguments(const StepCall& call) const {
  FunctorArguments arguments = generated_.arguments(call);
  const size_t generated = generated_.functor.operands.size();
  if (epilogue_.operands.size() > generated) arguments.operands[generated] = call.derived.back();
  return arguments;
}

}  // namespace quench::cuda
