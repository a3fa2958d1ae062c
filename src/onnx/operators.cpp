#include "onnx/operators.h"

namespace quench::onnx {

OperatorTable operator_table() {
  OperatorTable table;
  for (const auto family : {
           elementwise_operators,
           shape_operators,
           indexing_operators,
           reduction_operators,
           activation_operators,
           generating_operators,
           slicing_operators,
           padding_operators,
           scatter_operators,
           ordering_operators,
           cumulative_operators,
           quantization_operators,
           packing_operators,
           random_operators,
           text_operators,
           layer_operators,
           convolution_operators,
       }) {
    for (Operator& entry : family()) table.emplace(entry.name, std::move(entry));
  }
  return table;
}

}  // namespace quench::onnx
