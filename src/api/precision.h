// The stage of compile() that chooses how what is not quantized is stored.
#pragma once

#include "passes/lower_precision.h"
#include "passes/pipeline.h"
#include "quench/compile.h"

namespace quench {

// One of f32, tf32, bf16 and f16. Warns of one that gains the target no speed.
std::string choose_precision(const Graph& imported, const CompileOptions& options,
                             CompileReport& report);

void apply_precision(Pipeline& pipeline, std::string_view precision, Narrowing narrowing);

}  // namespace quench
