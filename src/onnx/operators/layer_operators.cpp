#include "onnx/operators.h"
#include "onnx/operators/layers.h"

namespace quench::onnx {

std::vector<Operator> layer_operators() {
  std::vector<Operator> operators;
  for (const auto family : {
           product_operators,
           einsum_operators,
           attention_operators,
           stateful_operators,
           normalization_operators,
           recurrent_operators,
           loss_operators,
           signal_operators,
           detection_operators,
           sampling_operators,
           microsoft_operators,
           microsoft_attention_operators,
           microsoft_quantized_operators,
           group_query_operators,
           ragged_operators,
       }) {
    for (Operator& row : family()) operators.push_back(std::move(row));
  }
  return operators;
}

Value as_standard(std::string_view name, Builder& b, const OnnxNode& node) {
  return translate_as(name, b, node)[0];
}

Results translate_as(std::string_view name, Builder& b, const OnnxNode& node) {
  static const OperatorTable kTable = operator_table();
  return kTable.at(name).translate(b, node);
}

}  // namespace quench::onnx
