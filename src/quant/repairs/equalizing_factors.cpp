#include "quant/repairs/equalizing_factors.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/arrays.h"
#include "quant/errors/layer_parts.h"

namespace quench {
namespace {

constexpr int kRounds = 8;
constexpr double kLargestFactor = 256;
// No channel counts as having less than this share of its layer's mean energy.
constexpr double kSmallestEnergy = 1e-4;
// Weights say only roughly how large a channel is, so the estimated error must fall to this share.
// At one half, small depthwise detectors lose a decibel.
constexpr double kLeastGain = 0.15;

struct ClassedLayer {
  const Node* node = nullptr;
  std::span<const float> weights;
  // The class of each input channel, and of each column.
  Extents inputs;
  Extents outputs;
  std::vector<double> biases;
};

// Each over their mean.
std::vector<double> relative(std::vector<double> energies) {
  const double mean = std::reduce(energies.begin(), energies.end()) / std::ssize(energies);
  for (double& energy : energies) energy = mean > 0 ? energy / mean + kSmallestEnergy : 1;
  return energies;
}

class Equalizer {
 public:
  Equalizer(const Graph& graph, const ChannelClasses& classes)
      : graph_(graph), factors_(classes.count, 1) {
    std::vector<bool> is_read(classes.count);
    for (const Node& node : graph.nodes) {
      if (node.as<Map>() != nullptr && node.as<Map>()->op == ScalarOp::kAdd) note_bias(node);
      const Tensor* weights = rescalable_weights(graph, node);
      if (weights == nullptr || !graph.type(node.inputs[0]).shape.back().is_constant()) continue;
      ClassedLayer layer = {&node, weights->elements<float>(), classes_of(classes, node.inputs[0]),
                            classes_of(classes, node.output),
                            std::vector<double>(weights->shape()[1])};
      for (const int64_t member : layer.inputs) is_read[member] = true;
      layers_.push_back(std::move(layer));
    }
    is_read[ChannelClasses::kFixed] = false;
    const auto can_change = [&](int64_t member) -> bool { return is_read[member]; };
    std::erase_if(layers_, [&](const ClassedLayer& layer) {
      return std::ranges::none_of(layer.inputs, can_change) &&
             std::ranges::none_of(layer.outputs, can_change);
    });
  }

  std::vector<double> choose() && {
    for (int round = 0; round < kRounds; ++round) improve();
    keep_what_helps();
    return std::move(factors_);
  }

 private:
  // For each class: of the weights that make it, and of those that read it.
  struct Energies {
    std::vector<double> made;
    std::vector<double> read;
  };

  Extents classes_of(const ChannelClasses& classes, ValueId value) const {
    const int64_t channels = graph_.type(value).shape.back().constant();
    const std::optional<Tensor>& own = classes.of_value[value];
    if (own && own->size() == own->shape().back() && own->size() == channels)
      return to_integers(*own);
    Extents same(channels, own ? own->elements<int64_t>()[0] : ChannelClasses::kFixed);
    return same;
  }

  // A channel with small weights may still be large through its bias.
  void note_bias(const Node& sum) {
    for (size_t side = 0; side < 2; ++side) {
      const auto result_of = [](const ClassedLayer& own) { return own.node->output; };
      const auto layer = std::ranges::lower_bound(layers_, sum.inputs[side], {}, result_of);
      const ValueId other = sum.inputs[1 - side];
      if (layer == layers_.end() || result_of(*layer) != sum.inputs[side] ||
          !is_channel_constant(graph_, other))
        continue;
      const std::vector<double> values =
          to_doubles(graph_.producer(graph_.beneath_views(other)).as<Const>()->stored);
      for (size_t j = 0; j < layer->biases.size(); ++j) {
        const double bias = values[j % values.size()];
        layer->biases[j] = std::isfinite(bias) ? bias : 0;
      }
    }
  }

  std::vector<double> squared_factors(const Extents& members, double power) const {
    std::vector<double> squares;
    for (const int64_t member : members) squares.push_back(std::pow(factors_[member], 2 * power));
    return squares;
  }

  // With the factors so far.
  Energies energies() const {
    Energies all = {std::vector<double>(factors_.size()), std::vector<double>(factors_.size())};
    for (const ClassedLayer& layer : layers_) {
      const std::vector<double> row_gains = squared_factors(layer.inputs, 1);
      const std::vector<double> column_gains = squared_factors(layer.outputs, -1);
      std::vector<double> rows(row_gains.size());
      std::vector<double> columns(column_gains.size());
      for_each_weight(graph_, *layer.node, [&](int64_t index, int64_t channel, int64_t column) {
        const double weight = layer.weights[index];
        const double energy = weight * weight * row_gains[channel] * column_gains[column];
        rows[channel] += energy;
        columns[column] += energy;
      });
      for (size_t j = 0; j < columns.size(); ++j)
        columns[j] += layer.biases[j] * layer.biases[j] * column_gains[j];
      add_to_classes(relative(std::move(rows)), layer.inputs, all.read);
      add_to_classes(relative(std::move(columns)), layer.outputs, all.made);
    }
    return all;
  }

  static void add_to_classes(std::span<const double> energies, const Extents& members,
                             std::span<double> sums) {
    for (size_t i = 0; i < members.size(); ++i) sums[members[i]] += energies[i];
  }

  void improve() {
    const Energies now = energies();
    for (size_t member = 1; member < factors_.size(); ++member) {
      if (now.read[member] == 0 || now.made[member] == 0) continue;
      factors_[member] =
          std::clamp(factors_[member] * std::pow(now.made[member] / now.read[member], 0.25),
                     1 / kLargestFactor, kLargestFactor);
    }
  }

  // The layer's error with the factors, over that without. The largest channel sets the step of
  // all, and each passes that step on in proportion to the weights that read it.
  double error_ratio(const ClassedLayer& layer, const Energies& now) const {
    const auto error_with = [&](double power) {
      const std::vector<double> gains = squared_factors(layer.inputs, power);
      double largest = 0;
      double read = 0;
      for (size_t i = 0; i < gains.size(); ++i) {
        const int64_t member = layer.inputs[i];
        const bool is_fixed = member == ChannelClasses::kFixed;
        largest = std::max(largest, (is_fixed ? 1 : now.made[member]) * gains[i]);
        read += (is_fixed ? 1 : now.read[member]) / gains[i];
      }
      return largest * read;
    };
    return error_with(0) / error_with(1);
  }

  // A class keeps its factor if some layer that reads it gains clearly, and they gain in the mean.
  void keep_what_helps() {
    const Energies now = energies();
    std::vector<double> best(factors_.size(), 1);
    std::vector<double> excess(factors_.size());
    for (const ClassedLayer& layer : layers_) {
      const double ratio = error_ratio(layer, now);
      for (const int64_t member : layer.inputs) {
        best[member] = std::min(best[member], ratio);
        excess[member] += ratio - 1;
      }
    }
    for (size_t member = 0; member < factors_.size(); ++member) {
      if (!(best[member] < kLeastGain && excess[member] < 0)) factors_[member] = 1;
    }
  }

  const Graph& graph_;
  std::vector<ClassedLayer> layers_;
  std::vector<double> factors_;
};

}  // namespace

std::vector<double> equalizing_factors(const Graph& graph, const ChannelClasses& classes) {
  return Equalizer(graph, classes).choose();
}

}  // namespace quench
