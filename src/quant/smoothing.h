// SmoothQuant: x w = (x / s) (s w), with s chosen per channel so that both sides round better.
#pragma once

#include "quant/statistics.h"

namespace quench {

// The factors s for the f32 `weights` [K, N]. Several strengths, from the channels' largest values
// and from their energies, compete on the calibration rows with no smoothing at all, which gives
// none.
std::vector<float> choose_smoothing(const ChannelStatistics& activations, const Tensor& weights,
                                    bool chain_bounded);

}  // namespace quench
