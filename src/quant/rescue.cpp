#include "quant/rescue.h"

#include <fmt/core.h>

#include <cmath>

#include "base/arrays.h"
#include "quant/insert.h"
#include "quant/knob.h"

namespace quench {
namespace {

// A layer is a culprit if it alone leaves less than this, and makes about a quarter of all the
// noise.
const double kHarmlessDb = knob("Q_HARMLESS", 30);
const double kShareOfNoiseDb = knob("Q_SHARE", 6);
// What run-time scales must gain.
constexpr double kLeastGainDb = 3;
constexpr double kLargestFloatShare = 0.05;
constexpr int kMostRounds = 4;
// For one run of the probe.
constexpr double kProbeMacs = 8e10;
constexpr double kFewestProbes = 4;

// Whether the model would otherwise run a whole batch for each sample.
bool should_join(const Graph& graph, std::span<const Record> samples) {
  const std::vector<const Node*> inputs = graph.inputs();
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Shape& shape = inputs[i]->as<Input>()->shape;
    if (shape.empty() || shape[0] != inputs[0]->as<Input>()->shape[0] ||
        !provably_at_most(2, shape[0]))
      return false;
    for (const Record& sample : samples) {
      if (sample.size() != inputs.size() || sample[i].tensor.rank() == 0 ||
          sample[i].tensor.dtype() != samples[0][i].tensor.dtype() ||
          sample[i].tensor.shape() != samples[0][i].tensor.shape())
        return false;
    }
  }
  return !samples.empty();
}

Record joined(std::span<const Record> samples) {
  Record all = samples[0];
  for (size_t i = 0; i < all.size(); ++i) {
    std::vector<Tensor> pieces;
    for (const Record& sample : samples) pieces.push_back(sample[i].tensor);
    all[i].tensor = concatenate(pieces, 0);
  }
  return all;
}

class Rescue {
 public:
  Rescue(const Graph& graph, const Calibration& calibration, const OutputProbe& probe,
         const Bindings& sizes, Recipe& recipe)
      : graph_(graph), calibration_(calibration), probe_(probe), sizes_(sizes), recipe_(recipe) {
    for (const Layer& layer : recipe.layers) {
      if (layer.kind != Layer::Kind::kProduct) continue;
      spare_macs_ += layer.macs_at(sizes_) * (kLargestFloatShare - (layer.float_reason.empty() ? 0 : 1));
    }
  }

  double run() {
    for (int round = 0;; ++round) {
      std::vector<size_t> layers;
      for (size_t i = 0; i < recipe_.layers.size(); ++i) {
        if (recipe_.layers[i].is_to_be_quantized()) layers.push_back(i);
      }
      const double whole = snr_with(layers);
      if (whole >= kHarmlessDb || round == kMostRounds || !spare_worst(layers, whole)) return whole;
    }
  }

 private:
  double snr_with(std::span<const size_t> layers) const {
    const double snr = probe_.snr_db(insert_quantization(graph_, recipe_, layers));
    if (knob("Q_V", 0) > 0 && !layers.empty()) fmt::print(stderr, "probe {}..{} {} {:.1f}\n", layers.front(), layers.back(), label_of(recipe_.layers[layers[0]].sources), snr);
    return snr;
  }

  // Whether it changed any.
  bool spare_worst(std::span<const size_t> layers, double whole) {
    const auto snr_with_only = [&](std::span<const size_t> positions) {
      std::vector<size_t> some;
      for (const size_t position : positions) some.push_back(layers[position]);
      return some.size() == layers.size() ? whole : snr_with(some);
    };
    const double least = std::clamp(whole + kShareOfNoiseDb, 0.0, kHarmlessDb);
    bool has_changed = false;
    for (const Culprit& culprit : find_culprits(layers.size(), snr_with_only, least)) {
      const size_t index = layers[culprit.layer];
      has_changed |= give_run_time_scales(index, culprit.snr_db) || leave_float(index, culprit.snr_db);
    }
    return has_changed;
  }

  bool give_run_time_scales(size_t index, double snr_db) {
    Layer& layer = recipe_.layers[index];
    if (layer.scaling != Scaling::kStatic) return false;
    const RoundedLayer before = recipe_.rounded[index];
    layer.scaling = Scaling::kRunTime;
    round_layer(graph_, &calibration_, index, recipe_);
    if (snr_with({&index, 1}) > snr_db + kLeastGainDb) {
      layer.run_time_reason =
          fmt::format("with a static scale it alone brings the output down to {:.1f} dB", snr_db);
      return true;
    }
    layer.scaling = Scaling::kStatic;
    recipe_.rounded[index] = before;
    return false;
  }

  bool leave_float(size_t index, double snr_db) {
    Layer& layer = recipe_.layers[index];
    if (layer.macs_at(sizes_) > spare_macs_) return false;
    spare_macs_ -= layer.macs_at(sizes_);
    layer.float_reason =
        fmt::format("in 8 bits it alone brings the output down to {:.1f} dB", snr_db);
    return true;
  }

  const Graph& graph_;
  const Calibration& calibration_;
  const OutputProbe& probe_;
  const Bindings& sizes_;
  Recipe& recipe_;
  double spare_macs_ = 0;
};

}  // namespace

OutputProbe make_probe(const Graph& graph, const Calibration& calibration, double macs,
                       const Backend& backend, int threads) {
  std::vector<Record> samples;
  for (const auto& [hash, sample] : calibration.probes) samples.push_back(sample);
  if (should_join(graph, samples)) samples = {joined(samples)};
  const double count =
      std::clamp<double>(kProbeMacs / std::max(macs, 1.0), kFewestProbes, Calibration::kMostProbes);
  return {graph, Dataset(std::move(samples)), backend, {threads, calibration.mask},
          static_cast<int64_t>(count)};
}

double rescue_layers(const Graph& graph, const Calibration& calibration, const OutputProbe& probe,
                     const Bindings& sizes, Recipe& recipe) {
  return Rescue(graph, calibration, probe, sizes, recipe).run();
}

}  // namespace quench
