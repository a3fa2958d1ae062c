#include "cuda/convolution_weights.h"

#include <cstring>

#include "base/arrays.h"

namespace quench::cuda {
namespace {

Tensor arrange(const Tensor& plain, int64_t taps, const WeightRows& form) {
  const Tensor rows = transposed(cast(plain, form.dtype), Extents{1, 0});
  const int64_t columns = rows.shape()[0];
  const size_t width = size_of(form.dtype);
  const size_t tap_bytes = rows.shape()[1] / taps * width;
  Tensor result(form.dtype, {columns, taps / form.joined_taps * form.run_length});
  for (int64_t tap = 0; tap < columns * taps; ++tap) {
    const int64_t start =
        tap / form.joined_taps * form.run_length + tap % form.joined_taps * form.tap_length;
    std::memcpy(result.mutable_data() + start * width, rows.data() + tap * tap_bytes, tap_bytes);
  }
  return result;
}

}  // namespace

std::function<Address(const StepCall&)> weight_rows(const SlidingStep& step, const WeightRows& form,
                                                    std::vector<DerivedWeights>& derived) {
  const SlidingWeights& weights = *step.weights;
  const int64_t taps = count_taps(step.geometry);
  if (weights.origin.dtype == form.dtype && weights.origin.offset == 0 && weights.row == 1 &&
      weights.column == weights.depth &&
      taps / form.joined_taps * form.run_length == weights.depth) {
    return [origin = weights.origin](const StepCall& call) { return origin.in(call); };
  }
  derived.push_back(
      {fmt::format("{} rows {} {} {}", name_of(form.dtype), form.joined_taps, form.tap_length,
                   form.run_length),
       [values = weights.values, taps, form] { return arrange(values(), taps, form); }});
  return [index = derived.size() - 1](const StepCall& call) { return call.derived[index]; };
}

DerivedWeights zero_point_sums(const SlidingStep& step) {
  const auto make = [values = step.weights->values, zero_point = step.zero_point] {
    const Tensor weights = values();
    const int64_t columns = weights.shape()[1];
    Tensor sums(DType::kI32, {columns});
    // Unsigned, to wrap as the tensor cores do.
    const std::span<uint32_t> totals = sums.mutable_elements<uint32_t>();
    const std::span<const int8_t> terms = weights.elements<int8_t>();
    for (size_t start = 0; start < terms.size(); start += columns) {
      for (int64_t j = 0; j < columns; ++j) totals[j] += terms[start + j] * zero_point;
    }
    return sums;
  };
  return {"zero point sums", make};
}

}  // namespace quench::cuda
