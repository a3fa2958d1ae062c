// Rules that fold a convolution's neighbours into it. They expect channels-last tensors.
#pragma once

#include "passes/rules.h"

namespace quench {

// conv(zeros around x)  ->  conv(x) with more padding; likewise a pool that sums.
Rewrite fold_padding(const Match& m);

// (conv(x, w) + b) * s  ->  conv(x, w * s) + b * s, as a batch norm asks for.
Rewrite fold_scale_into_conv(const Match& m);

}  // namespace quench
