#include "quant/calibration/watch.h"

#include "base/arrays.h"
#include "base/text.h"
#include "lower/lower.h"
#include "quant/errors/agreement.h"

namespace quench {
namespace {

Graph with_outputs(Graph graph, std::span<const ValueId> values) {
  graph.outputs.clear();
  for (const ValueId value : values)
    graph.outputs.push_back({std::to_string(graph.outputs.size()), value});
  return graph;
}

}  // namespace

Watcher::Watcher(Graph graph, std::span<const ValueId> values, const Backend& backend, int threads)
    : plan_(lower(with_outputs(std::move(graph), values), backend)),
      runner_(plan_, untuned_, threads) {}

const Tensor* mask_in(const data::Batch& batch, const Graph& graph, const std::string& name) {
  if (name.empty()) return nullptr;
  const std::vector<const Node*> inputs = graph.inputs();
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i]->as<Input>()->name == name) return &batch.inputs[i];
  }
  fail(ErrorCode::kInvalidArgument, "--mask names {}, but the model's inputs are {}", quote(name),
       join(inputs, ", ", [](const Node* node) { return quote(node->as<Input>()->name); }));
}

std::vector<int64_t> real_rows(const Tensor& tensor, const data::Batch& batch, const Tensor* mask) {
  if (tensor.size() == 0) return {};
  if (tensor.rank() < 2) return {0};
  const int64_t rows = tensor.size() / tensor.shape().back();
  const int64_t end =
      tensor.shape()[0] % batch.rows == 0 ? rows / batch.rows * batch.samples : rows;
  // Exporters join samples and positions into one axis ahead of a product.
  const bool is_masked =
      mask != nullptr && ((mask->rank() < tensor.rank() && can_mask(*mask, tensor)) ||
                          (tensor.rank() == 2 && mask->size() == rows));
  const std::vector<double> counts = is_masked ? to_doubles(*mask) : std::vector<double>{1};
  const int64_t per_position = rows / std::ssize(counts);
  std::vector<int64_t> real;
  for (int64_t row = 0; row < end; ++row) {
    if (counts[row / per_position] != 0) real.push_back(row);
  }
  return real;
}

}  // namespace quench
