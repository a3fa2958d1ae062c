// A convolution as a product whose rows are patches of its input, which are never stored.
#include <algorithm>

#include "base/fail.h"
#include "cuda/products/product.h"
#include "cuda/windows/convolution_operands.h"
#include "cuda/windows/padded_input.h"

namespace quench::cuda {
namespace {

// How many groups must become one, for tiles and fetches to stay within it; 0 if too many. Floats
// keep their groups apart, since a zero weight would not stop another group's NaN.
int groups_to_merge(const SlidingStep& step) {
  const int64_t bytes = int64_t{step.geometry.channels} / step.groups * bytes_of(step.x.dtype);
  if (is_float(step.x.dtype)) return step.groups == 1 || bytes % 32 == 0 ? 1 : 0;
  for (int count = 1; count <= 32; ++count) {
    const bool fits = count * bytes % 32 == 0 && count * (step.columns / step.groups) % 32 == 0;
    if (count == step.groups || (fits && step.groups % count == 0)) return count;
  }
  return 0;
}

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
  StepCandidate candidate = {"conv " + product.name,
                             {product.source},
                             enqueue,
                             copy ? copy->bytes : 0,
                             operands.derived()};
  if (copy) candidate.sources.push_back(copy->source);
  return candidate;
}

std::vector<StepCandidate> candidates_for(const SlidingStep& step) {
  constexpr size_t kOffered = 10;
  std::optional<PaddedInput> copy;
  if (!is_fetched_in_place(step)) {
    copy = padded_input_of(step);
    if (!copy) return {};
  }
  const Geometry& geometry = copy ? copy->geometry : step.geometry;
  const int width = bytes_of(step.x.dtype);
  const int64_t bytes = int64_t{geometry.channels} / step.groups * width;
  const int tap_bytes =
      checked_size(step.groups > 1 ? bytes : padded_tap_bytes(bytes), "bytes in a tap");
  const ConvolutionOperands operands(step, {.joined_taps = copy ? copy->joined_taps : 1,
                                            .tap_length = copy ? copy->channels : geometry.channels,
                                            .run_length = tap_bytes / width});
  const int64_t depth = count_taps(geometry) * tap_bytes / width;
  const Product product = {.element = step.x.dtype,
                           .columns = step.columns,
                           .depth = depth,
                           .tf32 = step.tf32,
                           .fast_fp8_sums = depth <= kLongestFastSum,
                           .epilogue = operands.epilogue(),
                           .patches = Patches{with_positive_steps(geometry, 16 / width),
                                              step.spatial, tap_bytes, step.groups}};
  std::vector<StepCandidate> candidates;
  for (const ProductCandidate& one : product_candidates(product, step.gpu, step.rows)) {
    if (candidates.size() == kOffered) break;
    candidates.push_back(candidate_for(step, copy, operands, one));
  }
  return candidates;
}

}  // namespace

std::vector<StepCandidate> tensor_core_convolutions(const SlidingStep& step) {
  const int count = suits_tensor_cores(step) ? groups_to_merge(step) : 0;
  if (count == 0) return {};
  return candidates_for(with_merged_groups(step, count));
}

}  // namespace quench::cuda
