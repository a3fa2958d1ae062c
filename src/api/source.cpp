#include "api/source.h"

#include <algorithm>

#include "api/model_state.h"
#include "base/fail.h"
#include "base/text.h"

namespace quench {
namespace {

SharedBytes bytes_of(const Tensor& tensor) {
  return {{tensor.data(), tensor.byte_size()}, nullptr};
}

bool lies_in(const Tensor& part, const Tensor& whole) {
  return std::less_equal()(whole.data(), part.data()) &&
         std::less()(part.data(), whole.data() + whole.byte_size());
}

}  // namespace

onnx::ImportedModel read_source(const OnnxSource& source, const CompileOptions& options) {
  onnx::ShapeRequests requests = {{}, options.shapes, options.ragged};
  for (const auto& [symbol, range] : options.dims)
    requests.dims.push_back({symbol, range.low, range.high});
  if (const auto* memory = std::get_if<OnnxInMemory>(&source)) {
    std::map<std::string, SharedBytes> external_data;
    for (const auto& [location, data] : memory->external_data)
      external_data[location] = bytes_of(data);
    return onnx::import_model(bytes_of(memory->bytes), std::move(external_data), requests);
  }
  const auto& path = std::get<std::filesystem::path>(source);
  if (Model::is_compiled_file(path)) {
    fail(ErrorCode::kInvalidModel, "{} is compiled already; give the ONNX model instead",
         quote(path.string()));
  }
  return onnx::import_model(path, requests);
}

void copy_borrowed_constants(Pipeline& pipeline, const OnnxSource& source) {
  const auto* memory = std::get_if<OnnxInMemory>(&source);
  if (memory == nullptr) return;
  pipeline.run("copy_constants", [&](Graph graph) {
    for (Node& node : graph.nodes) {
      auto* constant = std::get_if<Const>(&node.op);
      const auto holds_it = [&](const auto& entry) {
        return lies_in(constant->stored, entry.second);
      };
      if (constant != nullptr && (lies_in(constant->stored, memory->bytes) ||
                                  std::ranges::any_of(memory->external_data, holds_it)))
        constant->stored = constant->stored.clone();
    }
    return graph;
  });
}

std::vector<std::string> external_data_of(const OnnxSource& onnx, const CompileOptions& options) {
  return read_source(onnx, options).locations;
}

std::vector<TensorInfo> inputs_of(const OnnxSource& onnx, const CompileOptions& options) {
  return describe_inputs(read_source(onnx, options).graph);
}

}  // namespace quench
