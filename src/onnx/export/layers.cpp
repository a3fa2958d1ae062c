// Row ops and pools.
#include "onnx/export/layers.h"

#include <algorithm>

#include "base/dtype.h"
#include "ir/match.h"

namespace quench::onnx {
namespace {

using enum ScalarOp;

// Along one stored axis, which stays.
std::string reduced(Emitter& e, std::string_view type, const std::string& name, int64_t axis) {
  if (type == "ReduceSum" || e.opset() >= 18) return e.add(type, {name, e.sizes({axis})});
  return e.add(type, {name}, {{"axes", Extents{axis}}});
}

std::string_view reduction_for(ScalarOp op) {
  if (op == kAdd || op == kMultiply) return op == kAdd ? "ReduceSum" : "ReduceProd";
  return op == kMin ? "ReduceMin" : "ReduceMax";
}

// The division of `sums` by `count`, if nothing else reads them.
Value mean_after(Emitter& e, Value sums, const Dim& count) {
  const Value next = e.only_user(sums);
  const bool divides = next && next.is(kDivide) && next.operand(0) == sums &&
                       sums.dtype() == DType::kF32 && count.is_constant() && count != 0 &&
                       uniform_value(next.operand(1)) == static_cast<double>(count.constant());
  return divides ? next : Value();
}

Placed emit_reduction(Emitter& e, Value x, ScalarOp op, int64_t axis) {
  const Value from = x.operand(0);
  const Extents order = e.order_of(from);
  const Value mean = op == kAdd ? mean_after(e, x, from.dim(axis)) : Value();
  const std::string result = reduced(e, mean ? "ReduceMean" : reduction_for(op),
                                     e.widened(from, order), place_of(axis, order));
  const Placed placed = {e.converted(result, working_type(x.dtype()), x.dtype()), order};
  if (mean) e.bind(mean, placed);
  return placed;
}

Placed emit_layer_norm(Emitter& e, Value x) {
  e.need_opset(17);
  const DType dtype = working_type(x.dtype());
  const Extents order = plain_order(x.rank());
  Chain chain(e, x);
  const std::optional<Tensor> gain = chain.take_columns(kMultiply);
  Emitter::Names inputs = {
      e.widened(x.operand(0), order),
      gain ? e.constant(*gain) : e.add("Expand", {e.scalar(dtype, 1), e.sizes({x.dim(-1)})})};
  if (const std::optional<Tensor> bias = chain.take_columns(kAdd))
    inputs.push_back(e.constant(*bias));
  const std::string norm = e.add("LayerNormalization", inputs,
                                 {{"epsilon", static_cast<float>(x.as<LayerNorm>()->epsilon)}});
  return chain.bind({e.converted(norm, dtype, x.dtype()), order});
}

}  // namespace

std::optional<Tensor> Chain::take_columns(ScalarOp op) {
  const Value next = this->next();
  if (!next || !next.is(op) || next.dtype() != DType::kF32) return std::nullopt;
  std::optional<Tensor> columns =
      constant_per_column(next.operand(next.operand(0) == end() ? 1 : 0));
  if (columns) values_.push_back(next);
  return columns;
}

bool Chain::take_relu() {
  const Value next = this->next();
  const bool rectifies = next && next.is(kMax) && uniform_value(next.operand(1)) == 0;
  if (rectifies) values_.push_back(next);
  return rectifies;
}

Placed Chain::bind(Placed placed) const {
  for (const Value value : values_) e_->bind(value, placed);
  return placed;
}

Emitter::Attributes attributes_of(const Sliding& sliding) {
  Emitter::Attributes attributes = {{"strides", sliding.strides},
                                    {"pads", evaluate(sliding.pads, {})}};
  if (const std::optional<Extents> kernel = static_extents(sliding.kernel))
    attributes.push_back({"kernel_shape", *kernel});
  if (std::ranges::max(sliding.dilations) > 1)
    attributes.push_back({"dilations", sliding.dilations});
  return attributes;
}

bool is_global(const Pool& op, const Shape& x) {
  return x.size() == 3 && op.sliding.kernel[0] == x[1] && op.sliding.pads == Shape{0, 0};
}

Placed emit_row_op(Emitter& e, Value x) {
  if (const auto* reduce = x.as<Reduce>()) return emit_reduction(e, x, reduce->op, x.rank() - 1);
  if (x.as<LayerNorm>() != nullptr) return emit_layer_norm(e, x);
  const Extents order = e.order_of(x.operand(0));
  const int64_t axis = place_of(x.rank() - 1, order);
  const std::string shares = e.add("Softmax", {e.widened(x.operand(0), order)},
                                   {{"axis", axis + 1 == x.rank() ? -1 : axis}});
  return {e.converted(shares, working_type(x.dtype()), x.dtype()), order};
}

Placed emit_pool(Emitter& e, Value x) {
  const Pool& op = *x.as<Pool>();
  if (is_global(op, x.operand(0).shape())) return emit_reduction(e, x, op.op, 1);
  const Extents order = channels_first_order(x.rank());
  const DType dtype = is_float(x.dtype()) ? working_type(x.dtype()) : x.dtype();
  const std::string given = e.widened(x.operand(0), order, dtype);
  Emitter::Attributes attributes = attributes_of(op.sliding);
  if (op.op == kMax)
    return {e.converted(e.add("MaxPool", {given}, attributes), dtype, x.dtype()), order};

  if (std::ranges::max(op.sliding.dilations) > 1) e.need_opset(19);
  attributes.push_back({"count_include_pad", 1});
  const std::string means = e.add("AveragePool", {given}, attributes);
  const Dim taps = product(op.sliding.kernel);
  if (const Value mean = mean_after(e, x, taps)) {
    e.bind(mean, {means, order});
    return {means, order};
  }
  const std::string sums =
      e.add("Mul", {means, e.scalar(dtype, static_cast<double>(taps.constant()))});
  return {e.converted(sums, dtype, x.dtype()), order};
}

}  // namespace quench::onnx
