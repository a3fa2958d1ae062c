// Boxes: suppressing those that overlap, and pooling over regions.
#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "ir/compose.h"
#include "ir/match.h"
#include "ir/run_time_sizes.h"
#include "onnx/operators/layers.h"

namespace quench::onnx {
namespace {

// An optional input of one element. One that is empty counts as left out.
Value setting(const OnnxNode& node, size_t index, Value fallback) {
  if (!node.has_input(index) || product(node.input(index).shape()) == 0) return fallback;
  return reshape(cast(node.input(index), fallback.dtype()), {});
}

Value non_max_suppression(Builder& b, const OnnxNode& node) {
  const int64_t is_centred = node.integer("center_point_box", 0);
  if (is_centred != 0 && is_centred != 1) {
    fail(ErrorCode::kInvalidModel, "its center_point_box must be 0 or 1, but is {}", is_centred);
  }
  const Value scores = cast(float_input(node, 1), DType::kF32);
  need_rank(scores, 3);
  const Value boxes = shaped_as(cast(float_input(node, 0), DType::kF32),
                                {scores.dim(0), scores.dim(2), 4}, "the list of boxes");
  const Value most = setting(node, 2, b.scalar(DType::kI64, 0));
  Dim room = scores.dim(2);
  if (const auto known = dims_in(most); known && known->front().is_constant()) {
    room = min(room, std::clamp<int64_t>(known->front().constant(), 0, INT32_MAX));
  }
  const Value found = b.add(Host{"non_max_suppression", {room, is_centred}},
                            {boxes, scores, most, setting(node, 3, b.scalar(DType::kF32, 0)),
                             setting(node, 4, b.scalar(DType::kF32, NAN))});
  const Dim count = sizes_in(columns(entry(found, 0, 0), 0, 1))[0];
  return slice(found, {0, 1, count});
}

Value roi_align(Builder& b, const OnnxNode& node) {
  const Value x = float_input(node, 0);
  need_rank(x, 4);
  need_rank(node.input(1), 2);
  const Dim count = node.input(1).dim(0);
  const Value boxes = shaped_as(cast(float_input(node, 1), x.dtype()), {count, 4}, "rois");
  const Value images = shaped_as(as_indices(node.input(2)), {count}, "batch_indices");
  const int64_t samples = node.integer("sampling_ratio", 0);
  need_at_least(b, samples, 0, "sampling_ratio");
  const bool is_centred = node.opset() >= 16 && choice_of(node, "coordinate_transformation_mode",
                                                          {"half_pixel", "output_half_pixel"}) == 0;
  const Host op = {
      "roi_align",
      {positive_attribute(node, "output_height", 1), positive_attribute(node, "output_width", 1),
       samples, is_centred ? 1 : 0, static_cast<int64_t>(choice_of(node, "mode", {"avg", "max"}))}};
  const Value y = b.add(op, {to_channels_last(x), boxes * node.real("spatial_scale", 1), images});
  return cast(channels_first(y), node.input(0).dtype());
}

Value max_roi_pool(Builder& b, const OnnxNode& node) {
  const Value x = float_input(node, 0);
  need_rank(x, 4);
  need_rank(node.input(1), 2);
  const Value regions = with_size(cast(float_input(node, 1), x.dtype()), 1, 5, "rois");
  const Extents shape = node.integers("pooled_shape", {});
  if (shape.size() != 2 || shape[0] < 1 || shape[1] < 1) {
    fail(ErrorCode::kInvalidModel, "its pooled_shape must be two positive sizes, but is {}",
         to_string(shape));
  }
  const Value y =
      b.add(Host{"roi_max", to_shape(shape)},
            {to_channels_last(x), columns(regions, 1, 4) * node.real("spatial_scale", 1),
             cast(entry(regions, 1, 0), DType::kI64)});
  return cast(channels_first(y), node.input(0).dtype());
}

}  // namespace

std::vector<Operator> detection_operators() {
  return {
      {"MaxRoiPool", max_roi_pool},
      {"NonMaxSuppression", non_max_suppression},
      {"RoiAlign", roi_align},
  };
}

}  // namespace quench::onnx
