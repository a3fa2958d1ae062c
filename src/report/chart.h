// Charts in SVG.
#pragma once

#include <optional>

#include "report/html.h"

namespace quench::report {

struct Axis {
  std::string title;
  bool is_logarithmic = false;
  bool has_zero = false;
};

struct Point {
  double x = 0;
  double y = 0;
  // Shown while it is pointed at.
  std::string tip = {};
  double radius = 3.5;
  // Shown beside it.
  std::string note = {};
  // The ends of an error bar along x.
  std::optional<std::pair<double, double>> reach = {};
};

enum class Mark {
  kDots,
  kLine,
  // One unit of x wide.
  kBars,
  // A dashed line across the chart, at its one point's y or x.
  kLevel,
  kUpright,
};

inline constexpr int kColours = 5;
inline constexpr int kGrey = kColours - 1;

struct Series {
  // One without a name is not in the legend.
  std::string name;
  Mark mark = Mark::kDots;
  int colour = 0;
  // Those that the axes cannot show are left out.
  std::vector<Point> points = {};
};

// Empty if there is nothing to show.
Html chart(const Axis& x, const Axis& y, std::vector<Series> all, double height = 300);

// For each of a row of items, an upright stroke between its ends.
Html range_strip(std::span<const float> lows, std::span<const float> highs);

}  // namespace quench::report
