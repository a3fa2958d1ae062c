#include "report/chart.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace quench::report {
namespace {

constexpr double kWidth = 1000;
constexpr double kLeft = 64;
constexpr double kRight = 24;
constexpr double kTop = 14;
constexpr double kBottom = 46;

// From values to the places between `start` and `end`.
class Scale {
 public:
  Scale(const Axis& axis, std::vector<double> values, double start, double end)
      : is_logarithmic_(axis.is_logarithmic), start_(start), end_(end) {
    if (axis.has_zero || values.empty()) values.push_back(is_logarithmic_ ? 1 : 0);
    low_ = warped(std::ranges::min(values));
    high_ = warped(std::ranges::max(values));
    const double margin = high_ - low_ > 1e-9 * std::abs(high_)
                              ? (high_ - low_) * 0.06
                              : std::max(std::abs(high_) / 10, 0.5);
    if (!axis.has_zero || low_ < 0) low_ -= margin;
    high_ += margin;
  }

  double operator()(double value) const {
    return start_ + (end_ - start_) * std::clamp((warped(value) - low_) / (high_ - low_), 0.0, 1.0);
  }

  std::vector<double> ticks() const {
    std::vector<double> ticks;
    if (is_logarithmic_) {
      for (int power = static_cast<int>(std::floor(low_)); power <= high_; ++power) {
        for (const double factor : {1, 2, 5}) {
          const double tick = factor * std::pow(10, power);
          if ((factor == 1 || high_ - low_ < 3) && warped(tick) >= low_ && warped(tick) <= high_)
            ticks.push_back(tick);
        }
      }
      return ticks;
    }
    const double least = (high_ - low_) / 8;
    const double unit = std::pow(10, std::floor(std::log10(least)));
    const double step = unit * (least <= 2 * unit ? 2 : least <= 5 * unit ? 5 : 10);
    const double first = std::ceil(low_ / step);
    for (int i = 0; (first + i) * step <= high_; ++i) ticks.push_back((first + i) * step);
    return ticks;
  }

 private:
  double warped(double value) const { return is_logarithmic_ ? std::log10(value) : value; }

  bool is_logarithmic_;
  double start_;
  double end_;
  double low_ = 0;
  double high_ = 0;
};

Html stroke(std::string_view kind, double x1, double y1, double x2, double y2) {
  return element(
      fmt::format("path class={} d='M{:.1f} {:.1f}L{:.1f} {:.1f}'", kind, x1, y1, x2, y2), {});
}

Html label(double x, double y, std::string_view attributes, const std::string& text) {
  return element(fmt::format("text x={:.1f} y={:.1f} {}", x, y, attributes), text);
}

struct Frame {
  Scale x;
  Scale y;
  double floor = 0;

  Html grid(const Axis& across, const Axis& up) const {
    Html html;
    for (const double tick : x.ticks()) {
      html += stroke("grid", x(tick), kTop, x(tick), floor) +
              label(x(tick), floor + 18, "text-anchor=middle", fmt::format("{:g}", tick));
    }
    for (const double tick : y.ticks()) {
      html += stroke("grid", kLeft, y(tick), kWidth - kRight, y(tick)) +
              label(kLeft - 8, y(tick) + 4, "text-anchor=end", fmt::format("{:g}", tick));
    }
    return html +
           label((kLeft + kWidth - kRight) / 2, floor + 40, "text-anchor=middle", across.title) +
           label(-(kTop + floor) / 2, 13, "text-anchor=middle transform=rotate(-90)", up.title);
  }

  Html mark(Mark kind, const Point& point) const {
    const double across = x(point.x);
    const double up = y(point.y);
    if (kind == Mark::kLevel) return stroke("guide", kLeft, up, kWidth - kRight, up);
    if (kind == Mark::kUpright) return stroke("guide", across, kTop, across, floor);
    const Html tip = point.tip.empty() ? Html() : element("title", point.tip);
    if (kind == Mark::kBars) {
      const double left = x(point.x - 0.4);
      return element(fmt::format("rect x={:.1f} y={:.1f} width={:.1f} height={:.1f}", left, up,
                                 std::max(x(point.x + 0.4) - left, 0.5), floor - up),
                     tip);
    }
    Html html =
        element(fmt::format("circle cx={:.1f} cy={:.1f} r={:.1f}", across, up, point.radius), tip);
    if (point.reach) html += stroke("line", x(point.reach->first), up, x(point.reach->second), up);
    if (point.note.empty()) return html;
    const bool is_right = across > kWidth * 0.7;
    return html + label(across + (is_right ? -10 : 10), up - 10,
                        is_right ? "class=note text-anchor=end" : "class=note", point.note);
  }

  Html draw(const Series& series) const {
    Html html;
    if (series.mark == Mark::kLine) {
      std::string places;
      for (const Point& point : series.points)
        places += fmt::format("{:.1f},{:.1f} ", x(point.x), y(point.y));
      html = element(fmt::format("polyline class=line points='{}'", places), {});
    } else {
      for (const Point& point : series.points) html += mark(series.mark, point);
    }
    return element(fmt::format("g class=c{}", series.colour), html);
  }
};

bool can_show(const Axis& axis, double value) {
  return std::abs(value) < 1e100 && (!axis.is_logarithmic || value > 0);
}

}  // namespace

Html chart(const Axis& x, const Axis& y, std::vector<Series> all, double height) {
  std::vector<double> xs;
  std::vector<double> ys;
  Html legend;
  for (Series& series : all) {
    std::erase_if(series.points, [&](const Point& point) {
      return !can_show(x, point.x) || !can_show(y, point.y);
    });
    for (const Point& point : series.points) {
      if (series.mark != Mark::kLevel) xs.push_back(point.x);
      if (series.mark != Mark::kUpright) ys.push_back(point.y);
      if (series.mark == Mark::kBars) xs.insert(xs.end(), {point.x - 0.5, point.x + 0.5});
      if (point.reach && can_show(x, point.reach->first) && can_show(x, point.reach->second))
        xs.insert(xs.end(), {point.reach->first, point.reach->second});
    }
    if (series.name.empty() || series.points.empty()) continue;
    legend +=
        element(fmt::format("span class=c{}", series.colour), element("i", {}) + series.name) + " ";
  }
  if (xs.empty() || ys.empty()) return {};
  const double floor = height - kBottom;
  const Frame frame = {{x, xs, kLeft, kWidth - kRight}, {y, ys, floor, kTop}, floor};
  Html html = frame.grid(x, y);
  for (const Series& series : all) html += frame.draw(series);
  return element("p class=legend", legend) +
         element("div class=scroll",
                 element(fmt::format("svg role=img viewBox='0 0 {} {}'", kWidth, height),
                         element("title", y.title + " against " + x.title) + html));
}

Html range_strip(std::span<const float> lows, std::span<const float> highs) {
  constexpr double kStripWidth = 240;
  constexpr double kHeight = 70;
  const Scale y({.has_zero = true}, {std::ranges::min(lows), std::ranges::max(highs)}, kHeight, 0);
  const double width = kStripWidth / static_cast<double>(lows.size());
  Html strokes;
  for (size_t i = 0; i < lows.size(); ++i) {
    strokes += element(fmt::format("rect x={:.1f} y={:.1f} width={:.1f} height={:.1f}",
                                   width * static_cast<double>(i), y(highs[i]), width * 0.8,
                                   std::max(y(lows[i]) - y(highs[i]), 0.6)),
                       {});
  }
  return element(fmt::format("svg viewBox='0 0 {} {}'", kStripWidth, kHeight),
                 stroke("grid", 0, y(0), kStripWidth, y(0)) + element("g class=c0", strokes));
}

}  // namespace quench::report
