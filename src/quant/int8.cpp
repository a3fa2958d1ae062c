#include "quant/int8.h"

#include <algorithm>

#include "base/arrays.h"
#include "ir/compose.h"
#include "ir/match.h"
#include "ir/rebuild.h"
#include "quant/columns.h"
#include "quant/smoothing.h"

namespace quench {
namespace {

bool is_quantized_product(const Layer& layer) {
  return layer.kind == Layer::Kind::kProduct && layer.float_reason.empty();
}

Extents blocks_by_rows(Value x) {
  Extents blocks(x.rank(), 1);
  blocks.back() = 0;
  return blocks;
}

Value zero_points(Value scales, DType dtype, double value) {
  return broadcast_to(scales.builder().scalar(dtype, value), scales.shape());
}

class Quantizer {
 public:
  Value product(Value x, Value weights, bool chain_bounded, std::span<const float> factors) {
    Builder& b = x.builder();
    if (!factors.empty()) {
      std::vector<double> inverses;
      for (const float factor : factors) inverses.push_back(1 / factor);
      x = x * b.constant(tensor_of(DType::kF32, {std::ssize(inverses)}, inverses));
    }
    const Value scales = b.add(RowScale{chain_bounded}, {x});
    const Value offsets = zero_points(scales, DType::kU8, 128);
    const Value bytes = b.add(Quantize{blocks_by_rows(x)}, {x, scales, offsets});
    const Value rounded = rounded_weights(weights, chain_bounded, factors);
    return b.add(MatMul{},
                 {b.add(Dequantize{blocks_by_rows(x)}, {bytes, scales, offsets}), rounded});
  }

  // Only the rows that are looked up get dequantized.
  Value lookup(Value table, Value indices) {
    Builder& b = table.builder();
    auto& [bytes, scales] = tables_[table.id()];
    if (!bytes) {
      const QuantizedColumns rounded =
          quantize_columns(transposed(*plain_constant(table), {{1, 0}}), {});
      bytes = b.constant(transposed(rounded.values, {{1, 0}}));
      scales = b.constant(rounded.scales.reshaped({rounded.scales.size(), 1}));
    }
    const Value rows = gather(bytes, indices, 0);
    const Value row_scales = gather(scales, indices, 0);
    return b.add(Dequantize{blocks_by_rows(rows)},
                 {rows, row_scales, zero_points(row_scales, DType::kI8, 0)});
  }

 private:
  Value rounded_weights(Value weights, bool chain_bounded, std::span<const float> factors) {
    Value& known = weights_[{weights.id(), chain_bounded, factors.data()}];
    if (known) return known;
    Builder& b = weights.builder();
    const QuantizedColumns rounded =
        quantize_columns(*plain_constant(weights), {chain_bounded, chain_bounded}, factors);
    const Value scales = b.constant(rounded.scales);
    return known = b.add(Dequantize{{0, 1}},
                         {b.constant(rounded.values), scales, zero_points(scales, DType::kI8, 0)});
  }

  // Layers that share weights share their rounding too, unless they are smoothed.
  std::map<std::tuple<ValueId, bool, const float*>, Value> weights_;
  std::map<ValueId, std::pair<Value, Value>> tables_;
};

}  // namespace

std::vector<ValueId> quantized_activations(const Graph& graph, std::span<const Layer> layers) {
  std::set<ValueId> values;
  for (const Layer& layer : layers) {
    if (is_quantized_product(layer)) values.insert(graph.producer(layer.result).inputs[0]);
  }
  return {values.begin(), values.end()};
}

Smoothing smooth_layers(const Graph& graph, std::span<const Layer> layers,
                        const Calibration& calibration, int threads) {
  Smoothing smoothing;
  for (const Layer& layer : layers) smoothing[layer.result] = {};
  std::vector<std::exception_ptr> errors(layers.size());
  ThreadPool(threads).parallel_for(std::ssize(layers), [&](int64_t index, int /*thread*/) {
    const Layer& layer = layers[index];
    if (!is_quantized_product(layer)) return;
    const Node& node = graph.producer(layer.result);
    try {
      smoothing.at(layer.result) =
          choose_smoothing(calibration.statistics.at(node.inputs[0]),
                           graph.producer(node.inputs[1]).as<Const>()->stored, layer.chain_bounded);
    } catch (...) {
      errors[index] = std::current_exception();
    }
  });
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
  std::erase_if(smoothing, [](const auto& entry) { return entry.second.empty(); });
  return smoothing;
}

Graph quantize_int8(const Graph& graph, std::span<const Layer> layers, const Smoothing& smoothing) {
  std::map<ValueId, const Layer*> chosen;
  for (const Layer& layer : layers) {
    if (layer.float_reason.empty()) chosen[layer.result] = &layer;
  }
  Quantizer quantizer;
  const std::vector<float> none;
  return rebuild(graph, [&](Builder& /*b*/, const Node& node, std::span<const Value> operands) {
    if (!chosen.contains(node.output)) return Value();
    if (node.as<Gather>() != nullptr) return quantizer.lookup(operands[0], operands[1]);
    return quantizer.product(operands[0], operands[1], chosen.at(node.output)->chain_bounded,
                             smoothing.contains(node.output) ? smoothing.at(node.output) : none);
  });
}

}  // namespace quench
