#include "plan/choices.h"

#include <algorithm>
#include <cmath>

namespace quench {

size_t Choices::find(const Step& step, int64_t rows, int threads) const {
  size_t best = 0;
  double best_distance = INFINITY;
  for (const Choice& choice : entries) {
    if (choice.step != step.hash) continue;
    const double octaves =
        std::abs(std::log2(static_cast<double>(rows) / static_cast<double>(choice.rows)));
    const double distance = octaves + (choice.threads == threads ? 0 : 2);
    const auto candidate = std::ranges::find(step.candidates, choice.candidate, &Candidate::name);
    if (!(octaves <= 1) || distance >= best_distance || candidate == step.candidates.end())
      continue;
    best = candidate - step.candidates.begin();
    best_distance = distance;
  }
  return best;
}

}  // namespace quench
