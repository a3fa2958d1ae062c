#include "quant/repairs/compensate.h"

#include <deque>

#include "base/arrays.h"
#include "quant/calibration/moments.h"
#include "quant/groups.h"
#include "quant/repairs/gptq.h"

namespace quench {
namespace {

constexpr int64_t kBytesAtATime = int64_t{1} << 30;

// Correlations that are estimated from few rows are mostly noise, so they count for less.
float damping_for(int64_t depth, int64_t rows) {
  return 0.01f + 0.2f * static_cast<float>(depth) / static_cast<float>(rows);
}

// The weights times their gains, over their scales.
Tensor in_steps(const Tensor& weights, std::span<const float> gains, const Tensor& scales) {
  Tensor steps = weights.clone();
  const float* divisors = row_of(scales, 0);
  for (int64_t k = 0; k < steps.shape()[0]; ++k) {
    const float gain = gains.empty() ? 1 : gains[k];
    float* row = row_of(steps, k);
    for (int64_t j = 0; j < steps.shape()[1]; ++j) row[j] = row[j] * gain / divisors[j];
  }
  return steps;
}

// The energy of x (rounded - steps) scales.
double error_on(const Tensor& x, const Tensor& steps, const Tensor& rounded, const Tensor& scales,
                Multiplier& multiplier) {
  Tensor differences = rounded.clone();
  add_multiple(row_of(differences, 0), -1, row_of(steps, 0), steps.size());
  const Tensor errors(DType::kF32, {x.shape()[0], steps.shape()[1]});
  multiplier.add_product(errors, 1, x, differences);
  double energy = 0;
  for (int64_t i = 0; i < errors.shape()[0]; ++i) {
    const float* row = row_of(errors, i);
    for (int64_t j = 0; j < errors.shape()[1]; ++j) {
      const double error = double{row[j]} * row_of(scales, 0)[j];
      energy += error * error;
    }
  }
  return energy;
}

// Scales differ from row to row, so errors are passed on in the weights' own units.
std::optional<QuantizedColumns> compensated_groups(const Tensor& weights,
                                                   const WeightsToRound& layer,
                                                   const Moments& moments, Multiplier& multiplier) {
  const int64_t columns = weights.shape()[1];
  const Tensor ones = tensor_of(DType::kF32, {1, columns}, std::vector<double>(columns, 1));
  const Tensor exact = in_steps(weights, layer.gains, ones);
  const Tensor x = moments.held_out(0);
  QuantizedColumns result = quantize_columns(exact, layer.format);
  const double before = error_on(x, exact, dequantized(result), ones, multiplier);
  const auto round_row = [&](int64_t k, std::span<float> wanted) {
    const float* scales = row_of(result.scales, k / result.group);
    uint8_t* values = result.values.mutable_elements<uint8_t>().data() + k * columns;
    for (int64_t j = 0; j < columns; ++j) {
      const float steps = nearest_nibble(wanted[j] / scales[j]);
      values[j] = static_cast<uint8_t>(steps + kNibbleZero);
      wanted[j] = steps * scales[j];
    }
  };
  round_by_rows(exact, moments.sums(0), damping_for(weights.shape()[0], moments.rows()), round_row,
                multiplier);
  if (!(error_on(x, exact, dequantized(result), ones, multiplier) < before)) return std::nullopt;
  return result;
}

std::optional<QuantizedColumns> compensated(const Tensor& weights, const WeightsToRound& layer,
                                            const Moments& moments, Multiplier& multiplier) {
  if (moments.rows() == 0) return std::nullopt;
  if (layer.format.group > 0) return compensated_groups(weights, layer, moments, multiplier);
  const int64_t depth = weights.shape()[0];
  const int64_t width = weights.shape()[1] / moments.groups();
  std::vector<Tensor> values;
  std::vector<Tensor> scales;
  double gain = 0;
  for (int64_t group = 0; group < moments.groups(); ++group) {
    const Tensor own = columns_of(weights, group * width, width);
    std::span<const float> gains = layer.gains;
    if (!gains.empty()) gains = gains.subspan(group * depth, depth);
    const QuantizedColumns nearest = quantize_columns(own, layer.format, gains);
    const Tensor steps = in_steps(own, gains, nearest.scales);
    const Tensor x = moments.held_out(group);
    Tensor rounded = cast(nearest.values, DType::kF32);
    gain += error_on(x, steps, rounded, nearest.scales, multiplier);
    round_to_format(steps, moments.sums(group), damping_for(depth, moments.rows()), layer.format,
                    rounded, multiplier);
    gain -= error_on(x, steps, rounded, nearest.scales, multiplier);
    values.push_back(cast(rounded, layer.format.dtype));
    scales.push_back(nearest.scales);
  }
  if (!(gain > 0)) return std::nullopt;
  return QuantizedColumns{concatenate(values, 1), concatenate(scales, 1)};
}

// As many of the first as fit in memory together.
size_t count_at_a_time(const Graph& graph, std::span<const WeightsToRound> layers) {
  int64_t bytes = 0;
  for (size_t i = 0; i < layers.size(); ++i) {
    bytes += Moments::bytes_for(graph, graph.producer(layers[i].result));
    if (bytes > kBytesAtATime) return i;
  }
  return layers.size();
}

std::deque<Moments> measure_moments(const Graph& graph, std::span<const WeightsToRound> layers,
                                    const Dataset& data, const Backend& backend,
                                    const WatchOptions& options) {
  std::deque<Moments> moments;
  std::vector<ValueId> inputs;
  for (const WeightsToRound& layer : layers) {
    moments.emplace_back(graph, graph.producer(layer.result), layer.gains);
    inputs.push_back(graph.producer(layer.result).inputs[0]);
  }
  Watcher watcher(graph, inputs, backend, options.threads);
  Multiplier multiplier(backend, options.threads);
  data::Batches batches(data, graph);
  while (const std::optional<data::Batch> batch = batches.next()) {
    const std::span<const Tensor> seen = watcher.run(batch->inputs);
    const Tensor* mask = mask_in(*batch, graph, options.mask);
    for (size_t i = 0; i < layers.size(); ++i) moments[i].add(seen[i], *batch, mask, multiplier);
    options.progress(batch->done);
  }
  for (Moments& own : moments) own.finish(multiplier);
  return moments;
}

}  // namespace

std::map<ValueId, QuantizedColumns> round_with_compensation(const Graph& graph,
                                                            std::span<const WeightsToRound> layers,
                                                            const Dataset& data,
                                                            const Backend& backend,
                                                            const WatchOptions& options) {
  std::map<ValueId, QuantizedColumns> results;
  Multiplier multiplier(backend, options.threads);
  for (size_t first = 0, count = 0; first < layers.size(); first += count) {
    count = count_at_a_time(graph, layers.subspan(first));
    // A layer whose moments alone are too large is left to rounding to nearest.
    if (count == 0) {
      count = 1;
      continue;
    }
    WatchOptions pass = options;
    pass.progress = [&](double done) {
      if (!options.progress) return;
      options.progress((static_cast<double>(first) + done * static_cast<double>(count)) /
                       static_cast<double>(layers.size()));
    };
    std::deque<Moments> moments =
        measure_moments(graph, layers.subspan(first, count), data, backend, pass);
    for (const WeightsToRound& layer : layers.subspan(first, count)) {
      const Node& weights = graph.producer(graph.producer(layer.result).inputs[1]);
      if (auto rounded =
              compensated(weights.as<Const>()->plain(), layer, moments.front(), multiplier))
        results[layer.result] = std::move(*rounded);
      moments.pop_front();
    }
  }
  return results;
}

}  // namespace quench
