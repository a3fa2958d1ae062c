// The table of operators.
#pragma once

#include <map>

#include "onnx/node.h"

namespace quench::onnx {

// By name. Outside the standard domain, that is as in "com.microsoft.Attention".
using OperatorTable = std::map<std::string_view, Operator, std::less<>>;

OperatorTable operator_table();

// One list per family, each in the file of that name.
std::vector<Operator> elementwise_operators();
std::vector<Operator> shape_operators();
std::vector<Operator> indexing_operators();
std::vector<Operator> reduction_operators();
std::vector<Operator> activation_operators();
std::vector<Operator> generating_operators();
std::vector<Operator> slicing_operators();
std::vector<Operator> padding_operators();
std::vector<Operator> scatter_operators();
std::vector<Operator> ordering_operators();
std::vector<Operator> cumulative_operators();
std::vector<Operator> quantization_operators();
std::vector<Operator> packing_operators();
std::vector<Operator> random_operators();
std::vector<Operator> text_operators();
std::vector<Operator> layer_operators();
std::vector<Operator> convolution_operators();

}  // namespace quench::onnx
