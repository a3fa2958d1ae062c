// What ONNX Runtime's quantizer and optimizer write. Most are a float operator between Dequantize
// and Quantize.
#include "base/checked.h"
#include "base/dtype.h"
#include "ir/compose.h"
#include "ir/match.h"
#include "onnx/operators/layers.h"
#include "onnx/operators/quantization.h"

namespace quench::onnx {
namespace {

Value optional_input(const OnnxNode& node, size_t index) {
  return node.has_input(index) ? node.input(index) : Value();
}

// What a standard operator makes of `x`, whose channels may be last.
Value in_layout(std::string_view name, const OnnxNode& node, Value x, bool is_last) {
  if (!is_last) return as_standard(name, x.builder(), node.with_inputs({x}));
  need_rank(x, std::max(x.rank(), 3));
  return channels_last(in_layout(name, node, channels_first(x), false));
}

Operator unary(std::string_view name, std::string_view standard) {
  return {name, [standard](Builder& /*b*/, const OnnxNode& node) {
            const Value y = in_layout(standard, node, dequantized_input(node, 0),
                                      node.integer("channels_last", 0) != 0);
            return quantized_result(node, 3, y, node.input(0).dtype());
          }};
}

template <ScalarOp kOp>
Value binary(Builder& /*b*/, const OnnxNode& node) {
  const Value y = map(kOp, dequantized_input(node, 0), dequantized_input(node, 3));
  return quantized_result(node, 6, y, node.input(0).dtype());
}

Value nhwc_max_pool(Builder& /*b*/, const OnnxNode& node) {
  return in_layout("MaxPool", node, node.input(0), true);
}

// It names the opset whose meaning it has.
Value q_linear_softmax(Builder& /*b*/, const OnnxNode& node) {
  const Value x = dequantized_input(node, 0);
  const int64_t axis = resolve_axis(node.integer("axis", -1), x.rank());
  const Extents axes = node.integer("opset") < 13 ? axes_from(axis, x.rank()) : Extents{axis};
  return quantized_result(node, 3, along_axes(x, axes, Softmax{}), node.input(0).dtype());
}

Value q_linear_where(Builder& /*b*/, const OnnxNode& node) {
  const Value y = select(node.input(0), dequantized_input(node, 1), dequantized_input(node, 4));
  return quantized_result(node, 7, y, node.input(1).dtype());
}

Value q_linear_concat(Builder& b, const OnnxNode& node) {
  std::vector<Value> pieces;
  for (size_t first = 2; node.has_input(first); first += 3)
    pieces.push_back(dequantized_input(node, first));
  return quantized_result(node, 0, as_standard("Concat", b, node.with_inputs(pieces)),
                          node.input(2).dtype());
}

// The bias is in steps of the sums. Without a scale for it, the result stays float.
Value q_gemm(Builder& b, const OnnxNode& node) {
  const Value weights = dequantized_input(node, 3, node.integer("transB", 0) != 0 ? 0 : 1);
  Value bias;
  if (node.has_input(6)) {
    const Value step = float_input(node, 1) * float_input(node, 4) * node.real("alpha", 1);
    bias = cast(node.input(6), step.dtype()) * step;
  }
  const Value y =
      as_standard("Gemm", b, node.with_inputs({dequantized_input(node, 0), weights, bias}));
  return node.has_input(7) ? quantized_result(node, 7, y, node.input(0).dtype()) : y;
}

// Of bytes whose zero point may be known only in the run.
Value scaled_product(Value a, const Scaling& of_a, Value b, const Scaling& of_b) {
  const Value scale = as_real(of_a.scale) * as_real(of_b.scale);
  return cast(integer_product(a, of_a.zero_point, b, of_b.zero_point), scale.dtype()) * scale;
}

Value plus_bias(Value y, const OnnxNode& node, size_t index) {
  return node.has_input(index) ? y + broadcast_to(float_input(node, index), y.shape()) : y;
}

Value dynamic_quantize_mat_mul(Builder& /*b*/, const OnnxNode& node) {
  const Value x = float_input(node, 0);
  const Scaling scaling = dynamic_scaling(x);
  const Value y = scaled_product(quantize(x, scaling), scaling, node.input(1),
                                 {node.input(2), zero_point_input(node, 3, node.input(1))});
  return cast(plus_bias(y, node, 4), node.input(0).dtype());
}

Value mat_mul_integer_to_float(Builder& /*b*/, const OnnxNode& node) {
  const Value a = node.input(0);
  const Value b = node.input(1);
  const Value y = scaled_product(a, {node.input(2), zero_point_input(node, 4, a)}, b,
                                 {node.input(3), zero_point_input(node, 5, b)});
  return cast(plus_bias(y, node, 6), node.input(2).dtype());
}

Results q_attention(Builder& /*b*/, const OnnxNode& node) {
  const Value x = node.input(0);
  const Value weights = node.input(1);
  need_rank(weights, 2);
  const Value all = scaled_product(x, {scalar_input(node, 3), zero_point_input(node, 6, x)},
                                   weights, {node.input(4), zero_point_input(node, 7, weights)});
  const OnnxNode plain =
      node.with_inputs({{}, {}, node.input(2), optional_input(node, 5), optional_input(node, 8)});
  return attention_of_projections(plain, all, node.input(3).dtype());
}

// Its tables and its norm's parameters are inputs 2 to 6; their scales and zero points follow.
Results q_embed_layer_normalization(Builder& b, const OnnxNode& node) {
  std::vector<Value> inputs = {node.input(0), optional_input(node, 1)};
  for (size_t i = 2; i < 7; ++i) {
    inputs.push_back(node.has_input(i) ? dequantize(node.input(i), {scalar_input(node, i + 6),
                                                                    scalar_input(node, i + 11)})
                                       : Value());
  }
  inputs.push_back(optional_input(node, 7));
  return translate_as("com.microsoft.EmbedLayerNormalization", b, node.with_inputs(inputs));
}

// Runs in float, since a loop takes only plain constants as weights. Its weights are [directions,
// depth, 4 * hidden], with a scale for each direction, or for each of their columns.
Results dynamic_quantize_lstm(Builder& b, const OnnxNode& node) {
  std::vector<Value> inputs;
  for (size_t i = 0; i < 8; ++i) inputs.push_back(optional_input(node, i));
  for (size_t i = 1; i < 3; ++i) {
    need_rank(node.input(i), 3);
    const auto placed = [&](Value given) {
      need_rank(given, given.rank() == 2 ? 2 : 1);
      return cast(reshape(given, {given.dim(0), 1, given.rank() == 2 ? given.dim(1) : 1}),
                  DType::kF32);
    };
    const Value steps = cast(node.input(i), DType::kF32) - placed(node.input(7 + 2 * i));
    inputs[i] = swap_last_axes(steps * placed(node.input(6 + 2 * i)));
  }
  return translate_as("LSTM", b, node.with_inputs(inputs));
}

// The first `count` numbers in each row of a constant, whose bytes hold 8 / bits of them.
Value unpacked_rows(Value packed, int64_t rows, int64_t count, int64_t bits) {
  const Tensor* bytes = plain_constant(packed);
  if (bytes == nullptr || bytes->dtype() != DType::kU8)
    fail(ErrorCode::kUnsupported, "its weights and zero points must be constant bytes");
  const int64_t per_byte = 8 / bits;
  const int64_t stride = bytes->size() / rows;
  if (stride * rows != bytes->size() || stride < ceil_div(count, per_byte)) {
    fail(ErrorCode::kInvalidModel, "the shape {} does not hold {} rows of {} numbers of {} bits",
         to_string(bytes->shape()), rows, count, bits);
  }
  Tensor numbers(DType::kU8, {rows, count});
  uint8_t* to = numbers.mutable_elements<uint8_t>().data();
  for (int64_t row = 0; row < rows; ++row) {
    const uint8_t* from = bytes->elements<uint8_t>().data() + row * stride;
    for (int64_t bit = 0; bit < count * bits; bit += bits)
      *to++ = from[bit / 8] >> bit % 8 & ((1 << bits) - 1);
  }
  return packed.builder().constant(numbers);
}

Value mat_mul_n_bits(Builder& b, const OnnxNode& node) {
  refuse_input(node, 4, "g_idx");
  const int64_t bits = node.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8)
    fail(ErrorCode::kUnsupported, "it has {} bits; 2, 4 and 8 are supported", bits);
  const int64_t depth = positive_attribute(node, "K");
  const int64_t columns = positive_attribute(node, "N");
  const int64_t group = positive_attribute(node, "block_size");
  const int64_t groups = (depth - 1) / group + 1;
  const Value values = swap_last_axes(unpacked_rows(node.input(1), columns, depth, bits));
  const auto by_group = [&](Value x) {
    return swap_last_axes(
        reshape(cast(x, is_float(x.dtype()) ? DType::kF32 : x.dtype()), {columns, groups}));
  };
  const Value scales = by_group(float_input(node, 2));
  const auto scaled = [&](Value q, Value factors, Value zero_points) {
    return b.add(Dequantize{{group, 1}}, {q, factors, broadcast_to(zero_points, scales.shape())});
  };
  Value weights;
  if (!node.has_input(3)) {
    weights = scaled(values, scales, b.scalar(DType::kU8, 1 << (bits - 1)));
  } else if (!is_float(node.input(3).dtype())) {
    weights = scaled(values, scales, by_group(unpacked_rows(node.input(3), columns, groups, bits)));
  } else {
    const Value zero = b.scalar(DType::kU8, 0);
    const Value ones = broadcast_to(b.scalar(DType::kU8, 1), values.shape());
    weights = scaled(values, scales, zero) - scaled(ones, scales * by_group(node.input(3)), zero);
  }
  Value x = cast(float_input(node, 0), DType::kF32);
  // The level at which the model allows 8-bit activations.
  constexpr int64_t kRounds = 4;
  if (node.integer("accuracy_level", 0) == kRounds && bits <= 4 && x.rank() >= 2 &&
      depth % GroupedMatMul::kBlock == 0)
    x = rounded_by_blocks(with_size(x, x.rank() - 1, depth, "the product"));
  Value y = matmul(x, weights);
  if (node.has_input(5)) y = y + cast(node.input(5), DType::kF32);
  return cast(y, node.input(0).dtype());
}

}  // namespace

std::vector<Operator> microsoft_quantized_operators() {
  return {
      {"com.microsoft.DynamicQuantizeLSTM", dynamic_quantize_lstm},
      {"com.microsoft.DynamicQuantizeMatMul", dynamic_quantize_mat_mul},
      {"com.microsoft.MatMulIntegerToFloat", mat_mul_integer_to_float},
      {"com.microsoft.MatMulNBits", mat_mul_n_bits},
      {"com.microsoft.NhwcMaxPool", nhwc_max_pool},
      {"com.microsoft.QAttention", q_attention},
      {"com.microsoft.QEmbedLayerNormalization", q_embed_layer_normalization},
      {"com.microsoft.QGemm", q_gemm},
      {"com.microsoft.QLinearAdd", binary<ScalarOp::kAdd>},
      unary("com.microsoft.QLinearAveragePool", "AveragePool"),
      {"com.microsoft.QLinearConcat", q_linear_concat},
      unary("com.microsoft.QLinearGlobalAveragePool", "GlobalAveragePool"),
      unary("com.microsoft.QLinearLeakyRelu", "LeakyRelu"),
      {"com.microsoft.QLinearMul", binary<ScalarOp::kMultiply>},
      unary("com.microsoft.QLinearReduceMean", "ReduceMean"),
      unary("com.microsoft.QLinearSigmoid", "Sigmoid"),
      {"com.microsoft.QLinearSoftmax", q_linear_softmax},
      {"com.microsoft.QLinearWhere", q_linear_where},
  };
}

}  // namespace quench::onnx
