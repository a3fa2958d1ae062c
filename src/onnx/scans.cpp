// Scan.
#include "base/fail.h"
#include "ir/compose.h"
#include "ir/regions.h"
#include "onnx/scope.h"

namespace quench::onnx {
namespace {

// An entry of a list attribute that is zero throughout if it is left out.
int64_t entry_of(const OnnxNode& node, std::string_view attribute, size_t index) {
  const Extents list = node.integers(attribute, {});
  if (!list.empty() && index >= list.size())
    fail(ErrorCode::kInvalidModel, "its attribute {} is too short", attribute);
  return list.empty() ? 0 : list[index];
}

Value reversed_if(bool condition, Value x) {
  return condition ? slice(x, {0, x.dim(0) - 1, x.dim(0), -1}) : x;
}

// All along axis 0.
std::vector<Value> scan_together(
    const Scope& scope, std::span<const Value> states, std::vector<Value> scanned,
    const std::function<std::vector<Value>(Scope&, const std::vector<Value>&)>& body) {
  const Dim steps = scanned[0].dim(resolve_axis(0, scanned[0].rank()));
  for (Value& x : scanned) x = with_size(x, resolve_axis(0, x.rank()), steps, "scanning");
  return scan(scope.builder(), steps, states, scanned, [&](const Iteration& iteration) {
    std::vector<Value> arguments = iteration.carried;
    arguments.insert(arguments.end(), iteration.entries.begin(), iteration.entries.end());
    Scope inner = scope.inner(iteration.builder, iteration.capture, scope.guesses());
    return body(inner, arguments);
  });
}

std::vector<Value> scan_one_sequence(const Scope& scope, const OnnxNode& node,
                                     std::span<const Value> inputs) {
  const int64_t count = node.integer("num_scan_inputs");
  if (count < 1 || count > std::ssize(inputs))
    fail(ErrorCode::kInvalidModel, "it cannot scan {} of its {} inputs", count, inputs.size());
  const std::span<const Value> states = inputs.first(inputs.size() - count);
  const std::string_view directions = node.opset() < 9 ? "directions" : "scan_input_directions";
  std::vector<Value> scanned;
  for (const Value x : inputs.last(count)) {
    const int64_t axis = resolve_axis(entry_of(node, "scan_input_axes", scanned.size()), x.rank());
    scanned.push_back(
        reversed_if(entry_of(node, directions, scanned.size()) != 0, move_axis(x, axis, 0)));
  }
  const LoadedGraph& body = scope.library().graph(node.graph("body"));
  std::vector<Value> results =
      scan_together(scope, states, scanned, [&](Scope& inner, const std::vector<Value>& arguments) {
        std::vector<Value> outputs;
        for (const Item& item : inner.translate(body, Items(arguments.begin(), arguments.end())))
          outputs.push_back(item.tensor());
        return outputs;
      });
  for (size_t i = 0; i < results.size() - states.size(); ++i) {
    Value& y = results[states.size() + i];
    y = move_axis(reversed_if(entry_of(node, "scan_output_directions", i) != 0, y), 0,
                  resolve_axis(entry_of(node, "scan_output_axes", i), y.rank()));
  }
  return results;
}

// In opset 8, every input and output has a batch axis ahead of the others.
std::vector<Value> scan_a_batch(const Scope& scope, const OnnxNode& node, size_t input_count) {
  if (node.has_input(0)) fail(ErrorCode::kUnsupported, "its sequence_lens are not supported");
  std::vector<Value> inputs = {node.input(1)};
  for (size_t i = 2; i < input_count; ++i) inputs.push_back(node.input(i));
  return scan_together(scope, {}, inputs,
                       [&](const Scope& inner, const std::vector<Value>& sample) {
                         return scan_one_sequence(inner, node, sample);
                       });
}

}  // namespace

Items translate_scan(const Scope& scope, const OnnxNode& node, const Items& inputs) {
  const std::vector<Value> results = node.opset() < 9
                                         ? scan_a_batch(scope, node, inputs.size())
                                         : scan_one_sequence(scope, node, node.inputs());
  return {results.begin(), results.end()};
}

}  // namespace quench::onnx
