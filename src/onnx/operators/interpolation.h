// Resizing along one axis.
#pragma once

#include "onnx/node.h"

namespace quench::onnx {

struct ResizedAxis {
  int64_t axis = 0;
  Dim size;
  // The scale is numerator / denominator, kept apart so that a tie between two elements is exact.
  // These and the region of interest are f64 of rank 0.
  Value numerator;
  Value denominator;
  Value roi_start = {};
  Value roi_end = {};
};

// As the attributes of a Resize or an Upsample say. Except in nearest mode, `x` must be floats.
Value interpolate(const OnnxNode& node, Value x, const ResizedAxis& resized);

// For tf_crop_and_resize: which outputs lie beyond the input along this axis.
Value is_extrapolated(const OnnxNode& node, const Shape& input, const ResizedAxis& resized);

// A whole number that is not negative, given as a float of rank 0.
Dim size_from(Value number);

}  // namespace quench::onnx
