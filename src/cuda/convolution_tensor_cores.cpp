// A convolution as a product whose rows are patches of its input, which are never stored.
#include <algorithm>

#include "base/fail.h"
#include "cuda/convolution_weights.h"
#include "cuda/padded_input.h"
#include "cuda/product.h"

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

bool applies(const SlidingStep& step) {
  return step.weights && step.weights->values && step.weights->depth > 0 && step.groups == 1 &&
         step.has_fixed_kernel && has_instruction(step) &&
         (step.zero_point == 0 || step.epilogue.functor.operands.size() < kMaxOperands);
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

Product product_of(const SlidingStep& step, const Geometry& geometry) {
  const int width = bytes_of(step.x.dtype);
  const Patches patches = {
      with_positive_steps(geometry, 16 / width), step.spatial,
      checked_size(padded_tap_bytes(int64_t{geometry.channels} * width), "bytes in a tap")};
  const int64_t depth = count_taps(geometry) * patches.tap_bytes / width;
  Product product = {.element = step.x.dtype,
                     .columns = step.columns,
                     .depth = depth,
                     .tf32 = step.tf32,
                     .fast_fp8_sums = depth <= kLongestFastSum,
                     .epilogue = step.epilogue.functor,
                     .patches = patches};
  if (step.zero_point != 0) {
    Functor& epilogue = product.epilogue;
    epilogue.body = fmt::format("sum -= get<{}>(x);\n{}", epilogue.operands.size(), epilogue.body);
    epilogue.operands.push_back({DType::kI32, Span::kPerColumn});
  }
  return product;
}

StepCandidate candidate_for(const SlidingStep& step, const std::optional<PaddedInput>& copy,
                            const Patches& patches, const ProductCandidate& product) {
  StepCandidate candidate = {"conv " + product.name, {product.source}, {}};
  if (step.zero_point != 0) candidate.derived.push_back(zero_point_sums(step));
  const WeightRows form = {.dtype = step.x.dtype == DType::kU8 ? DType::kI8 : step.x.dtype,
                           .joined_taps = copy ? copy->joined_taps : 1,
                           .tap_length = copy ? copy->channels : step.geometry.channels,
                           .run_length = patches.tap_bytes / bytes_of(step.x.dtype)};
  const auto weights = weight_rows(step, form, candidate.derived);
  if (copy) {
    candidate.sources.push_back(copy->source);
    candidate.workspace_bytes = copy->bytes;
  }
  candidate.enqueue = [step, copy, weights, prepare = product.prepare](const StepCall& call) {
    if (copy) call.kernels[1].launch(call.stream, copy->prepare(step.x.in(call), call.workspace));
    ProductCall arguments = {.rows = step.rows,
                             .activations = copy ? call.workspace : step.x.in(call),
                             .weights = weights(call),
                             .functor = step.epilogue.arguments(call),
                             .direction = call.direction};
    if (step.zero_point != 0) {
      arguments.functor.operands[step.epilogue.functor.operands.size()] = call.derived[0];
    }
    call.kernels[0].launch(call.stream, prepare(arguments));
  };
  return candidate;
}

}  // namespace

std::vector<StepCandidate> tensor_core_convolutions(const SlidingStep& step) {
  constexpr size_t kOffered = 10;
  if (!applies(step)) return {};
  std::optional<PaddedInput> copy;
  if (!is_fetched_in_place(step)) {
    copy = padded_input_of(step);
    if (!copy) return {};
  }
  const Product product = product_of(step, copy ? copy->geometry : step.geometry);
  std::vector<StepCandidate> candidates;
  for (const ProductCandidate& one : product_candidates(product, step.gpu, step.rows)) {
    if (candidates.size() == kOffered) break;
    candidates.push_back(candidate_for(step, copy, *product.patches, one));
  }
  return candidates;
}

}  // namespace quench::cuda
