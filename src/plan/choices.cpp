#include "plan/choices.h"

#include <algorithm>
#include <cmath>

namespace quench {

size_t Choices::find(const Step& step, int64_t rows, int threads) const {
  std::vector<std::string_view> names;
  for (const Candidate& candidate : step.candidates) names.emplace_back(candidate.name);
  return find(step.hash, names, rows, threads);
}

size_t Choices::find(uint64_t step, std::span<const std::string_view> names, int64_t rows,
                     int threads) const {
  size_t best = 0;
  double best_distance = INFINITY;
  for (const Choice& choice : entries) {
    if (choice.step != step) continue;
    const double octaves =
        std::abs(std::log2(static_cast<double>(rows) / static_cast<double>(choice.rows)));
    const double distance = octaves + (choice.threads == threads ? 0 : 2);
    const auto candidate = std::ranges::find(names, choice.candidate);
    if (!(octaves <= 1) || distance >= best_distance || candidate == names.end()) continue;
    best = candidate - names.begin();
    best_distance = distance;
  }
  return best;
}

}  // namespace quench
