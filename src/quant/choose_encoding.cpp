#include "quant/choose_encoding.h"

#include <cmath>

#include "quant/repairs/smoothing.h"

namespace quench {
namespace {

// Of the range that was seen, widest first.
constexpr double kRangeRatios[] = {2, 1.6, 1.35, 1.2, 1.1, 1, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3};
// Room above the largest value costs e4m3 nothing but the finest of its 15 octaves.
constexpr double kFloat8Ratio = 2;
// Clipping is no noise: it takes the same way from the same few tokens, and attention leans on
// those.
constexpr double kClippingPenalty = 4;
// Shifts and factors must each cut the error by more than the sample's noise.
constexpr double kLeastGain = 0.9;

// factor = width ^ activations / weight norm ^ weights
struct Strength {
  float activations = 0;
  float weights = 0;
};
// Those that add up to 1 are SmoothQuant's. The last is a scale for each channel.
constexpr Strength kStrengths[] = {{0.25f, 0.25f}, {0.3f, 0},      {0.5f, 0.5f},
                                   {0.5f, 0},      {0.65f, 0.35f}, {0.75f, 0},
                                   {0.8f, 0.2f},   {0.9f, 0.1f},   {1, 0}};
// What factors may be fitted to samples that cannot be split.
constexpr float kSafeStrength = 0.5f;
// A channel that was silent on the calibration data may not be so later: none counts as smaller
// than one of these shares of the median channel.
constexpr float kSmallestChannels[] = {0.5f, 0.15f, 0.02f};

struct Candidate {
  bool shifts = false;
  Strength strength = {};
  float smallest_channel = 1;
  // Cross-layer equalization: the widths are those of the source's weights.
  bool equalizes = false;
  double ratio = 1;
  double error = INFINITY;
};

Range stretched(const Range& range, double ratio) {
  return ratio < 1 ? range.clipped_at(range.largest() * ratio)
                   : Range{range.low * ratio, range.high * ratio};
}

class Search {
 public:
  Search(const TensorStatistics& statistics, const Distribution& values, const Readers& readers,
         const EncodingOptions& options)
      : statistics_(statistics), values_(values), readers_(readers), options_(options) {
    const std::vector<double>& importances = readers.importances();
    const double largest = std::ranges::max(importances);
    for (const double importance : importances)
      weight_norms_.push_back(largest > 0 ? static_cast<float>(std::sqrt(importance / largest))
                                          : 1);
    weight_norms_ = relative_sizes(weight_norms_, 0.1f);
  }

  ChosenEncoding best() const {
    Candidate chosen = best_factors(false);
    if (options_.may_shift && statistics_.is_split()) {
      const Candidate shifted = best_factors(true);
      if (shifted.error < kLeastGain * chosen.error) chosen = shifted;
    }
    Encoding encoding = fitted(chosen, values_.whole());
    encoding.cover(stretched(range_by(options_.method, values_, encoding), chosen.ratio));
    const std::string_view measured = chosen.ratio < 1 ? "clipped" : "widened";
    const RangeMethod method =
        options_.method == RangeMethod::kAuto ? RangeMethod::kMinMax : options_.method;
    return {encoding, chosen.ratio != 1 ? measured : kRangeMethodNames[static_cast<size_t>(method)],
            chosen.equalizes};
  }

 private:
  Candidate best_factors(bool shifts) const {
    const Candidate plain = measured({shifts});
    Candidate best;
    const auto consider = [&](const Candidate& candidate) {
      if (candidate.error < best.error) best = candidate;
    };
    for (const Strength& strength : kStrengths) {
      if (!statistics_.is_split() && strength.activations > kSafeStrength) continue;
      for (const float smallest : kSmallestChannels)
        consider(measured({shifts, strength, smallest}));
    }
    if (!options_.source_norms.empty()) consider(measured({shifts, {0.5f, 0.5f}, 0.02f, true}));
    return best.error < kLeastGain * plain.error ? best : plain;
  }

  // Without a range.
  Encoding fitted(const Candidate& candidate, const ChannelStatistics& seen) const {
    Encoding encoding = {options_.dtype};
    std::vector<float> widths;
    for (size_t k = 0; k < seen.channels(); ++k) {
      const float centre = options_.dtype == DType::kU8 ? seen.low[k] / 2 + seen.high[k] / 2
                                                        : static_cast<float>(seen.mean(k));
      const float shift = encoding.shifts.emplace_back(candidate.shifts ? centre : 0);
      widths.push_back(std::max(seen.high[k], shift) / 2 - std::min(seen.low[k], shift) / 2);
    }
    encoding.factors = relative_sizes(candidate.equalizes ? options_.source_norms : widths,
                                      candidate.smallest_channel);
    for (size_t k = 0; k < widths.size(); ++k) {
      encoding.factors[k] = std::pow(encoding.factors[k], candidate.strength.activations) /
                            std::pow(weight_norms_[k], candidate.strength.weights);
    }
    return encoding;
  }

  std::span<const double> ratios() const {
    static constexpr double kWhole = 1;
    if (options_.method != RangeMethod::kAuto) return {&kWhole, 1};
    if (options_.dtype != DType::kU8) return {&kFloat8Ratio, 1};
    return statistics_.is_split() ? std::span<const double>(kRangeRatios) : std::span(&kWhole, 1);
  }

  // With its best range.
  Candidate measured(Candidate candidate) const {
    std::vector<std::pair<Encoding, Range>> fits;
    double weight_error = 0;
    for (const ChannelStatistics& half : statistics_.halves) {
      if (half.rows == 0) continue;
      const Encoding encoding = fitted(candidate, half);
      fits.emplace_back(encoding, encoding.range_of(half.low, half.high));
      weight_error += readers_.weight_error(encoding.factors);
    }
    for (const double ratio : ratios()) {
      double error = weight_error;
      for (auto& [encoding, range] : fits) {
        encoding.cover(stretched(range, ratio));
        error += values_.rounding_error(encoding, readers_.importances()) +
                 values_.clipping_error(encoding, readers_.importances()) * kClippingPenalty;
      }
      if (error > candidate.error) break;
      candidate.error = error;
      candidate.ratio = ratio;
    }
    return candidate;
  }

  const TensorStatistics& statistics_;
  const Distribution& values_;
  const Readers& readers_;
  const EncodingOptions& options_;
  std::vector<float> weight_norms_;
};

}  // namespace

ChosenEncoding choose_encoding(const TensorStatistics& statistics, const Distribution& values,
                               const Readers& readers, const EncodingOptions& options) {
  return Search(statistics, values, readers, options).best();
}

}  // namespace quench
