// A scheme for each layer, as text that people edit. docs/budgets.md describes it.
#pragma once

#include "quant/layers.h"
#include "quench/compile.h"

namespace quench {

struct Recipe {
  struct Line {
    // Null for float.
    const Scheme* scheme = nullptr;
    std::string pattern;
    int64_t number = 0;
  };

  // How many of the samples calibrate; by default all.
  std::optional<int64_t> calibration_samples;
  std::vector<Line> lines;

  bool has(DType weights) const {
    return std::ranges::any_of(lines, [&](const Line& line) {
      return line.scheme != nullptr && line.scheme->dtype == weights;
    });
  }
};

Recipe parse_recipe(std::string_view text);

// For each layer, that of the last line that matches it; null for float. Each line must match one.
std::vector<const Scheme*> schemes_for(const Recipe& recipe, std::span<const Layer> layers);

// The one that makes the reported model again, with what was measured in its comments.
std::string print_recipe(const CompileReport& report);

}  // namespace quench
