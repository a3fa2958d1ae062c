// SmoothQuant: x w = (x / s) (s w), with s chosen per channel so that both sides round better.
#pragma once

#include "quant/calibration/statistics.h"
#include "quant/layers.h"

namespace quench {

// Of an f32 matrix.
std::vector<float> row_norms(const Tensor& matrix);

// Each over the median of those that are not zero; at least `smallest`, and far from overflow.
std::vector<float> relative_sizes(std::vector<float> sizes, float smallest);

// The factors s for a product without static scales, or none. Several strengths compete with no
// smoothing at all, each measured on samples that its factors were not taken from: which channels
// are large often depends on the sample, and factors fitted to a few would harm the rest.
std::vector<float> choose_smoothing(const TensorStatistics& activations, const Tensor& weights,
                                    const Layer& layer);

}  // namespace quench
