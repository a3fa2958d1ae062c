#include "quant/calibrate.h"

#include <algorithm>

#include "base/arrays.h"
#include "base/text.h"
#include "data/batches.h"
#include "lower/lower.h"
#include "plan/runner.h"

namespace quench {
namespace {

bool has_finite_value(const Tensor& input) {
  return input.size() == 0 ||
         std::ranges::any_of(to_doubles(input), [](double value) { return std::isfinite(value); });
}

// A batch of several samples is divided between the halves; single samples take turns.
void observe(const Tensor& tensor, const data::Batch& batch, int64_t samples_before,
             SplitStatistics& halves) {
  const std::span<const float> values = tensor.elements<float>();
  const int64_t channels = tensor.shape().back();
  const int64_t rows = tensor.size() / channels;
  const int64_t first_rows = batch.samples > 1 ? rows * (batch.samples / 2) / batch.rows : rows;
  halves[samples_before % 2].add(values.first(first_rows * channels), channels);
  halves[1 - samples_before % 2].add(values.subspan(first_rows * channels), channels);
}

}  // namespace

Calibration calibrate(const Graph& graph, std::span<const ValueId> values, const Dataset& data,
                      const Backend& backend, const CalibrationOptions& options) {
  Graph watched = graph;
  watched.outputs.clear();
  for (const ValueId value : values) watched.outputs.push_back({std::to_string(value), value});
  const Plan plan = lower(std::move(watched), backend);
  const Choices untuned;
  Runner runner(plan, untuned, options.threads);

  Calibration calibration;
  const std::vector<const Node*> inputs = graph.inputs();
  std::vector<bool> was_finite(inputs.size());
  data::Batches batches(data, graph);
  while (const std::optional<data::Batch> batch = batches.next()) {
    const std::span<const Tensor> results = runner.run(batch->inputs);
    for (size_t i = 0; i < values.size(); ++i) {
      observe(results[i], *batch, calibration.samples, calibration.statistics[values[i]]);
    }
    for (size_t i = 0; i < inputs.size(); ++i)
      was_finite[i] = was_finite[i] || has_finite_value(batch->inputs[i]);
    calibration.samples += batch->samples;
    if (options.progress) options.progress(batch->done);
  }
  if (calibration.samples == 0) fail(ErrorCode::kInvalidInput, "it has no samples");
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!was_finite[i])
      fail(ErrorCode::kInvalidInput, "input {} has no finite value",
           quote(inputs[i]->as<Input>()->name));
  }
  return calibration;
}

}  // namespace quench
