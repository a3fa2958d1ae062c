// The families that convolution_operators() lists, each in the file of that name.
#pragma once

#include "onnx/node.h"

namespace quench::onnx {

std::vector<Operator> pooling_operators();
std::vector<Operator> resize_operators();
std::vector<Operator> batch_norm_operators();

}  // namespace quench::onnx
