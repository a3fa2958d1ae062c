#include "cuda/windows/sliding_step.h"

#include "base/arrays.h"
#include "base/checked.h"
#include "cuda/steps.h"

namespace quench::cuda {
namespace {

BoundAccess bound(const Operand& operand, const Bindings& sizes) {
  BoundAccess access = bound_access(operand, sizes);
  for (size_t i = 0; i + 1 < access.shape.size(); ++i) {
    if (access.shape[i] == 1) access.strides[i] = 0;
  }
  if (access.shape.back() == 1) access.strides.back() = 1;
  return access;
}

// A product's rows as [N, spatial..], along as few axes as their strides allow.
BoundAccess as_images(const BoundAccess& rows) {
  BoundAccess images = {{}, {}, rows.offset};
  for (size_t i = 0; i + 1 < rows.shape.size(); ++i) {
    if (rows.shape[i] == 1) continue;
    if (!images.shape.empty() && images.strides.back() == rows.shape[i] * rows.strides[i]) {
      images.shape.back() *= rows.shape[i];
      images.strides.back() = rows.strides[i];
    } else {
      images.shape.push_back(rows.shape[i]);
      images.strides.push_back(rows.strides[i]);
    }
  }
  while (images.shape.size() < 2) {
    images.shape.insert(images.shape.begin(), 1);
    images.strides.insert(images.strides.begin(), 0);
  }
  images.shape.push_back(rows.shape.back());
  images.strides.push_back(rows.strides.back());
  return images;
}

// One tap, and an output for each position.
Geometry geometry_of(const BoundAccess& x) {
  Geometry geometry = {.axes = {},
                       .batch = checked_size(x.shape[0], "samples"),
                       .channels = checked_size(x.shape.back(), "channels"),
                       .batch_step = x.strides[0],
                       .channel_step = x.strides.back()};
  for (size_t i = 1; i + 1 < x.shape.size(); ++i) {
    SlidingAxis& axis = geometry.axes[x.shape.size() - 2 - i];
    axis.outputs = divisor_of(x.shape[i], "positions along an axis");
    axis.size = axis.outputs.value;
    axis.step = x.strides[i];
  }
  return geometry;
}

void slide(const Sliding& sliding, const Shape& result, const Bindings& sizes, Geometry& geometry) {
  const size_t spatial = sliding.kernel.size();
  for (size_t i = 0; i < spatial; ++i) {
    SlidingAxis& axis = geometry.axes[spatial - 1 - i];
    const int64_t pad = sliding.pads[i].evaluate(sizes);
    axis.kernel = divisor_of(sliding.kernel[i].evaluate(sizes), "taps along an axis");
    axis.outputs = divisor_of(result[i + 1].evaluate(sizes), "outputs along an axis");
    axis.stride = checked_size(sliding.strides[i], "positions in a stride");
    axis.dilation =
        axis.kernel.value == 1 ? 1 : checked_size(sliding.dilations[i], "positions between taps");
    checked_size(extent_of(axis) + std::abs(pad), "padded positions along an axis");
    axis.pad = static_cast<int>(pad);
  }
}

std::optional<SlidingWeights> weights_of(const StepRequest& request) {
  const Operand& operand = request.step->program.anchor->operands[1];
  if (operand.access.shape.size() != 2) return std::nullopt;
  const BoundAccess access = bound(operand, request.sizes);
  SlidingWeights weights = {.origin = {operand.dtype, operand.input, access.offset},
                            .depth = checked_size(access.shape[0], "terms in a sum"),
                            .row = access.strides[0],
                            .column = access.strides[1],
                            .values = {}};
  const std::optional<Const>& constant = request.step->constants[operand.input];
  if (!constant) return weights;
  weights.values = [constant = *constant, access] {
    return strided_copy(constant.plain(), access.shape, access.strides, access.offset);
  };
  // weight_layout() stores them a column at a time.
  if (!constant->layout.empty()) {
    weights.row = 1;
    weights.column = constant->stored.shape().back();
  }
  return weights;
}

const Sliding* sliding_of(const Op& op) {
  if (const auto* conv = std::get_if<Conv>(&op)) return &conv->sliding;
  const auto* pool = std::get_if<Pool>(&op);
  return pool != nullptr ? &pool->sliding : nullptr;
}

DType sum_of(DType result) {
  if (is_narrow_float(result)) return DType::kF32;
  return size_of(result) < 4 ? DType::kI32 : result;
}

// False if a product's weights are not one matrix.
bool read_operation(const StepRequest& request, SlidingStep& step) {
  const Op& op = request.step->program.anchor->op;
  if (const auto* pool = std::get_if<Pool>(&op)) {
    step.takes_largest = pool->op == ScalarOp::kMax;
    step.groups = step.columns;
    return true;
  }
  step.weights = weights_of(request);
  if (!step.weights) return false;
  const auto* conv = std::get_if<Conv>(&op);
  if (conv != nullptr) step.groups = checked_size(conv->groups, "groups");
  const Summing& summing = conv != nullptr ? conv->summing : std::get<MatMul>(op).summing;
  if (step.x.dtype == DType::kU8 && step.weights->origin.dtype == DType::kI8) {
    step.zero_point = static_cast<int>(summing.zero_point);
  }
  return true;
}

}  // namespace

std::optional<SlidingStep> sliding_step_of(const StepRequest& request) {
  const Program& program = request.step->program;
  const Anchor& anchor = *program.anchor;
  const Sliding* sliding = sliding_of(anchor.op);
  BoundAccess x = bound(anchor.operands[0], request.sizes);
  if (sliding == nullptr) x = as_images(x);
  const int spatial = static_cast<int>(x.shape.size()) - 2;
  if (spatial > kSpatialAxes) return std::nullopt;
  SlidingStep step = {
      .gpu = request.gpu,
      .tf32 = request.tf32,
      .x = {anchor.operands[0].dtype, anchor.operands[0].input, x.offset},
      .geometry = geometry_of(x),
      .spatial = std::max(1, spatial),
      .sum = sum_of(anchor.result.dtype),
      .rows = checked_size(program.space.rows.evaluate(request.sizes), "rows"),
      .columns = checked_size(program.space.columns.evaluate(request.sizes), "columns")};
  if (sliding != nullptr) {
    slide(*sliding, anchor.result.shape, request.sizes, step.geometry);
    step.has_fixed_kernel = static_extents(sliding->kernel).has_value();
  }
  const std::optional<Generated> epilogue = generate_epilogue(request);
  if (!epilogue || !read_operation(request, step)) return std::nullopt;
  step.epilogue = *epilogue;
  return step;
}

Config sliding_config(const SlidingStep& step) {
  return Config()
      .type("Element", step.x.dtype)
      .type("Weight", step.weights ? step.weights->origin.dtype : step.x.dtype)
      .type("Sum", step.sum)
      .integer("kZeroPoint", step.zero_point)
      .integer("kSpatial", step.spatial);
}

StepCandidate sliding_candidate(const SlidingStep& step, std::string name, Source source,
                                const Launch& launch, const SlidingParameters& parameters) {
  const auto enqueue = [step, launch, parameters](const StepCall& call) {
    auto filled = std::make_shared<SlidingParameters>(parameters);
    filled->x = step.x.in(call);
    if (step.weights) {
      filled->weights = {step.weights->origin.in(call), step.weights->row, step.weights->column};
    }
    filled->geometry = step.geometry;
    filled->functor = step.epilogue.arguments(call);
    filled->rows = step.rows;
    filled->columns = step.columns;
    filled->direction = call.direction;
    Launch complete = launch;
    complete.parameters = std::move(filled);
    call.kernels[0].launch(call.stream, complete);
  };
  return {std::move(name), {std::move(source)}, enqueue};
}

}  // namespace quench::cuda
