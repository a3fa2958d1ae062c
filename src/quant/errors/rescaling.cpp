#include "quant/errors/rescaling.h"

#include <algorithm>
#include <cmath>

#include "quant/matrices.h"

namespace quench {
namespace {

// Shares of the weights' energy: a difference that any rounding may leave, and one that none does.
constexpr double kRoundingShare = 2e-4;
constexpr double kForeignShare = 0.25;
constexpr int kRounds = 4;
// How far errors upstream may move a channel's size.
constexpr double kSizeTolerance = 0.1;

// rounded[k][j] * shown[channel]  ~  rows[channel] * exact[k][j] * columns[j]
class Fit {
 public:
  Fit(const Tensor& rounded, const Tensor& exact, int64_t groups, std::span<const float> shown)
      : rows(shown.size(), 1),
        columns(exact.shape()[1], 1),
        rounded_(rounded),
        exact_(exact),
        groups_(groups),
        shown_(shown) {}

  // The share of the energy that the factors do not explain.
  double misfit() const {
    double signal = 0;
    double error = 0;
    for_each_weight([&](int64_t channel, int64_t j, double rounded, double exact) {
      const double difference = rounded - rows[channel] * exact * columns[j];
      signal += rounded * rounded;
      error += difference * difference;
    });
    return error == 0 ? 0 : error / signal;
  }

  // Least squares for one side and then for the other.
  void improve() {
    std::vector<Slope> slopes(columns.size());
    for_each_weight([&](int64_t channel, int64_t j, double rounded, double exact) {
      slopes[j].add(exact * rows[channel], rounded);
    });
    take(slopes, columns);
    slopes.assign(rows.size(), {});
    for_each_weight([&](int64_t channel, int64_t j, double rounded, double exact) {
      slopes[channel].add(exact * columns[j], rounded);
    });
    take(slopes, rows);
  }

  std::vector<float> rows;
  std::vector<float> columns;

 private:
  struct Slope {
    double products = 0;
    double squares = 0;

    void add(double x, double y) {
      products += x * y;
      squares += x * x;
    }
  };

  // Weights that are all zero on either side say nothing.
  static void take(std::span<const Slope> slopes, std::span<float> factors) {
    for (size_t i = 0; i < slopes.size(); ++i) {
      const auto factor = static_cast<float>(slopes[i].products / slopes[i].squares);
      if (std::isnormal(factor)) factors[i] = factor;
    }
  }

  template <class Visit>
  void for_each_weight(const Visit& visit) const {
    const int64_t channels = std::ssize(rows) / groups_;
    const int64_t width = std::ssize(columns) / groups_;
    for (int64_t k = 0; k < exact_.shape()[0]; ++k) {
      const float* rounded = row_of(rounded_, k);
      const float* exact = row_of(exact_, k);
      for (int64_t group = 0; group < groups_; ++group) {
        const int64_t channel = group * channels + k % channels;
        for (int64_t j = group * width; j < (group + 1) * width; ++j)
          visit(channel, j, rounded[j] * shown_[channel], exact[j]);
      }
    }
  }

  const Tensor& rounded_;
  const Tensor& exact_;
  int64_t groups_;
  std::span<const float> shown_;
};

// Of the input channels: as the graphs show them if most have that size, and else as measured.
std::vector<double> input_factors(const Rescaling& rescaling, std::span<const double> energies,
                                  std::span<const double> reference_energies) {
  const std::vector<float>& shown = rescaling.shown_inputs;
  std::vector<double> measured;
  int64_t votes_for_shown = 0;
  for (size_t i = 0; i < shown.size(); ++i) {
    measured.push_back(std::copysign(std::sqrt(energies[i] / reference_energies[i]), shown[i]));
    if (std::isnormal(measured[i]))
      votes_for_shown += std::abs(measured[i] / shown[i] - 1) < kSizeTolerance ? 1 : -3;
  }
  return votes_for_shown >= 0 ? std::vector<double>(shown.begin(), shown.end()) : measured;
}

}  // namespace

std::optional<Rescaling> fit_rescaling(const Tensor& rounded, const Tensor& exact, int64_t groups,
                                       std::span<const float> shown_inputs) {
  Fit fit(rounded, exact, groups, shown_inputs);
  Rescaling rescaling = {{shown_inputs.begin(), shown_inputs.end()}, fit.columns};
  const double as_shown = fit.misfit();
  if (as_shown <= kRoundingShare) return rescaling;
  for (int round = 0; round < kRounds; ++round) fit.improve();
  const double fitted = fit.misfit();
  if (!(fitted < kForeignShare)) return std::nullopt;
  // Free factors take up some of any rounding error.
  if (as_shown <= 2 * fitted + kRoundingShare) return rescaling;
  for (int round = 0; round < 3 * kRounds; ++round) fit.improve();
  for (size_t i = 0; i < fit.rows.size(); ++i) rescaling.inputs[i] /= fit.rows[i];
  rescaling.outputs = fit.columns;
  rescaling.is_as_shown = false;
  return rescaling;
}

void settle(Rescaling& rescaling, int64_t groups, std::span<const double> energies,
            std::span<const double> reference_energies) {
  const int64_t channels = std::ssize(rescaling.inputs) / groups;
  const int64_t width = std::ssize(rescaling.outputs) / groups;
  const std::vector<double> wanted = input_factors(rescaling, energies, reference_energies);
  for (int64_t group = 0; group < groups; ++group) {
    std::vector<float> ratios;
    for (int64_t i = group * channels; i < (group + 1) * channels; ++i) {
      const auto ratio = static_cast<float>(wanted[i] / rescaling.inputs[i]);
      if (std::isnormal(ratio)) ratios.push_back(ratio);
    }
    if (ratios.empty()) continue;
    std::ranges::sort(ratios);
    const float factor = ratios[ratios.size() / 2];
    for (float& input : std::span(rescaling.inputs).subspan(group * channels, channels))
      input *= factor;
    for (float& output : std::span(rescaling.outputs).subspan(group * width, width))
      output *= factor;
  }
}

}  // namespace quench
