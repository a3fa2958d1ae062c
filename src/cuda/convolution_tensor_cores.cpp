// A convolution as a product whose rows are patches of its input, which are never stored.
#include <algorithm>

#include "base/fail.h"
#include "cuda/convolution_operands.h"
#include "cuda/padded_input.h"
#include "cuda/product.h"

namespace quench::cuda {
namespace {

// Axes with one position get a step that the copy engine takes.
Geometry with_positive_steps(Geometry geometry, int chunk) {
  if (geometry.batch == 1) geometry.batch_step = chunk;
  for (SlidingAxis& axis : geometry.axes) {
    if (axis.size == 1) axis.step = chunk;
  }
  return geometry;
}

bool is_fetched_in_place(const SlidingStep& step) {
  const int chunk = 16 / bytes_of(step.x.dtype);
  const Geometry geometry = with_positive_steps(step.geometry, chunk);
  int64_t span = geometry.batch * geometry.batch_step;
  for (const SlidingAxis& axis : geometry.axes) {
    if (axis.step <= 0 || axis.size == 0) return false;
    span += (axis.size + extent_of(axis)) * axis.step;
  }
  return geometry.batch_step > 0 && span / chunk <= 1 << 30 &&
         aligned_run(geometry, step.x.offset, chunk) == chunk && suits_mma(geometry) &&
         (step.zero_point == 0 || !is_padded(geometry));
}

StepCandidate candidate_for(const SlidingStep& step, const std::optional<PaddedInput>& copy,
                            const ConvolutionOperands& operands, const ProductCandidate& product) {
  const auto enqueue = [=, x = step.x, rows = step.rows,
                        prepare = product.prepare](const StepCall& call) {
    if (copy) call.kernels[1].launch(call.stream, copy->prepare(x.in(call), call.workspace));
    call.kernels[0].launch(call.stream, prepare({.rows = rows,
                                                 .activations = copy ? call.workspace : x.in(call),
                                                 .weights = operands.weights(call),
                                                 .functor = operands.arguments(call),
                                                 .direction = call.direction}));
  };
  StepCandidate candidate = {"conv " + product.name, {product.source}, enqueue,
                             copy ? copy->bytes : 0, operands.derived()};
  if (copy) candidate.sources.push_back(copy->source);
  return candidate;
}

}  // namespace

std::vector<StepCandidate> tensor_core_convolutions(const SlidingStep& step) {
  constexpr size_t kOffered = 10;
  if (!suits_tensor_cores(step)) return {};
  std::optional<PaddedInput> copy;
  if (!is_fetched_in_place(step)) {
    copy = padded_input_of(step);
    if (!copy) return {};
  }
  const Geometry& geometry = copy ? copy->geometry : step.geometry;
  const int width = bytes_of(step.x.dtype);
  const int tap_bytes =
      checked_size(padded_tap_bytes(int64_t{geometry.channels} * width), "bytes in a tap");
  const ConvolutionOperands operands(step, {.joined_taps = copy ? copy->joined_taps : 1,
                                            .tap_length = copy ? copy->channels : geometry.channels,
                                            .run_length = tap_bytes / width});
  const int64_t depth = count_taps(geometry) * tap_bytes / width;
  const Product product = {
      .element = step.x.dtype,
      .columns = step.columns,
      .depth = depth,
      .tf32 = step.tf32,
      .fast_fp8_sums = depth <= kLongestFastSum,
      .epilogue = operands.epilogue(),
      .patches = Patches{with_positive_steps(geometry, 16 / width), step.spatial, tap_bytes}};
  std::vector<StepCandidate> candidates;
  for (const ProductCandidate& one : product_candidates(product, step.gpu, step.rows)) {
    if (candidates.size() == kOffered) break;
    candidates.push_back(candidate_for(step, copy, operands, one));
  }
  return candidates;
}

}  // namespace quench::cuda
