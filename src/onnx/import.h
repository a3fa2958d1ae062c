#pragma once

#include <filesystem>

#include "ir/graph.h"
#include "onnx/inputs.h"

namespace quench::onnx {

struct ImportedModel {
  Graph graph;
  // The file's size with its external data.
  size_t bytes = 0;
  // Inputs that have an initializer, and became constants.
  std::vector<std::string> frozen_inputs;
  std::vector<std::string> warnings;
};

// The graph's constants may point into the mapped files, and keep them mapped.
ImportedModel import_model(const std::filesystem::path& path, const ShapeRequests& requests = {});

// Sorted.
std::vector<std::string> operator_names();

}  // namespace quench::onnx
