// The families that convolution_operators() lists, each in the file of that name.
#pragma once

#include "onnx/node.h"

namespace quench::onnx {

std::vector<Operator> integer_convolution_operators();
std::vector<Operator> pooling_operators();
std::vector<Operator> resize_operators();
std::vector<Operator> batch_norm_operators();

// A node's attributes, and its operands as Conv takes them.
struct Convolution {
  Conv op;
  Value x;
  Value weights;
};

// From x [N, C, spatial..] and weights [M, C / groups, kernel..].
Convolution convolution_of(const OnnxNode& node, Value x, Value weights);

// `y` [N, M, spatial..] plus that input, if the node has it.
Value with_bias(const OnnxNode& node, size_t input, Value y);

}  // namespace quench::onnx
