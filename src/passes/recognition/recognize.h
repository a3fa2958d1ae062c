// Rules that find composites in the primitives that exporters spell them with.
#pragma once

#include "passes/rules.h"

namespace quench {

// (x - mean) / sqrt(mean((x - mean)^2) + epsilon)
Rewrite recognize_layer_norm(const Match& m);

// Any arrangement of x * (1 + erf(x / sqrt 2)) / 2, or of its tanh form.
Rewrite recognize_gelu(const Match& m);

// softmax(q k' * scale + mask) v, with the scale anywhere, masks that add or select, an optional
// cap on the scores and an optional guard against NaN.
Rewrite recognize_attention(const Match& m);

}  // namespace quench
