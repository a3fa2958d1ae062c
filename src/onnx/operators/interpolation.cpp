#include "onnx/operators/interpolation.h"

#include "base/fail.h"
#include "base/text.h"
#include "ir/compose.h"
#include "ir/match.h"
#include "ir/run_time_sizes.h"

namespace quench::onnx {
namespace {

using enum ScalarOp;

// Upsample, and Resize of opset 10, have none of the later attributes.
bool is_old(const OnnxNode& node) { return node.opset() < 11; }

Value number(Builder& b, const Dim& size) { return size_value(b, size, DType::kF64); }

// Where in the input each output lies: [size, 1].
Value source_places(const OnnxNode& node, const Dim& input_size, const ResizedAxis& resized) {
  Builder& b = resized.numerator.builder();
  const std::string_view mode =
      node.text("coordinate_transformation_mode", is_old(node) ? "asymmetric" : "half_pixel");
  const Value i = cast(positions(b, resized.size, 0, 2), DType::kF64);
  const auto unscaled = [&](Value x) { return x * resized.denominator / resized.numerator; };
  const Value is_single = map(kEqual, number(b, resized.size), number(b, 1));
  const Value last = number(b, input_size - 1);
  const Value gaps = number(b, max(resized.size - 1, 1));
  if (mode == "asymmetric") return unscaled(i);
  if (mode == "half_pixel") return unscaled(i + 0.5) + -0.5;
  if (mode == "tf_half_pixel_for_nn") return unscaled(i + 0.5);
  if (mode == "align_corners") return i * last / gaps;
  if (mode == "pytorch_half_pixel")
    return select(is_single, filled(i, 0), unscaled(i + 0.5) + -0.5);
  if (mode == "half_pixel_symmetric") {
    return (number(b, input_size) - unscaled(number(b, resized.size))) / 2 + unscaled(i + 0.5) +
           -0.5;
  }
  if (mode != "tf_crop_and_resize") {
    fail(ErrorCode::kInvalidModel, "there is no coordinate_transformation_mode {}", quote(mode));
  }
  const Value span = (resized.roi_end - resized.roi_start) * last;
  return select(is_single, span / 2, i * span / gaps) + resized.roi_start * last;
}

Value nearest_places(const OnnxNode& node, Value places, const ResizedAxis& resized) {
  // A scale such as 0.6 is only a float: what it misses a whole number or a tie by means nothing.
  places = cast(cast(places, DType::kF32), DType::kF64);
  if (is_old(node)) {
    const Value shrinks = map(kLess, resized.numerator, resized.denominator);
    return select(shrinks, map(kCeil, places), map(kFloor, places));
  }
  const std::string_view mode = node.text("nearest_mode", "round_prefer_floor");
  if (mode == "round_prefer_floor") return map(kCeil, places + -0.5);
  if (mode == "round_prefer_ceil") return map(kFloor, places + 0.5);
  if (mode == "floor") return map(kFloor, places);
  if (mode == "ceil") return map(kCeil, places);
  fail(ErrorCode::kInvalidModel, "there is no nearest_mode {}", quote(mode));
}

Value nearest(Value x, int64_t axis, Value places) {
  Builder& b = x.builder();
  const Value indices = cast(places, DType::kI64);
  if (x.dtype() == DType::kF32)
    return b.add(Resample{axis},
                 {x, indices, broadcast_to(b.scalar(x.dtype(), 1), places.shape())});
  const Value inside =
      map(kMin, map(kMax, indices, size_value(b, 0)), size_value(b, x.dim(axis) - 1));
  return gather(x, reshape(inside, {places.dim(0)}), axis);
}

Value linear_filter(Value distance) {
  return map(kMax, filled(distance, 1) - distance, filled(distance, 0));
}

Value cubic_filter(Value d, double a) {
  const Value near = (d * (a + 2) + -(a + 3)) * d * d + 1;
  const Value far = (((d + -5) * d + 8) * d + -4) * a;
  return select(map(kLessEqual, d, filled(d, 1)), near,
                select(map(kLess, d, filled(d, 2)), far, filled(d, 0)));
}

// Antialiasing stretches the filter by as much as the axis shrinks.
Value filtered(const OnnxNode& node, Value x, Value places, const ResizedAxis& resized,
               bool is_cubic) {
  Builder& b = x.builder();
  const bool antialias = node.integer("antialias", 0) != 0 && resized.size != 0;
  Value stretch = number(b, 1);
  if (antialias) stretch = map(kMax, resized.denominator / resized.numerator, stretch);
  // A scale so small that it leaves no outputs must not ask for endless taps.
  if (!uniform_value(stretch)) stretch = map(kMin, stretch, number(b, x.dim(resized.axis) * 2 + 1));
  const Dim radius = size_from(map(kCeil, stretch * (is_cubic ? 2 : 1)));
  const Value taps = map(kFloor, places) +
                     (cast(positions(b, radius * 2, 1, 2), DType::kF64) - number(b, radius - 1));
  const Value distance = map(kAbs, taps - places) / stretch;
  Value weights = is_cubic ? cubic_filter(distance, node.real("cubic_coeff_a", -0.75))
                           : linear_filter(distance);
  const bool excludes = node.integer("exclude_outside", 0) != 0;
  if (excludes) {
    const Value inside = map(kAnd, map(kLessEqual, number(b, 0), taps),
                             map(kLess, taps, number(b, x.dim(resized.axis))));
    weights = select(inside, weights, filled(weights, 0));
  }
  if (excludes || antialias) {
    const Value total = row_reduce(kAdd, weights);
    weights = weights / select(map(kEqual, total, filled(total, 0)), filled(total, 1), total);
  }
  return b.add(Resample{resized.axis}, {x, cast(taps, DType::kI64), cast(weights, x.dtype())});
}

}  // namespace

Value interpolate(const OnnxNode& node, Value x, const ResizedAxis& resized) {
  const Value places = source_places(node, x.dim(resized.axis), resized);
  const std::string_view mode = node.text("mode", "nearest");
  if (mode == "nearest") return nearest(x, resized.axis, nearest_places(node, places, resized));
  if (mode != "linear" && mode != "bilinear" && mode != "cubic") {
    fail(ErrorCode::kInvalidModel, "there is no mode {}", quote(mode));
  }
  return filtered(node, x, places, resized, mode == "cubic");
}

Value is_extrapolated(const OnnxNode& node, const Shape& input, const ResizedAxis& resized) {
  Builder& b = resized.numerator.builder();
  const Dim& size = input[resized.axis];
  const Value places = cast(source_places(node, size, resized), DType::kF32);
  Shape shape(input.size(), 1);
  shape[resized.axis] = resized.size;
  return reshape(map(kOr, map(kLess, places, filled(places, 0)),
                     map(kLess, size_value(b, size - 1, DType::kF32), places)),
                 shape);
}

Dim size_from(Value number) { return sizes_in(reshape(cast(number, DType::kI64), {1}))[0]; }

}  // namespace quench::onnx
