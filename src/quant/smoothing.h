// SmoothQuant: x w = (x / s) (s w), with s chosen per channel so that both sides round better.
#pragma once

#include "quant/statistics.h"

namespace quench {

// The factors s for the f32 `weights` [K, N], or none. Several strengths compete with no smoothing
// at all, each measured on samples that its factors were not taken from: which channels are large
// often depends on the sample, and factors fitted to a few would harm the rest.
std::vector<float> choose_smoothing(const SplitStatistics& activations, const Tensor& weights,
                                    bool chain_bounded);

}  // namespace quench
