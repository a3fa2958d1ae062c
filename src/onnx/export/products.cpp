// Products and convolutions, in the forms that ONNX Runtime fuses with the QuantizeLinear and
// DequantizeLinear around them.
#include <algorithm>
#include <cmath>

#include "base/arrays.h"
#include "ir/match.h"
#include "ir/windows.h"
#include "onnx/export/layers.h"

namespace quench::onnx {
namespace {

using enum ScalarOp;

// Constant bytes, with one scale or a vector of one for each column.
struct Columns {
  Tensor values;
  Tensor scales;
  Tensor zero_points;
};

std::optional<Columns> columns_of(Value weights) {
  const auto* op = weights.as<Dequantize>();
  if (op == nullptr || weights.rank() != 2 || op->blocks[0] != 0 || op->blocks[1] > 1)
    return std::nullopt;
  const Tensor* values = plain_constant(weights.operand(0));
  const std::optional<Tensor> scales = spelled_out(weights.operand(1));
  const std::optional<Tensor> zero_points = spelled_out(weights.operand(2));
  if (values == nullptr || size_of(values->dtype()) != 1 || !scales || !zero_points)
    return std::nullopt;
  const Extents shape = scales->size() == 1 ? Extents() : Extents{scales->size()};
  return Columns{*values, scales->reshaped(shape), zero_points->reshaped(shape)};
}

bool has_one_scale(Value x) {
  return x.as<Dequantize>() != nullptr && product(x.operand(1).shape()) == 1;
}

// The scale, if `x` is a Quantize or a Dequantize of integers with one constant scale.
std::optional<double> single_scale(Value x) {
  if (!x || !is_any<Quantize, Dequantize>(x.node().op) || !is_integer(x.operand(2).dtype()))
    return std::nullopt;
  return uniform_value(x.operand(1));
}

// Whether 255 times the sum of two weights that are neighbours along K can leave 16 bits.
bool can_saturate(const Tensor& matrix) {
  const int64_t columns = matrix.shape()[1];
  const std::span<const int8_t> values = matrix.elements<int8_t>();
  for (int64_t row = 0; row + 1 < matrix.shape()[0]; row += 2) {
    for (int64_t i = row * columns; i < (row + 1) * columns; ++i) {
      if (std::abs(values[i] + values[i + columns]) > INT16_MAX / UINT8_MAX) return true;
    }
  }
  return false;
}

Tensor plus_128(const Tensor& bytes) {
  Tensor result(DType::kU8, bytes.shape());
  std::ranges::transform(bytes.elements<int8_t>(), result.mutable_elements<uint8_t>().begin(),
                         [](int8_t x) { return static_cast<uint8_t>(x - INT8_MIN); });
  return result;
}

class Product {
 public:
  Product(Emitter& e, Value result)
      : e_(e),
        result_(result),
        x_(result.operand(0)),
        weights_(result.operand(1)),
        columns_(columns_of(weights_)),
        chain_(e, result) {
    // Among convolutions, a product over the channels is one too.
    const bool is_pointwise = x_.rank() >= 3 && x_.rank() <= 5 && result.dtype() == DType::kF32 &&
                              (columns_ || plain_constant(weights_) != nullptr) &&
                              weights_.rank() == 2 &&
                              e.order_of(x_) == channels_first_order(x_.rank());
    if (is_pointwise) conv_ = {plain_sliding(Shape(x_.rank() - 2, 1))};
    if (result.as<Conv>() != nullptr) conv_ = *result.as<Conv>();
    order_ = conv_ ? channels_first_order(x_.rank()) : plain_order(x_.rank());
  }

  Placed emit() {
    if (x_.dtype() == DType::kU8 && weights_.dtype() == DType::kI8) return {integer_sums(), order_};
    const DType dtype = working_type(result_.dtype());
    if (conv_ || x_.rank() == 2) bias_ = chain_.take_columns(kAdd);
    // Without a float bias, ONNX Runtime would choose a kernel that fails on scales for each row.
    if (!conv_ && !bias_ && columns_ && x_.rank() == 2 && x_.as<Dequantize>() != nullptr &&
        !has_one_scale(x_)) {
      bias_ = Tensor(DType::kF32, {columns_->values.shape()[1]});
    }
    const bool rectifies = take_gain();
    Emitter::Names inputs = {e_.widened(x_, order_, dtype), weights(dtype)};
    // ONNX Runtime would fuse a weight-only product, and then fail to find its weights in the outer
    // graph. A Reshape that changes nothing keeps the two nodes apart.
    if (e_.is_body() && !conv_ && weights_.as<Dequantize>() != nullptr &&
        x_.as<Dequantize>() == nullptr)
      inputs[1] = e_.add("Reshape", {inputs[1], e_.sizes(weights_.shape())});
    if (bias_) inputs.push_back(bias());
    std::string y = e_.add(conv_ ? "Conv" : bias_ ? "Gemm" : "MatMul", inputs, attributes());
    if (rectifies) y = e_.add("Relu", {y});
    return chain_.bind({e_.converted(y, dtype, result_.dtype()), order_});
  }

 private:
  Emitter::Attributes attributes() const {
    if (!conv_) return {};
    Emitter::Attributes all = attributes_of(conv_->sliding);
    all.push_back({"group", conv_->groups});
    return all;
  }

  // Positive factors for the columns, even after a Relu, go into the weights' scales and the bias.
  // Gives whether a Relu was passed.
  bool take_gain() {
    Chain longer = chain_;
    const bool rectifies = !e_.shared().avoids_clamps && longer.take_relu();
    const std::optional<Tensor> gain = longer.take_columns(kMultiply);
    const auto is_positive = [](float x) { return x > 0 && std::isfinite(x); };
    if (!columns_ || !gain || !std::ranges::all_of(gain->elements<float>(), is_positive))
      return false;
    const auto for_each_column = [&](const Tensor& vector) {
      return strided_copy(vector, gain->shape(), {{vector.size() == 1 ? 0 : 1}});
    };
    const auto scaled = [&](const Tensor& vector) {
      Tensor result = for_each_column(vector).clone();
      for (int64_t i = 0; i < result.size(); ++i)
        result.mutable_elements<float>()[i] *= gain->elements<float>()[i];
      return result;
    };
    columns_ = {columns_->values, scaled(columns_->scales), for_each_column(columns_->zero_points)};
    if (bias_) bias_ = scaled(*bias_);
    chain_ = longer;
    return rectifies;
  }

  // [kernel.., C / groups, M], and the order that makes it [M, C / groups, kernel..].
  std::pair<Shape, Extents> filters() const {
    Shape shape = conv_->sliding.kernel;
    shape.insert(shape.end(), {floor_div(x_.dim(-1), conv_->groups), weights_.dim(1)});
    Extents order = plain_order(x_.rank() - 2);
    order.insert(order.begin(), {x_.rank() - 1, x_.rank() - 2});
    return {shape, order};
  }

  std::string arranged(const Tensor& matrix) {
    if (!conv_) return e_.constant(matrix);
    const auto [shape, order] = filters();
    return e_.constant(transposed(matrix.reshaped(evaluate(shape, {})), order));
  }

  std::string arranged(const std::string& matrix) {
    if (!conv_) return matrix;
    const auto [shape, order] = filters();
    return e_.add("Transpose", {e_.add("Reshape", {matrix, e_.sizes(shape)})}, {{"perm", order}});
  }

  std::string weights(DType dtype) {
    if (const Tensor* matrix = plain_constant(weights_))
      return e_.converted(arranged(*matrix), matrix->dtype(), dtype);
    if (!columns_) return arranged(e_.widened(weights_, plain_order(weights_.rank()), dtype));
    auto [values, scales, zero_points] = *columns_;
    const bool is_paired = !conv_ || !is_depthwise(*conv_, x_.shape(), weights_.shape());
    if (e_.shared().lacks_dot_products && is_paired && has_one_scale(x_) &&
        values.dtype() == DType::kI8 && can_saturate(values)) {
      values = plus_128(values);
      zero_points = plus_128(zero_points);
    }
    return e_.add("DequantizeLinear",
                  {arranged(values), e_.constant(scales), e_.constant(zero_points)},
                  {{"axis", conv_ ? 0 : 1}});
  }

  // The scale at which the result is quantized, perhaps after a clamp.
  std::optional<double> result_scale() const {
    Value next = chain_.next();
    while (next && (next.is(kMax) || next.is(kMin))) next = e_.only_user(next);
    return single_scale(next);
  }

  // Integer kernels want it in steps of their sums. Rounding to those is harmless if the result is
  // rounded to much larger ones.
  std::string bias() {
    constexpr double kLeastRatio = 8;
    const std::optional<double> x_scale = single_scale(x_);
    const std::optional<double> y_scale = result_scale();
    if (!columns_ || !x_scale || !y_scale) return e_.constant(*bias_);
    std::vector<double> steps = to_doubles(columns_->scales);
    for (double& step : steps) step = static_cast<float>(step * *x_scale);
    std::vector<double> counts = to_doubles(*bias_);
    for (size_t i = 0; i < counts.size(); ++i) {
      const double step = steps[i % steps.size()];
      counts[i] = std::round(counts[i] / step);
      if (!(std::abs(counts[i]) < INT32_MAX / 2.0 && step * kLeastRatio <= *y_scale))
        return e_.constant(*bias_);
    }
    const Extents& shape = columns_->scales.shape();
    return e_.add("DequantizeLinear",
                  {e_.constant(tensor_of(DType::kI32, bias_->shape(), counts)),
                   e_.constant(tensor_of(DType::kF32, shape, steps)),
                   e_.constant(Tensor(DType::kI32, shape))},
                  {{"axis", 0}});
  }

  // With weights of u8, whose sums ONNX Runtime gets right on every CPU.
  std::string integer_sums() {
    std::string bytes;
    if (const Tensor* matrix = plain_constant(weights_)) {
      bytes = arranged(plus_128(*matrix));
    } else {
      const std::string wide = e_.widened(weights_, plain_order(weights_.rank()));
      const std::string shifted = e_.add("Add", {wide, e_.scalar(DType::kI32, -INT8_MIN)});
      bytes = arranged(e_.converted(shifted, DType::kI32, DType::kU8));
    }
    const Summing& summing = conv_ ? conv_->summing : result_.as<MatMul>()->summing;
    return e_.add(
        conv_ ? "ConvInteger" : "MatMulInteger",
        {e_.name(x_, order_), bytes, e_.scalar(DType::kU8, static_cast<double>(summing.zero_point)),
         e_.scalar(DType::kU8, -INT8_MIN)},
        attributes());
  }

  Emitter& e_;
  Value result_;
  Value x_;
  Value weights_;
  std::optional<Columns> columns_;
  Chain chain_;
  std::optional<Conv> conv_;
  Extents order_;
  std::optional<Tensor> bias_;
};

}  // namespace

Placed emit_product(Emitter& e, Value x) { return Product(e, x).emit(); }

}  // namespace quench::onnx
