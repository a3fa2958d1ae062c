// Which candidate runs each step: the tuner's findings.
#pragma once

#include "plan/plan.h"

namespace quench {

struct Choice {
  // Step::hash
  uint64_t step = 0;
  // What it was timed with.
  int64_t rows = 0;
  int threads = 1;
  std::string candidate;
};

struct Choices {
  // Backend::machine()
  std::string machine;
  std::vector<Choice> entries;

  // The index of the candidate that won at the nearest number of rows, within a factor of two, and
  // preferably with as many threads. Otherwise 0, the default.
  size_t find(const Step& step, int64_t rows, int threads) const;
  // The same, among candidates of these names.
  size_t find(uint64_t step, std::span<const std::string_view> names, int64_t rows,
              int threads) const;
};

}  // namespace quench
