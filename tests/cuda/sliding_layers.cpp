#include "cuda/sliding_layers.h"

#include <algorithm>
#include <array>
#include <random>

#include "base/arrays.h"
#include "base/checked.h"
#include "ir/compose.h"
#include "ir/evaluate.h"
#include "ir/text.h"
#include "ir/windows.h"

namespace quench::cuda {
namespace {

using enum DType;

Sliding sliding_of(const Layer& layer) {
  Sliding sliding = plain_sliding(to_shape(layer.kernel));
  if (!layer.strides.empty()) sliding.strides = layer.strides;
  if (!layer.dilations.empty()) sliding.dilations = layer.dilations;
  for (size_t i = 0; i < sliding.pads.size(); ++i) {
    sliding.pads[i] =
        layer.pads.empty() ? layer.kernel[i % layer.kernel.size()] / 2 : layer.pads[i];
  }
  return sliding;
}

}  // namespace

TestStep::TestStep(const Layer& layer)
    : TestStep([&](TestStep& step, Builder& b) { return step.add_layer(b, layer); }, layer.output) {
  tf32_ = layer.tf32;
}

TestStep::TestStep(const std::function<Value(TestStep&, Builder&)>& anchor, DType output) {
  Builder b;
  const Value sums = cast(anchor(*this, b), kF32);
  const Extents shape = evaluate(sums.shape(), {});
  const Value scales = input(b, kF32, {shape.back()}, 1, 3);
  const Value residual = input(b, kBF16, shape, -9, 9);
  b.output("y", cast(sums * scales + cast(residual, kF32), output));
  const auto body = std::make_shared<const Graph>(b.finish());
  step_ = std::make_shared<StepDefinition>(StepDefinition{body, program_of(*body), constants_});
}

Value TestStep::input(Builder& b, DType dtype, const Extents& shape, int low, int high) {
  std::mt19937 random(inputs_.size());
  Extents values(element_count(shape));
  for (int64_t& value : values) value = low + static_cast<int64_t>(random() % (high - low + 1));
  inputs_.push_back(integer_tensor_of(dtype, shape, values));
  constants_.emplace_back();
  return b.add(Input{std::to_string(inputs_.size()), dtype, to_shape(shape)});
}

Value TestStep::weights(Builder& b, DType dtype, const Extents& shape, bool is_depthwise) {
  const Value value = input(b, dtype, shape, -1, 1);
  const Layout layout = is_depthwise ? Layout() : weight_layout(dtype, shape);
  constants_.back() =
      Const{pack(inputs_.back(), layout), layout, layout.empty() ? Extents() : shape};
  return value;
}

Value TestStep::add_layer(Builder& b, const Layer& layer) {
  const DType element = layer.element;
  Extents stored = layer.shape;
  if (layer.is_planar) std::rotate(stored.begin() + 1, stored.end() - 1, stored.end());
  Value x = element == kU8 ? input(b, element, stored, 0, 255) : input(b, element, stored, -2, 2);
  if (layer.has_nan) {
    std::vector<double> values = to_doubles(inputs_.back());
    values[values.size() / 3] = NAN;
    inputs_.back() = tensor_of(element, stored, values);
  }
  if (layer.is_planar) x = channels_last(x);
  if (layer.pool) return b.add(Pool{*layer.pool, sliding_of(layer)}, {x});

  const Conv conv = {sliding_of(layer), layer.groups, {layer.zero_point, is_narrow_float(element)}};
  const DType dtype = layer.weights.value_or(element == kU8 ? kI8 : element);
  const Extents shape = {element_count(layer.kernel) * layer.shape.back() / layer.groups,
                         layer.columns};
  if (!layer.has_constant_weights) return b.add(conv, {x, input(b, dtype, shape, -1, 1)});
  return b.add(conv, {x, weights(b, dtype, shape, is_depthwise(conv, x.shape(), to_shape(shape)))});
}

std::vector<StepCandidate> TestStep::candidates(const Gpu& gpu) const {
  return step_candidates({step_, {}, gpu, tf32_});
}

std::vector<Tensor> TestStep::stored_inputs() const {
  std::vector<Tensor> stored;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const std::optional<Const>& constant = constants_[i];
    stored.push_back(constant ? constant->stored : inputs_[i]);
  }
  return stored;
}

Tensor TestStep::reference_result() const { return evaluate(*step_->body, inputs_)[0]; }

std::string TestStep::description() const {
  const Anchor& anchor = *step_->program.anchor;
  return fmt::format("{} of {}{}", print_op(anchor.op, {}), name_of(anchor.operands[0].dtype),
                     to_string(anchor.operands[0].access.shape));
}

Layer stem(DType element) {
  return {.element = element,
          .shape = {2, 23, 30, 3},
          .kernel = {7, 7},
          .columns = 64,
          .strides = {2, 2},
          .zero_point = element == kU8 ? 114 : 0,
          .is_planar = true,
          .tf32 = true,
          .has_nan = is_float(element)};
}

TestStep resampling(DType element, const Extents& shape, int64_t axis, int64_t taps) {
  const auto anchor = [&](TestStep& step, Builder& b) {
    const Value x = step.input(b, element, shape, -2, 2);
    const Value indices = step.input(b, kI64, {12, taps}, -2, static_cast<int>(shape[axis]) + 1);
    return b.add(Resample{axis}, {x, indices, step.input(b, element, {12, taps}, -2, 2)});
  };
  return {anchor, kF32};
}

Layer random_layer(unsigned seed) {
  std::mt19937 random(seed);
  const auto pick = [&](const Extents& choices) { return choices[random() % choices.size()]; };
  Layer layer = {.element = std::array{kBF16, kF16, kF32, kU8, kE4M3}[seed % 5],
                 .shape = {pick({1, 2, 5})},
                 .kernel = {},
                 .groups = pick({1, 1, 1, 2, 8})};
  const int64_t spatial = pick({1, 2, 2, 3});
  layer.pads.resize(2 * spatial);
  for (int64_t& pad : layer.pads) pad = pick({0, 0, 1, 3});
  for (int64_t i = 0; i < spatial; ++i) {
    const int64_t kernel = layer.kernel.emplace_back(pick({1, 2, 3}));
    const int64_t reach = (kernel - 1) * layer.dilations.emplace_back(pick({1, 1, 2})) + 1;
    layer.strides.push_back(pick({1, 1, 2, 3}));
    layer.shape.push_back(std::max<int64_t>(1, reach - layer.pads[i]) + pick({0, 1, 12 / spatial}));
  }
  layer.shape.push_back(layer.groups * pick({1, 3, 8, 16}));
  layer.columns = layer.groups * pick({1, 1, 6, 32});
  layer.zero_point = layer.element == kU8 ? pick({0, 128, 255}) : 0;
  layer.is_planar = pick({0, 0, 1}) == 1;
  layer.tf32 = pick({0, 1}) == 1;
  layer.has_nan = is_float(layer.element);
  if (seed % 7 == 0) layer.pool = layer.element == kF32 ? ScalarOp::kAdd : ScalarOp::kMax;
  return layer;
}

}  // namespace quench::cuda
