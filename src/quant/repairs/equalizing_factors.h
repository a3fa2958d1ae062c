// The factors of cross-layer equalization, from the weights alone.
#pragma once

#include "quant/repairs/channel_classes.h"

namespace quench {

// What to divide each class by, so that the weights that make it are as large, among their
// neighbours, as those that read it. It is 1 where that promises no smaller error.
std::vector<double> equalizing_factors(const Graph& graph, const ChannelClasses& classes);

}  // namespace quench
