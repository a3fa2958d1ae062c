// Graph to ONNX.
#pragma once

#include <functional>

#include "onnx/export/draft.h"
#include "quench/export.h"

namespace quench::onnx {

// At the lowest opset that serves. For CPUs that lack dot products, weights whose pairs would
// saturate ONNX Runtime's u8 by i8 kernel are written as u8. A GroupedMatMul is a MatMulNBits.
DraftModel draft_model(const Graph& graph, bool lacks_dot_products);

// It refuses a path by throwing.
using CheckPath = std::function<void(const std::filesystem::path&)>;

ExportReport write_model(const DraftModel& model, const std::filesystem::path& path,
                         const ExportOptions& options, const CheckPath& check_data_file);

}  // namespace quench::onnx
