// ONNX Runtime's fused norms, activations and products.
#include "base/fail.h"
#include "ir/compose.h"
#include "onnx/operators/activation.h"
#include "onnx/operators/layers.h"

namespace quench::onnx {
namespace {

using enum ScalarOp;

constexpr double kEpsilon = 1e-12f;

Value per_column(const OnnxNode& node, size_t index, Value x, std::string_view what) {
  need_rank(x, std::max(x.rank(), 1));
  return shaped_as(cast(float_input(node, index), x.dtype()), {x.dim(-1)}, what);
}

Value plus_optional(Value x, const OnnxNode& node, size_t index, std::string_view what) {
  return node.has_input(index) ? x + per_column(node, index, x, what) : x;
}

Value in_input_type(const OnnxNode& node, Value x) { return cast(x, node.input(0).dtype()); }

// The bias comes first, so that it joins the product that made the input.
Value with_skip(const OnnxNode& node, size_t bias) {
  const Value x = plus_optional(float_input(node, 0), node, bias, "the bias");
  return x + broadcast_to(float_input(node, 1), x.shape());
}

Results skip_layer_normalization(Builder& b, const OnnxNode& node) {
  const double epsilon = node.real("epsilon", kEpsilon);
  const Value x = with_skip(node, 4);
  const Value y = b.add(LayerNorm{epsilon}, {x}) * per_column(node, 2, x, "gamma");
  const Value mean = row_mean(x);
  const Value inverse = inverse_root_mean_square(x - mean, x.rank() - 1, epsilon);
  return std::vector{in_input_type(node, plus_optional(y, node, 3, "beta")),
                     cast(mean, DType::kF32), cast(inverse, DType::kF32), in_input_type(node, x)};
}

Results skip_simplified_layer_normalization(Builder& /*b*/, const OnnxNode& node) {
  const Value x = with_skip(node, 3);
  const Value gain = per_column(node, 2, x, "gamma");
  const Value inverse = inverse_root_mean_square(x, x.rank() - 1, node.real("epsilon", kEpsilon));
  const Value saved = cast(inverse, DType::kF32);
  return std::vector{in_input_type(node, x * inverse * gain), filled(saved, 0), saved,
                     in_input_type(node, x)};
}

Results embed_layer_normalization(Builder& b, const OnnxNode& node) {
  const Value words = as_indices(node.input(0));
  need_rank(words, 2);
  if (node.has_input(1) != node.has_input(4)) {
    fail(ErrorCode::kInvalidModel, "segment_ids and segment_embedding must come together");
  }
  const auto embedded = [&](size_t index, Value ids) {
    const Value table = float_input(node, index);
    need_rank(table, 2);
    return gather(table, broadcast_to(within(ids, 0, table.dim(0) - 1), words.shape()), 0);
  };
  Value x = embedded(2, words);
  x = x + embedded(3, node.has_input(8) ? as_indices(node.input(8)) : b.add(Iota{words.dim(1)}));
  if (node.has_input(1)) x = x + embedded(4, as_indices(node.input(1)));
  const Value norm = b.add(LayerNorm{node.real("epsilon", kEpsilon)}, {x});
  const Value y = plus_optional(norm * per_column(node, 5, x, "gamma"), node, 6, "beta");

  Value lengths = zeros(b, DType::kI32, {words.dim(0)});
  if (node.has_input(7)) {
    const Value mask = shaped_as(as_indices(node.input(7)), words.shape(), "the mask");
    lengths = entry(row_reduce(kAdd, cast(map(kEqual, mask, filled(mask, 1)), DType::kI32)), 1, 0);
  }
  const DType dtype = node.input(2).dtype();
  return std::vector{cast(y, dtype), lengths, cast(x, dtype)};
}

template <bool kTanhForm>
Value bias_gelu(Builder& b, const OnnxNode& node) {
  const Value x = plus_optional(float_input(node, 0), node, 1, "the bias");
  return in_input_type(node, b.add(Gelu{kTanhForm}, {x}));
}

Value quick_gelu(Builder& /*b*/, const OnnxNode& node) {
  const Value x = float_input(node, 0);
  return in_input_type(node, x * map(kSigmoid, x * node.real("alpha", 1.702f)));
}

Value bias_split_gelu(Builder& b, const OnnxNode& node) {
  need_rank(node.input(0), 3);
  const Value halves = split_axis(plus_optional(float_input(node, 0), node, 1, "the bias"), 2, 2);
  return in_input_type(node, entry(halves, 2, 0) * b.add(Gelu{}, {entry(halves, 2, 1)}));
}

Value fused_mat_mul(Builder& /*b*/, const OnnxNode& node) {
  const auto operand = [&](size_t index, std::string_view batch, std::string_view transposed) {
    Value x = float_input(node, index);
    if (x.rank() < 2) return x;
    if (node.integer(batch, 0) != 0) x = move_axis(x, 0, x.rank() - 2);
    return node.integer(transposed, 0) != 0 ? swap_last_axes(x) : x;
  };
  const Value y =
      product_of(operand(0, "transBatchA", "transA"), operand(1, "transBatchB", "transB"));
  return in_input_type(node, y * node.real("alpha", 1));
}

Value activated(const OnnxNode& node, Value x, ActivationParameters parameters) {
  const std::string_view name = node.text("activation", "");
  return name.empty() ? x : activation_named(name, parameters)(x);
}

// Selu's second parameter is its gamma.
Value fused_gemm(Builder& b, const OnnxNode& node) {
  const std::string_view second =
      node.has("activation_gamma") ? "activation_gamma" : "activation_beta";
  return activated(node, as_standard("Gemm", b, node),
                   {node.reals("activation_alpha"), node.reals(second)});
}

Value fused_conv(Builder& b, const OnnxNode& node) {
  Value y = as_standard("Conv", b, node);
  if (node.has_input(3)) y = y + shaped_as(node.input(3), y.shape(), "the addend");
  const std::vector<double> given = node.reals("activation_params");
  return activated(node, y, {given, {given.begin() + (given.empty() ? 0 : 1), given.end()}});
}

}  // namespace

std::vector<Operator> microsoft_operators() {
  return {
      {"com.microsoft.BiasGelu", bias_gelu<false>},
      {"com.microsoft.BiasSplitGelu", bias_split_gelu},
      {"com.microsoft.EmbedLayerNormalization", embed_layer_normalization},
      {"com.microsoft.FastGelu", bias_gelu<true>},
      {"com.microsoft.FusedConv", fused_conv},
      {"com.microsoft.FusedGemm", fused_gemm},
      {"com.microsoft.FusedMatMul", fused_mat_mul},
      {"com.microsoft.Gelu", bias_gelu<false>},
      {"com.microsoft.QuickGelu", quick_gelu},
      {"com.microsoft.SkipLayerNormalization", skip_layer_normalization},
      {"com.microsoft.SkipSimplifiedLayerNormalization", skip_simplified_layer_normalization},
  };
}

}  // namespace quench::onnx
