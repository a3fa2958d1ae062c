// The families that layer_operators() consists of, and what their translations share.
#pragma once

#include "ir/windows.h"
#include "onnx/arguments.h"

namespace quench::onnx {

// Each in the file of that name.
std::vector<Operator> product_operators();
std::vector<Operator> einsum_operators();
std::vector<Operator> attention_operators();
std::vector<Operator> stateful_operators();
std::vector<Operator> normalization_operators();
std::vector<Operator> recurrent_operators();
std::vector<Operator> loss_operators();
std::vector<Operator> signal_operators();
std::vector<Operator> detection_operators();
std::vector<Operator> sampling_operators();
std::vector<Operator> microsoft_operators();
std::vector<Operator> microsoft_attention_operators();
std::vector<Operator> microsoft_quantized_operators();
std::vector<Operator> group_query_operators();
std::vector<Operator> ragged_operators();

// What a standard operator makes of the node, for those that extend it.
Value as_standard(std::string_view name, Builder& b, const OnnxNode& node);
// The same for any operator, with all its results.
Results translate_as(std::string_view name, Builder& b, const OnnxNode& node);

// com.microsoft.Attention from the product of its first two inputs on, with results of that type.
Results attention_of_projections(const OnnxNode& node, Value all, DType dtype);

// ---- Operands ----

// An input that must hold floats. Half types become f32, since a layer rounds only its result.
Value float_input(const OnnxNode& node, size_t index);
// An input that must hold one integer, which is not negative.
Dim size_input(const OnnxNode& node, size_t index);

int64_t positive_attribute(const OnnxNode& node, std::string_view name,
                           std::optional<int64_t> fallback = {});
// The position of a text attribute's value among `choices`. The first is the default.
size_t choice_of(const OnnxNode& node, std::string_view name,
                 std::initializer_list<std::string_view> choices);

// Refuses an input that is given, or an attribute that is not zero.
void refuse_input(const OnnxNode& node, size_t index, std::string_view name);
void refuse_attribute(const OnnxNode& node, std::string_view name);

void need_at_least(Builder& b, const Dim& size, const Dim& least, std::string_view what);

// ---- Arrangements ----

Value zeros(Builder& b, DType dtype, const Shape& shape);
// One axis becomes two, the first of size `parts`.
Value split_axis(Value x, int64_t axis, const Dim& parts);
// The last axis, from `start` on.
Value columns(Value x, const Dim& start, const Dim& size);
// One index along an axis, which goes away.
Value entry(Value x, int64_t axis, const Dim& index);
// Along a new axis.
Value stacked(std::span<const Value> pieces, int64_t axis);
// As channels_last(), for a value that may have too few axes.
Value to_channels_last(Value x);

// ---- Arithmetic ----

// As matmul(), for operands that must have one type.
Value product_of(Value a, Value b);
// result[.., i] = sum over j of x[.., i + j * dilation] * weights[.., 0, j], for i below `size`.
Value correlate(Value x, Value weights, int64_t dilation, const Dim& size);
// 1 / sqrt(mean square + epsilon) over the axes from `first_axis` on, which stay with size 1.
Value inverse_root_mean_square(Value x, int64_t first_axis, double epsilon);

}  // namespace quench::onnx
