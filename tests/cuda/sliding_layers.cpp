#include "cuda/sliding_layers.h"

#include <random>

#include "base/arrays.h"
#include "base/checked.h"
#include "ir/compose.h"
#include "ir/evaluate.h"
#include "ir/text.h"
#include "ir/windows.h"

namespace quench::cuda {
namespace {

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
  const Value sums = cast(anchor(*this, b), DType::kF32);
  const Extents shape = evaluate(sums.shape(), {});
  const Value scales = input(b, DType::kF32, {shape.back()}, 1, 3);
  const Value residual = input(b, DType::kBF16, shape, -9, 9);
  b.output("y", cast(sums * scales + cast(residual, DType::kF32), output));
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
  Value x =
      element == DType::kU8 ? input(b, element, stored, 0, 255) : input(b, element, stored, -2, 2);
  if (layer.has_nan) {
    std::vector<double> values = to_doubles(inputs_.back());
    values[values.size() / 3] = NAN;
    inputs_.back() = tensor_of(element, stored, values);
  }
  if (layer.is_planar) x = channels_last(x);
  if (layer.pool) return b.add(Pool{*layer.pool, sliding_of(layer)}, {x});

  const Conv conv = {sliding_of(layer), layer.groups, {layer.zero_point, is_narrow_float(element)}};
  const DType dtype = layer.weights.value_or(element == DType::kU8 ? DType::kI8 : element);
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

}  // namespace quench::cuda
