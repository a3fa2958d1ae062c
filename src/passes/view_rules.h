// Rules that move views out of the way.
#pragma once

#include "passes/rules.h"

namespace quench {

// transpose(reshape(transpose(x)))  ->  reshape(transpose(x)), where the reshape only joins axes.
Rewrite merge_transposes(const Match& m);

// f(view(x), constants)  ->  view(f(x, constants)), so that f can run where x is made.
Rewrite compute_before_view(const Match& m);

// reshape(softmax(reshape(x)))  ->  softmax(x), where the rows stay the same. ONNX's version
// converter writes that.
Rewrite unflatten_softmax(const Match& m);

}  // namespace quench
