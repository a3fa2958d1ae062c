// The stage of compile() that reads ONNX, from a file or from the caller's memory.
#pragma once

#include "onnx/import.h"
#include "passes/pipeline.h"
#include "quench/compile.h"

namespace quench {

onnx::ImportedModel read_source(const OnnxSource& source, const CompileOptions& options);

// So that the model outlives the caller's memory, and no later change to that reaches it.
void copy_borrowed_constants(Pipeline& pipeline, const OnnxSource& source);

}  // namespace quench
