// PyTorch's MultiheadAttention puts tokens ahead of the batch, and joins the batch with the heads.
// This computes its products in the stored order, so that the transposes cancel and nothing is
// copied.
#pragma once

#include "ir/graph.h"

namespace quench {

Graph keep_batch_first(const Graph& graph);

}  // namespace quench
