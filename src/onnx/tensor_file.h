#pragma once

#include <filesystem>

#include "quench/tensor.h"

namespace quench::onnx {

// A file that holds one serialized TensorProto, as in ONNX's test data.
NamedTensor read_tensor_file(const std::filesystem::path& path);

}  // namespace quench::onnx
