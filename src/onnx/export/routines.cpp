// The routines that have an ONNX operator. The comments in ir/routines_*.cpp define them.
#include <cmath>

#include "base/fail.h"
#include "ir/match.h"
#include "ir/routines_layers.h"
#include "onnx/export/emitter.h"
#include "onnx/tensor_reader.h"

namespace quench::onnx {
namespace {

using enum ScalarOp;

struct Call {
  Emitter& e;
  Value result;
  const Host& op;

  int64_t integer(size_t index) const { return op.integers[index].evaluate({}); }
  int64_t flag(size_t index) const { return integer(index) != 0 ? 1 : 0; }
  std::string operand(size_t index) const { return e.name(result.operand(index)); }
  std::string images() const {
    return e.name(result.operand(0), channels_first_order(result.operand(0).rank()));
  }
  Placed plain(std::string name) const { return {std::move(name), plain_order(result.rank())}; }

  // The size of axis 0, as a vector.
  std::string length_of(const std::string& name) const {
    return e.add("Gather", {e.add("Shape", {name}), e.sizes({0})});
  }
  // With zeros at the end of axis 0, up to that shape.
  std::string padded(const std::string& list, const Shape& shape) const {
    const std::string zeros = e.add("Expand", {e.size(0), e.sizes(shape)});
    return e.add("Slice", {e.add("Concat", {list, zeros}, {{"axis", 0}}), e.sizes({0}),
                           e.sizes({shape[0]})});
  }
};

Placed gather_elements(const Call& c) {
  return c.plain(c.e.add("GatherElements", {c.operand(0), c.operand(1)}, {{"axis", c.integer(0)}}));
}

Placed scatter(const Call& c) {
  const std::map<ScalarOp, std::string_view> reductions = {
      {kAdd, "add"}, {kMultiply, "mul"}, {kMax, "max"}, {kOr, "max"}, {kMin, "min"}, {kAnd, "min"}};
  const auto op = static_cast<ScalarOp>(c.integer(0));
  Emitter::Attributes attributes;
  DType dtype = c.result.dtype();
  if (op != kCopy) {
    if (!reductions.contains(op))
      fail(ErrorCode::kUnsupported, "ONNX has no scatter that joins with {}", info(op).name);
    c.e.need_opset(op == kAdd || op == kMultiply ? 16 : 18);
    attributes = {{"reduction", reductions.at(op)}};
    dtype = dtype == DType::kBool ? DType::kI32 : working_type(dtype);
  }
  const auto widened = [&](size_t index) {
    return c.e.converted(c.operand(index), c.result.dtype(), dtype);
  };
  const std::string rows = c.e.add("Unsqueeze", {c.operand(1), c.e.sizes({-1})});
  return c.plain(c.e.converted(c.e.add("ScatterND", {widened(0), rows, widened(2)}, attributes),
                               dtype, c.result.dtype()));
}

Placed extreme_position(const Call& c) {
  const Extents order = c.e.order_of(c.result.operand(0));
  return {
      c.e.add(c.flag(0) != 0 ? "ArgMax" : "ArgMin", {c.e.name(c.result.operand(0), order)},
              {{"axis", place_of(c.result.rank() - 1, order)}, {"select_last_index", c.flag(1)}}),
      order};
}

Placed top_k(const Call& c) {
  return c.plain(c.e.add_node("TopK", {c.operand(0), c.e.sizes({c.op.integers[0]})},
                              {{"largest", c.flag(1)}}, 2)[1]);
}

Placed nonzero(const Call& c) {
  const std::string found =
      c.e.add("Squeeze", {c.e.add("NonZero", {c.operand(0)}), c.e.sizes({0})});
  return c.plain(
      c.padded(c.e.add("Concat", {c.length_of(found), found}, {{"axis", 0}}), c.result.shape()));
}

Placed unique(const Call& c) {
  const Emitter::Names lists =
      c.e.add_node("Unique", {c.operand(0)}, {{"axis", 0}, {"sorted", c.flag(0)}}, 4);
  const Shape each = {c.result.operand(0).dim(0)};
  return c.plain(
      c.e.add("Concat",
              {c.length_of(lists[1]), c.padded(lists[1], each), lists[2], c.padded(lists[3], each)},
              {{"axis", 0}}));
}

Placed non_max_suppression(const Call& c) {
  Emitter::Names inputs = {c.operand(0), c.operand(1)};
  const bool has_threshold = !std::isnan(uniform_value(c.result.operand(4)).value_or(0));
  while (inputs.size() < (has_threshold ? 5 : 4))
    inputs.push_back(c.e.add("Unsqueeze", {c.operand(inputs.size()), c.e.sizes({0})}));
  const std::string found = c.e.add("NonMaxSuppression", inputs, {{"center_point_box", c.flag(1)}});
  const std::string count = c.e.add("Expand", {c.length_of(found), c.e.sizes({1, 3})});
  return c.plain(c.padded(c.e.add("Concat", {count, found}, {{"axis", 0}}), c.result.shape()));
}

Placed cumulative(const Call& c) {
  const bool is_sum = c.op.routine == "cumulative_sum";
  if (!is_sum) c.e.need_opset(26);
  return c.plain(c.e.add(is_sum ? "CumSum" : "CumProd",
                         {c.operand(0), c.e.size(c.result.rank() - 1)},
                         {{"exclusive", c.flag(0)}, {"reverse", c.flag(1)}}));
}

Placed uniform(const Call& c) {
  Emitter::Attributes attributes;
  if (!c.op.reals.empty()) attributes = {{"seed", static_cast<float>(c.op.reals[0])}};
  const std::string like =
      c.e.add("Expand", {c.e.scalar(DType::kF64, 0), c.e.sizes(c.result.shape())});
  return c.plain(c.e.add_node("RandomUniformLike", {like}, attributes, 1)[0]);
}

Placed determinant(const Call& c) { return c.plain(c.e.add("Det", {c.operand(0)})); }

Placed bit_cast(const Call& c) {
  c.e.need_opset(26);
  const std::string bits =
      c.e.converted(c.operand(0), c.result.operand(0).dtype(), static_cast<DType>(c.integer(0)));
  return c.plain(c.e.add("BitCast", {bits}, {{"to", data_type_of(c.result.dtype())}}));
}

Placed fourier(const Call& c) {
  c.e.need_opset(17);
  Emitter::Attributes attributes = {{"inverse", c.flag(2)}};
  // Later opsets take this axis by default.
  if (c.e.opset() < 20) attributes.push_back({"axis", 2});
  const std::string bins = c.e.add("DFT", {c.operand(0), c.e.size(c.op.integers[0])}, attributes);
  return c.plain(
      c.e.add("Slice", {bins, c.e.sizes({0}), c.e.sizes({c.op.integers[1]}), c.e.sizes({2})}));
}

// The points are a grid whose other axes have size 1.
Placed sample(const Call& c) {
  const int spatial = c.result.operand(0).rank() - 2;
  c.e.need_opset(spatial == 2 ? 16 : 20);
  constexpr std::string_view kModes[][3] = {{"bilinear", "bicubic", "nearest"},
                                            {"linear", "cubic", "nearest"}};
  constexpr std::string_view kPaddings[] = {"zeros", "border", "reflection", "reflection"};
  const auto with_ones = [&](std::string_view type, const std::string& name, int64_t first) {
    Shape axes;
    for (int i = 1; i < spatial; ++i) axes.emplace_back(first++);
    return axes.empty() ? name : c.e.add(type, {name, c.e.sizes(axes)});
  };
  const bool aligns = c.integer(2) == static_cast<int64_t>(Coordinates::kBetweenCentres);
  const std::string samples =
      c.e.add("GridSample", {c.images(), with_ones("Unsqueeze", c.operand(1), 2)},
              {{"mode", kModes[c.e.opset() < 20 ? 0 : 1][c.integer(0)]},
               {"padding_mode", kPaddings[c.integer(1)]},
               {"align_corners", aligns ? 1 : 0}});
  return {with_ones("Squeeze", samples, 3), channels_first_order(3)};
}

Placed roi_align(const Call& c) {
  c.e.need_opset(16);
  return {c.e.add("RoiAlign", {c.images(), c.operand(1), c.operand(2)},
                  {{"output_height", c.integer(0)},
                   {"output_width", c.integer(1)},
                   {"sampling_ratio", c.integer(2)},
                   {"coordinate_transformation_mode",
                    c.flag(3) != 0 ? "half_pixel" : "output_half_pixel"},
                   {"mode", c.flag(4) != 0 ? "max" : "avg"}}),
          channels_first_order(4)};
}

Placed roi_max(const Call& c) {
  const std::string images = c.e.converted(c.e.add("Unsqueeze", {c.operand(2), c.e.sizes({1})}),
                                           DType::kI64, c.result.dtype());
  const std::string regions = c.e.add("Concat", {images, c.operand(1)}, {{"axis", 1}});
  return {c.e.add("MaxRoiPool", {c.images(), regions},
                  {{"pooled_shape", Extents{c.integer(0), c.integer(1)}}}),
          channels_first_order(4)};
}

}  // namespace

Placed emit_routine(Emitter& e, Value x) {
  static const std::map<std::string_view, Placed (*)(const Call&)> kRoutines = {
      {"bit_cast", bit_cast},
      {"cumulative_product", cumulative},
      {"cumulative_sum", cumulative},
      {"determinant", determinant},
      {"extreme_position", extreme_position},
      {"fourier", fourier},
      {"gather_elements", gather_elements},
      {"non_max_suppression", non_max_suppression},
      {"nonzero", nonzero},
      {"roi_align", roi_align},
      {"roi_max", roi_max},
      {"sample", sample},
      {"scatter", scatter},
      {"top_k", top_k},
      {"uniform", uniform},
      {"unique", unique},
  };
  const Host& op = *x.as<Host>();
  const auto routine = kRoutines.find(op.routine);
  if (routine == kRoutines.end())
    fail(ErrorCode::kUnsupported, "the routine {} cannot be exported to ONNX", op.routine);
  return routine->second({e, x, op});
}

}  // namespace quench::onnx
