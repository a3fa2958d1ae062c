// Cross-layer equalization: relu(x w1) w2 = relu(x w1 / s) (s w2), with s chosen for each channel.
//
// Folded batch norms leave channels whose sizes differ a hundredfold, with the next layer's weights
// making up for it. One scale for all of them then rounds the small ones away, on both sides.
#pragma once

#include "ir/graph.h"

namespace quench {

// A frozen float graph with the same results up to rounding. Channels change only where the error
// of the layers that read them is estimated, from the weights alone, to fall.
Graph equalize(const Graph& graph);

}  // namespace quench
