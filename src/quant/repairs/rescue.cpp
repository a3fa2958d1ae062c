#include "quant/repairs/rescue.h"

#include <fmt/core.h>

#include <cmath>

#include "quant/insert.h"

namespace quench {
namespace {

// A model at least this good is left alone: sparing a layer costs speed.
constexpr double kGoodDb = 26;
// A culprit alone makes about a third of all the noise.
constexpr double kShareOfNoiseDb = 5;
// Layers with less of all multiply-adds, such as those of a classifier's last token, cost little
// in float. Together they must gain this much.
constexpr double kTinyShare = 0.001;
constexpr double kLeastTinyGainDb = 0.7;
// What run-time scales must gain.
constexpr double kLeastGainDb = 3;
constexpr double kLargestFloatShare = 0.05;
constexpr int kMostRounds = 4;
// No further round starts after this many runs of the probe.
constexpr size_t kMostTrials = 32;
// For one run of the probe.
constexpr double kProbeMacs = 1e11;

class Rescue {
 public:
  Rescue(const Graph& graph, const Calibration& calibration, const OutputProbe& probe,
         const Bindings& sizes, Quantization& quantization)
      : graph_(graph),
        calibration_(calibration),
        probe_(probe),
        sizes_(sizes),
        quantization_(quantization) {
    for (size_t i = 0; i < quantization.layers.size(); ++i) {
      const Layer& layer = quantization.layers[i];
      if (layer.is_to_be_quantized()) layers_.push_back(i);
      if (layer.kind != Layer::Kind::kProduct) continue;
      spare_macs_ +=
          layer.macs_at(sizes_) * (kLargestFloatShare - (layer.float_reason.empty() ? 0 : 1));
    }
  }

  double run() {
    for (int round = 0; round < kMostRounds && snr_with(layers_) < kGoodDb; ++round) {
      if (trials_ >= kMostTrials || !spare_culprits()) break;
    }
    if (snr_with(layers_) < kGoodDb) spare_tiny_layers();
    return snr_with(layers_);
  }

 private:
  double snr_with(std::span<const size_t> layers) {
    const auto [known, is_new] = measured_.try_emplace({layers.begin(), layers.end()});
    trials_ += is_new;
    if (is_new) known->second = probe_.snr_db(insert_quantization(graph_, quantization_, layers));
    return known->second;
  }

  void forget(size_t index) {
    std::erase_if(measured_, [&](const auto& entry) {
      return std::ranges::binary_search(entry.first, index);
    });
  }

  // Whether it changed any.
  bool spare_culprits() {
    const auto snr_with_only = [&](std::span<const size_t> positions) {
      std::vector<size_t> some;
      for (const size_t position : positions) some.push_back(layers_[position]);
      return snr_with(some);
    };
    const double least = std::clamp(snr_with(layers_) + kShareOfNoiseDb, 0.0, kGoodDb);
    bool has_changed = false;
    for (const auto& [position, snr_db] : find_culprits(layers_.size(), snr_with_only, least)) {
      const size_t index = layers_[position];
      if (!quantization_.layers[index].is_to_be_quantized()) continue;
      if (!give_8_bits(index, snr_db) && !give_run_time_scales(index, snr_db) &&
          !leave_float(index, snr_db))
        continue;
      forget(index);
      has_changed = true;
    }
    return has_changed;
  }

  void spare_tiny_layers() {
    const double most = total_macs(quantization_.layers, sizes_) * kTinyShare;
    std::vector<size_t> tiny;
    std::vector<size_t> others;
    double macs = 0;
    for (const size_t index : layers_) {
      const Layer& layer = quantization_.layers[index];
      const bool is_tiny = layer.is_product_to_quantize() && layer.macs_at(sizes_) < most;
      (is_tiny ? tiny : others).push_back(index);
      macs += is_tiny ? layer.macs_at(sizes_) : 0;
    }
    const double gain = macs <= spare_macs_ ? snr_with(others) - snr_with(layers_) : 0;
    if (!(gain >= kLeastTinyGainDb)) return;
    for (const size_t index : tiny) {
      quantization_.layers[index].float_reason =
          fmt::format("the smallest layers gain {:.1f} dB in float, and cost little", gain);
    }
    layers_ = others;
  }

  bool give_8_bits(size_t index, double snr_db) {
    Layer& layer = quantization_.layers[index];
    if (layer.group == 0 || layer.macs_at(sizes_) > spare_macs_) return false;
    spare_macs_ -= layer.macs_at(sizes_);
    layer.group = 0;
    layer.scaling = Scaling::kRunTime;
    layer.wide_reason =
        fmt::format("in 4 bits it alone brings the output down to {:.1f} dB", snr_db);
    round_layer(graph_, &calibration_, index, quantization_);
    return true;
  }

  bool give_run_time_scales(size_t index, double snr_db) {
    Layer& layer = quantization_.layers[index];
    if (layer.scaling != Scaling::kStatic) return false;
    const RoundedLayer before = quantization_.rounded[index];
    layer.scaling = Scaling::kRunTime;
    round_layer(graph_, &calibration_, index, quantization_);
    if (probe_.snr_db(insert_quantization(graph_, quantization_, {&index, 1})) >
        snr_db + kLeastGainDb) {
      layer.run_time_reason =
          fmt::format("with a static scale it alone brings the output down to {:.1f} dB", snr_db);
      return true;
    }
    layer.scaling = Scaling::kStatic;
    quantization_.rounded[index] = before;
    return false;
  }

  bool leave_float(size_t index, double snr_db) {
    Layer& layer = quantization_.layers[index];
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
  Quantization& quantization_;
  double spare_macs_ = 0;
  size_t trials_ = 0;
  // Spared layers stay in this list, so that its halves are those that were measured before.
  std::vector<size_t> layers_;
  std::map<std::vector<size_t>, double> measured_;
};

}  // namespace

size_t probes_for(double macs) {
  return static_cast<size_t>(std::clamp<double>(kProbeMacs / std::max(macs, 1.0), kFewestProbes,
                                                Calibration::kMostProbes));
}

double rescue_layers(const Graph& graph, const Calibration& calibration, const OutputProbe& probe,
                     const Bindings& sizes, Quantization& quantization) {
  return Rescue(graph, calibration, probe, sizes, quantization).run();
}

}  // namespace quench
