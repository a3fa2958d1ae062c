#pragma once

#include <filesystem>
#include <map>

#include "base/file.h"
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
  // Of its external data.
  std::vector<std::string> locations;
};

// The graph's constants may point into the mapped files, and keep them mapped.
ImportedModel import_model(const std::filesystem::path& path, const ShapeRequests& requests = {});
// The same from memory, with external data by its location.
ImportedModel import_model(const SharedBytes& model,
                           std::map<std::string, SharedBytes> external_data,
                           const ShapeRequests& requests);

// Sorted.
std::vector<std::string> operator_names();

}  // namespace quench::onnx
