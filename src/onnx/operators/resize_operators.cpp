// Which axes Resize and Upsample change, and to what sizes.
#include <algorithm>

#include "base/arrays.h"
#include "base/fail.h"
#include "base/text.h"
#include "ir/compose.h"
#include "ir/match.h"
#include "ir/run_time_sizes.h"
#include "onnx/arguments.h"
#include "onnx/operators/convolution_operators.h"
#include "onnx/operators/interpolation.h"

namespace quench::onnx {
namespace {

using enum ScalarOp;

bool is_given(const OnnxNode& node, size_t input) {
  return node.has_input(input) && product(node.input(input).shape()) != 0;
}

Value list_of(Value values, size_t count, std::string_view what) {
  need_rank(values, 1);
  return with_size(values, 0, static_cast<int64_t>(count), what);
}

// In f64.
Value element(Value list, size_t index) {
  return cast(reshape(slice(list, {0, static_cast<int64_t>(index), 1}), {}), DType::kF64);
}

// In the order of the scales or sizes.
Extents resized_axes(const OnnxNode& node) {
  const int rank = node.input(0).rank();
  Extents axes = node.integers("axes", {});
  if (axes.empty()) return axes_from(0, rank);
  resolve_axes(axes, rank);
  for (int64_t& axis : axes) axis = resolve_axis(axis, rank);
  return axes;
}

// Scales such as 2 or 0.5 keep a symbolic size a formula.
std::optional<Dim> exactly_scaled(const Dim& size, Value scale) {
  constexpr double kLargest = 1024;
  const std::optional<double> known = uniform_value(scale);
  if (!known) return std::nullopt;
  if (!(*known > 0) || std::isinf(*known)) {
    fail(ErrorCode::kInvalidModel, "a scale is {}, but must be positive and finite", *known);
  }
  for (int64_t parts = 1; parts <= kLargest && *known <= kLargest; parts *= 2) {
    const double whole = *known * static_cast<double>(parts);
    if (whole == std::floor(whole)) return floor_div(size * static_cast<int64_t>(whole), parts);
  }
  return std::nullopt;
}

// In f32, where 10 * 0.7 is 7.
Shape scaled_sizes(const Shape& before, Value scales) {
  Builder& b = scales.builder();
  const Value is_valid = map(kAnd, map(kLess, filled(scales, 0), scales),
                             map(kLess, scales, filled(scales, INFINITY)));
  const Value products =
      select(is_valid, cast(sizes_value(b, before), DType::kF32) * scales, filled(scales, 0));
  Shape sizes = sizes_in(
      concat({{cast(products, DType::kI64), row_reduce(kMin, cast(is_valid, DType::kI64))}}, 0));
  b.require({Check::Relation::kAtMost, 1, sizes.back(), "each scale must be positive and finite"});
  sizes.pop_back();
  return sizes;
}

std::vector<ResizedAxis> by_scales(Value x, const Extents& axes, Value scales) {
  Builder& b = x.builder();
  scales = cast(list_of(scales, axes.size(), "the list of scales"), DType::kF32);
  Shape before;
  for (const int64_t axis : axes) before.push_back(x.dim(axis));
  std::optional<Shape> computed;
  std::vector<ResizedAxis> resized;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Value scale = element(scales, i);
    const std::optional<Dim> exact = exactly_scaled(before[i], scale);
    if (!exact && !computed) computed = scaled_sizes(before, scales);
    resized.push_back({axes[i], exact ? *exact : (*computed)[i], scale, b.scalar(DType::kF64, 1)});
  }
  return resized;
}

// One scale for all axes: the least or the greatest that the sizes ask for.
void keep_aspect_ratio(Value x, bool not_larger, std::vector<ResizedAxis>& resized) {
  Value numerator = resized[0].numerator;
  Value denominator = resized[0].denominator;
  for (const ResizedAxis& next : resized) {
    const Value is_less = map(kLess, next.numerator * denominator, numerator * next.denominator);
    const Value wins = not_larger ? is_less : map(kNot, is_less);
    numerator = select(wins, next.numerator, numerator);
    denominator = select(wins, next.denominator, denominator);
  }
  Shape before;
  for (const ResizedAxis& next : resized) before.push_back(x.dim(next.axis));
  const Value sizes = cast(sizes_value(x.builder(), before), DType::kF64);
  const Shape after =
      sizes_in(cast(map(kFloor, sizes * numerator / denominator + 0.5), DType::kI64));
  for (size_t i = 0; i < resized.size(); ++i)
    resized[i] = {resized[i].axis, after[i], numerator, denominator};
}

std::vector<ResizedAxis> by_sizes(const OnnxNode& node, const Extents& axes) {
  const Value x = node.input(0);
  Builder& b = x.builder();
  const Shape sizes = sizes_in(list_of(node.input(3), axes.size(), "the list of sizes"));
  std::vector<ResizedAxis> resized;
  for (size_t i = 0; i < axes.size(); ++i) {
    b.require({Check::Relation::kAtMost, 0, sizes[i], "a size is negative"});
    const bool stays = sizes[i] == x.dim(axes[i]);
    resized.push_back({axes[i], sizes[i], size_value(b, stays ? 1 : sizes[i], DType::kF64),
                       size_value(b, stays ? 1 : x.dim(axes[i]), DType::kF64)});
  }
  const std::string_view policy = node.text("keep_aspect_ratio_policy", "stretch");
  if (resized.empty()) return resized;
  if (policy == "not_larger" || policy == "not_smaller") {
    keep_aspect_ratio(x, policy == "not_larger", resized);
  } else if (policy != "stretch") {
    fail(ErrorCode::kInvalidModel, "there is no keep_aspect_ratio_policy {}", quote(policy));
  }
  return resized;
}

bool changes_nothing(Value x, const ResizedAxis& resized) {
  const bool takes_all = !resized.roi_start || (uniform_value(resized.roi_start) == 0 &&
                                                uniform_value(resized.roi_end) == 1);
  return takes_all && resized.size == x.dim(resized.axis) &&
         uniform_value(resized.numerator / resized.denominator) == 1;
}

Value resize_along(const OnnxNode& node, std::vector<ResizedAxis> axes) {
  const Value input = node.input(0);
  const DType dtype = input.dtype();
  const bool is_nearest = node.text("mode", "nearest") == "nearest";
  Value x = input;
  if (is_half(dtype) || (!is_nearest && !is_float(dtype)))
    x = cast(x, size_of(dtype) <= 2 ? DType::kF32 : DType::kF64);
  std::erase_if(axes, [&](const ResizedAxis& resized) { return changes_nothing(input, resized); });
  // Inner axes take the longest for each element, so they come where the tensor is smallest.
  std::ranges::sort(axes, {}, [&](const ResizedAxis& resized) {
    const bool shrinks = provably_at_most(resized.size, input.dim(resized.axis));
    return shrinks ? resized.axis : 2 * int64_t{input.rank()} - resized.axis;
  });
  for (const ResizedAxis& resized : axes) x = interpolate(node, x, resized);
  for (const ResizedAxis& resized : axes) {
    if (!resized.roi_start) continue;
    x = select(is_extrapolated(node, input.shape(), resized),
               x.builder().scalar(x.dtype(), node.real("extrapolation_value", 0)), x);
  }
  return cast(is_float(x.dtype()) && !is_float(dtype) ? map(kRound, x) : x, dtype);
}

Value upsample(Builder& b, const OnnxNode& node) {
  std::vector<double> stated = node.reals("scales");
  if (node.has("height_scale"))
    stated = {1, 1, node.real("height_scale"), node.real("width_scale")};
  const Value scales = stated.empty()
                           ? node.input(1)
                           : b.constant(tensor_of(DType::kF32, {std::ssize(stated)}, stated));
  return resize_along(node, by_scales(node.input(0), resized_axes(node), scales));
}

Value resize(Builder& b, const OnnxNode& node) {
  if (node.opset() < 11) return upsample(b, node);
  const Extents axes = resized_axes(node);
  // Beside sizes, a list of scales must be empty; that may only be known at run time.
  const bool has_both =
      is_given(node, 3) && is_given(node, 2) && static_extents(node.input(2).shape());
  if (has_both || (!is_given(node, 2) && !is_given(node, 3))) {
    fail(ErrorCode::kInvalidModel, "it needs either scales or sizes");
  }
  std::vector<ResizedAxis> resized =
      is_given(node, 3) ? by_sizes(node, axes) : by_scales(node.input(0), axes, node.input(2));
  if (node.text("coordinate_transformation_mode", "") == "tf_crop_and_resize") {
    const Value roi = list_of(node.input(1), 2 * axes.size(), "the region of interest");
    for (size_t i = 0; i < axes.size(); ++i) {
      resized[i].roi_start = element(roi, i);
      resized[i].roi_end = element(roi, axes.size() + i);
    }
  }
  return resize_along(node, resized);
}

}  // namespace

std::vector<Operator> resize_operators() {
  return {
      {"Resize", resize},
      {"Upsample", upsample},
  };
}

}  // namespace quench::onnx
