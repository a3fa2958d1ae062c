// The passes that every target shares, on either side of quantization.
#pragma once

#include "passes/pipeline.h"

namespace quench {

// From what an exporter wrote to the form that the quantizer reads.
void freeze(Pipeline& pipeline);

// Folds gains and biases, now that it is known which weights stay float.
void fold_affine(Pipeline& pipeline);

}  // namespace quench
