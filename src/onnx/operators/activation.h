// Activation functions that an attribute names, as in LSTM and FusedConv.
#pragma once

#include <functional>
#include <span>
#include <string_view>

#include "ir/builder.h"

namespace quench::onnx {

using Activation = std::function<Value(Value)>;

// The function takes its parameters from the fronts of these lists, which lose them. Where a list
// has run out, the default is that of the operator of the same name.
struct ActivationParameters {
  std::vector<double> alphas;
  std::vector<double> betas;
};

// In any mix of upper and lower case.
Activation activation_named(std::string_view name, ActivationParameters& parameters);

}  // namespace quench::onnx
