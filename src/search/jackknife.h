// The uncertainty of any figure of independent items.
#pragma once

#include <algorithm>
#include <cmath>

#include "quench/measure.h"

namespace quench {

// Student's t distribution has 95% within this. From 3 on it is a series, good to 2%.
inline double student_reach(size_t degrees) {
  if (degrees <= 2) return degrees == 1 ? 12.706 : 4.303;
  const double inverse = 1 / static_cast<double>(degrees);
  return 1.96 + inverse * (2.372 + inverse * (2.823 + inverse * 2.556));
}

// `figure` of all items, with an interval from how it moves as each of at most `most_groups` groups
// of them is left out. There must be two items. An infinite figure is taken as certain.
template <class Item, class Figure>
Estimate jackknife(std::span<const Item> items, size_t most_groups, const Figure& figure) {
  const double value = figure(items);
  if (!std::isfinite(value)) return {value, value, value};
  const size_t groups = std::min(items.size(), most_groups);
  std::vector<double> others;
  for (size_t group = 0; group < groups; ++group) {
    std::vector<Item> rest;
    for (size_t i = 0; i < items.size(); ++i) {
      if (i % groups != group) rest.push_back(items[i]);
    }
    others.push_back(figure(std::span<const Item>(rest)));
  }
  const auto count = static_cast<double>(groups);
  double mean = 0;
  for (const double other : others) mean += other / count;
  double squares = 0;
  for (const double other : others) squares += (other - mean) * (other - mean);
  const double reach = student_reach(groups - 1) * std::sqrt(squares * (count - 1) / count);
  if (!std::isfinite(reach)) return {value, -INFINITY, INFINITY};
  return {value, value - reach, value + reach};
}

}  // namespace quench
