// Writing a model as ONNX.
#pragma once

#include <cstdint>
#include <filesystem>

#include "quench/model.h"

namespace quench {

struct ExportOptions {
  // A model of more bytes keeps its weights beside it, in a file whose name ends in ".data".
  // The default is the most that protocol buffers can read.
  size_t largest_file = INT32_MAX;
  // Products with 4-bit weights become com.microsoft's MatMulNBits, which ONNX Runtime runs fast.
  // Otherwise they are a blocked DequantizeLinear and a MatMul, and the file is standard ONNX.
  bool matmul_nbits = false;
};

struct ExportReport {
  // The lowest that serves.
  int64_t opset = 0;
  // Of both files.
  size_t bytes = 0;
  // Empty if the weights are in the model's file.
  std::filesystem::path data_file;
};

// Quantized tensors lie between QuantizeLinear and DequantizeLinear. Each file is replaced only
// once both are whole. Fails by name on work that ONNX has no operator for.
ExportReport export_onnx(const Model& model, const std::filesystem::path& path,
                         const ExportOptions& options = {});

}  // namespace quench
