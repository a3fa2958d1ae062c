#pragma once

#include "ir/builder.h"

namespace quench::onnx {

// log(x). Where x is a sum of exponentials, as in a log-softmax, the result keeps the terms that
// adding to 1 would round away, which are all there is to the likeliest class's log-probability.
Value logarithm(Value x);

}  // namespace quench::onnx
