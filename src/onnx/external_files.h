// The files in which a model keeps its weights, found without importing it.
#pragma once

#include <set>
#include <string>
#include <string_view>

namespace quench::onnx {

// Relative to the model's folder.
std::set<std::string> external_locations(std::string_view model);

}  // namespace quench::onnx
