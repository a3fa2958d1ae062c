// Rules that fold constant gains and biases into their neighbours.
#pragma once

#include "passes/rules.h"

namespace quench {

// (x + a) + b  ->  x + (a + b), where x is a product or a convolution.
Rewrite merge_biases(const Match& m);

// (norm * gain + bias) * c  ->  norm * (gain * c) + bias * c
Rewrite fold_scale_into_norm(const Match& m);

// (norm * gain + bias) - s  ->  norm * gain + (bias - s)
Rewrite fold_shift_into_norm(const Match& m);

// (norm * gain + bias) w  ->  norm (gain * w) + bias w, for float weights. Quantized ones keep the
// gain outside, where it evens out the channels.
Rewrite fold_norm_gain_into_weights(const Match& m);

}  // namespace quench
