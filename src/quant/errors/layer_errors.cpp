#include "quant/errors/layer_errors.h"

#include "base/arrays.h"
#include "ir/compose.h"
#include "ir/match.h"

namespace quench {
namespace {

using Translated = std::function<Value(ValueId)>;
using AddOutputs = std::function<std::vector<Value>(const Translated& translated)>;

// The graph with other outputs, which may be new nodes.
Graph extended(const Graph& graph, const AddOutputs& add_outputs) {
  Builder b;
  b.inherit_facts(graph.checks, graph.ranges);
  std::vector<Value> values(graph.values.size());
  for (const Node& node : graph.nodes) {
    std::vector<Value> operands;
    for (const ValueId input : node.inputs) operands.push_back(values[input]);
    b.set_sources(node.sources);
    const Value result = b.add(node.op, operands);
    for (int i = 0; i < node.output_count; ++i) values[node.output + i] = {b, result.id() + i};
  }
  for (const Value output : add_outputs([&](ValueId value) { return values[value]; }))
    b.output(std::to_string(b.graph().outputs.size()), output);
  return b.finish();
}

std::vector<ValueId> outputs_of(const Graph& graph) {
  std::vector<ValueId> values;
  for (const GraphOutput& output : graph.outputs) values.push_back(output.value);
  return values;
}

Value vector_of(Builder& b, std::span<const float> values) {
  return b.constant(Tensor(DType::kF32, {std::ssize(values)}, values.data()).clone());
}

// What `value` would be with `to` in the place of `from`.
Value replayed(Value value, Value from, Value to) {
  if (value == from) return to;
  if (value.id() < from.id() || value.node().inputs.empty()) return value;
  std::vector<Value> operands;
  for (size_t i = 0; i < value.node().inputs.size(); ++i)
    operands.push_back(replayed(value.operand(i), from, to));
  return value.builder().add(value.node().op, operands);
}

// `x`, rounded as a layer's `input` is. Both have one shape.
Value rounded_like(Value input, Value x) {
  const Value source = beneath_views(input);
  if (source.as<Dequantize>() == nullptr) return cast(x, input.dtype());
  if (source == input && input.operand(0).as<Quantize>() != nullptr)
    return replayed(input, input.operand(0).operand(0), x);
  Extents blocks = source.as<Dequantize>()->blocks;
  Value scale = source.operand(1);
  Value zero_point = source.operand(2);
  if (source != input) {
    if (product(scale.shape()) != 1) return {};
    blocks.assign(x.rank(), 0);
    scale = reshape(scale, Shape(x.rank(), 1));
    zero_point = reshape(zero_point, scale.shape());
  }
  Builder& b = x.builder();
  return b.add(Dequantize{blocks},
               {b.add(Quantize{blocks}, {x, scale, zero_point}), scale, zero_point});
}

// The layer's result for a new input of the graph: the float model's input to it, flattened.
Value result_alone(const LayerPair& pair, const Translated& translated) {
  const Value input = translated(pair.quantized.anchor->inputs[0]);
  Builder& b = input.builder();
  const std::string name = b.new_symbol() + "_of_layer";
  const Value given = reshape(b.add(Input{name, DType::kF32, {Dim::symbol(name)}}), input.shape());
  const Value x =
      rounded_like(input, given * vector_of(b, pair.rescaling.inputs) + vector_of(b, pair.offsets));
  if (!x) return {};
  const Value anchor = translated(pair.quantized.anchor->output);
  return replayed(translated(pair.quantized.result), anchor,
                  b.add(anchor.node().op, {x, anchor.operand(1)}));
}

// For each pair, its result in the model and its result alone, which is empty if there is none.
Graph quantized_side(const Graph& graph, std::span<const LayerPair> pairs) {
  return extended(graph, [&](const Translated& translated) {
    std::vector<Value> outputs;
    for (const LayerPair& pair : pairs) {
      const Value result = translated(pair.quantized.result);
      if (pair.quantized.is_table()) {
        outputs.insert(outputs.end(), 2, result);
        continue;
      }
      Builder& b = result.builder();
      const Value factors = vector_of(b, pair.rescaling.outputs);
      const Value offsets = vector_of(b, pair.result_offsets);
      const Value alone = result_alone(pair, translated);
      outputs.push_back((result - offsets) / factors);
      outputs.push_back(alone ? (alone - offsets) / factors : vector_of(b, {}));
    }
    return outputs;
  });
}

// For each pair its result; then the input of each that is no table.
Graph reference_side(const Graph& graph, const Graph& quantized, std::span<const LayerPair> pairs) {
  return extended(graph, [&](const Translated& translated) {
    std::vector<Value> outputs;
    for (const LayerPair& pair : pairs) {
      const Value result = translated(pair.reference.result);
      const Dim& width = quantized.type(pair.quantized.result).shape.back();
      outputs.push_back(slice(result, {result.rank() - 1, pair.first_column, width}));
    }
    for (const LayerPair& pair : pairs) {
      if (!pair.reference.is_table())
        outputs.push_back(cast(translated(pair.reference.anchor->inputs[0]), DType::kF32));
    }
    return outputs;
  });
}

}  // namespace

std::vector<LayerEnergies> measure_layers(const Graph& quantized, const Graph& reference,
                                          std::span<const LayerPair> pairs, const Dataset& data,
                                          const Backend& backend, const WatchOptions& options) {
  std::vector<LayerEnergies> energies(pairs.size());
  if (pairs.empty()) return energies;
  const Graph exact = reference_side(reference, quantized, pairs);
  const Graph rounded = quantized_side(quantized, pairs);
  Watcher exact_watcher(exact, outputs_of(exact), backend, options.threads);
  Watcher rounded_watcher(rounded, outputs_of(rounded), backend, options.threads);
  data::Batches batches(data, quantized);
  while (const std::optional<data::Batch> batch = batches.next()) {
    const std::span<const Tensor> wanted =
        exact_watcher.run(inputs_for_reference(*batch, quantized, reference));
    std::vector<Tensor> inputs = batch->inputs;
    for (const Tensor& x : wanted.subspan(pairs.size())) inputs.push_back(x.reshaped({x.size()}));
    const std::span<const Tensor> got = rounded_watcher.run(inputs);
    const Tensor* mask = mask_in(*batch, quantized, options.mask);
    for (size_t i = 0; i < pairs.size(); ++i) {
      const std::vector<int64_t> rows = real_rows(wanted[i], *batch, mask);
      const auto add = [&](const Tensor& result, ErrorEnergy& energy) {
        if (result.size() == wanted[i].size()) energy.add(result, wanted[i], rows);
      };
      add(got[2 * i], energies[i].accumulated);
      add(got[2 * i + 1], energies[i].alone);
    }
    if (options.progress) options.progress(batch->done);
  }
  return energies;
}

}  // namespace quench
