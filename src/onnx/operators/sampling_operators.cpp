// Reading images at computed positions, and putting patches back.
#include <algorithm>

#include "base/dtype.h"
#include "base/fail.h"
#include "ir/compose.h"
#include "ir/routines_layers.h"
#include "ir/run_time_sizes.h"
#include "onnx/operators/layers.h"

namespace quench::onnx {
namespace {

using enum ScalarOp;

// From images [N, spatial.., C] at `points` [N, P, spatial axes, the last first] to [N, P, C].
Value sample(Value images, Value points, Interpolation interpolation, Outside outside,
             Coordinates coordinates) {
  const Host op = {"sample",
                   {static_cast<int64_t>(interpolation), static_cast<int64_t>(outside),
                    static_cast<int64_t>(coordinates)}};
  return images.builder().add(op, {images, points});
}

Value grid_sample(Builder& /*b*/, const OnnxNode& node) {
  const DType given = node.input(0).dtype();
  const Value x = as_real(node.input(0));
  const DType dtype = x.dtype();
  need_rank(x, std::max(x.rank(), 3));
  need_rank(node.input(1), x.rank());
  const int spatial = x.rank() - 2;
  Shape shape = node.input(1).shape();
  shape.front() = x.dim(0);
  shape.back() = spatial;
  const Dim count = product(std::span(shape).subspan(1, spatial));
  const Value grid = reshape(shaped_as(cast(float_input(node, 1), dtype), shape, "the grid"),
                             {x.dim(0), count, spatial});

  const bool aligns_corners = node.integer("align_corners", 0) != 0;
  const size_t mode =
      choice_of(node, "mode", {"linear", "bilinear", "cubic", "bicubic", "nearest"});
  const Outside outside[] = {Outside::kZero, Outside::kBorder,
                             aligns_corners ? Outside::kMirrorAtCentres : Outside::kMirrorAtEdges};
  const Value y =
      sample(to_channels_last(x), grid, static_cast<Interpolation>(mode / 2),
             outside[choice_of(node, "padding_mode", {"zeros", "border", "reflection"})],
             aligns_corners ? Coordinates::kBetweenCentres : Coordinates::kBetweenEdges);
  shape.back() = x.dim(1);
  return cast(channels_first(reshape(y, shape)), given);
}

Value affine_grid(Builder& b, const OnnxNode& node) {
  const std::vector<Dim> sizes = sizes_in(node.input(1));
  if (sizes.size() != 4 && sizes.size() != 5) {
    fail(ErrorCode::kInvalidModel, "it needs 4 or 5 sizes, but has {}", sizes.size());
  }
  const int spatial = static_cast<int>(sizes.size()) - 2;
  const Value theta = shaped_as(float_input(node, 0), {sizes[0], spatial, spatial + 1}, "theta");
  Shape shape(spatial + 2, 1);
  shape.front() = sizes[0];
  shape.back() = spatial;
  Value grid = reshape(entry(theta, 2, spatial), shape);
  for (int i = 0; i < spatial; ++i) {
    const Dim& size = sizes[i + 2];

    const Value twice = cast(positions(b, size, i + 1, spatial + 2), theta.dtype()) * 2;
    const Value unit = node.integer("align_corners", 0) != 0
                           ? twice / size_value(b, max(size - 1, 1), theta.dtype())
                           : (twice + 1) / size_value(b, size, theta.dtype());
    grid = grid + (unit + -1) * reshape(entry(theta, 2, spatial - 1 - i), shape);
  }
  return cast(grid, node.input(0).dtype());
}

// How patches lie along one axis of an image.
struct Patches {
  Dim size;
  int64_t stride;
  int64_t dilation;
  int64_t pad;
  Dim count;
};

std::vector<Patches> patches_of(Builder& b, const OnnxNode& node, std::span<const Dim> image,
                                std::span<const Dim> patch) {
  const size_t spatial = image.size();
  const auto list = [&](std::string_view name, size_t size, int64_t least) {
    const Extents values = node.integers(name, Extents(size, least));
    if (values.size() == size && std::ranges::min(values) >= least) return values;
    fail(ErrorCode::kInvalidModel, "its {} must be {} integers of at least {}, but are {}", name,
         size, least, to_string(values));
  };
  const Extents strides = list("strides", spatial, 1);
  const Extents dilations = list("dilations", spatial, 1);
  const Extents pads = list("pads", 2 * spatial, 0);
  std::vector<Patches> axes;
  for (size_t i = 0; i < spatial; ++i) {
    const Dim padded = image[i] + pads[i] + pads[i + spatial];
    const Dim reach = (patch[i] - 1) * dilations[i] + 1;
    need_at_least(b, patch[i], 1, "a patch's size");
    need_at_least(b, padded, reach, "the padded image's size");
    axes.push_back({patch[i], strides[i], dilations[i], pads[i],
                    max(floor_div(padded - reach, strides[i]) + 1, 1)});
  }
  return axes;
}

// Where the elements of undeformed patches lie: [patches, elements, spatial axes].
Value patch_points(Builder& b, std::span<const Patches> axes) {
  const int spatial = static_cast<int>(axes.size());
  Shape shape(2 * axes.size());
  for (int i = 0; i < spatial; ++i) {
    shape[i] = axes[i].count;
    shape[spatial + i] = axes[i].size;
  }
  const Shape flat = {product(std::span(shape).first(spatial)),
                      product(std::span(shape).last(spatial))};
  std::vector<Value> coordinates;
  for (int i = 0; i < spatial; ++i) {
    const auto spaced = [&](int axis, int64_t step) {
      return positions(b, shape[axis], axis, 2 * spatial) * size_value(b, step);
    };
    const Value along = spaced(i, axes[i].stride) + spaced(spatial + i, axes[i].dilation) -
                        size_value(b, axes[i].pad);
    coordinates.push_back(reshape(broadcast_to(along, shape), flat));
  }
  return stacked(coordinates, 2);
}

// The deformed patches: [N, offset groups, patches, elements, channels of an offset group].
Value deformed_patches(Builder& b, const OnnxNode& node, Value x, std::span<const Patches> axes) {
  const Dim groups = positive_attribute(node, "offset_group", 1);
  const Value plain = cast(patch_points(b, axes), x.dtype());
  // From [N, groups * elements * width, patches..] to [N, groups, patches, elements, width].
  const auto per_element = [&](size_t index, const Dim& width, std::string_view what) {
    Shape shape = {x.dim(0), groups * plain.dim(1) * width};
    for (const Patches& axis : axes) shape.push_back(axis.count);
    const Value given = shaped_as(float_input(node, index), shape, what);
    return move_axis(reshape(given, {x.dim(0), groups, plain.dim(1), width, plain.dim(0)}), 4, 2);
  };
  const Value points = slice(per_element(2, plain.dim(2), "the offset") + plain,
                             {4, plain.dim(2) - 1, plain.dim(2), -1});

  const Value grouped = move_axis(split_axis(x, 1, groups), 2, x.rank());
  Shape images(grouped.shape().begin() + 1, grouped.shape().end());
  images[0] = x.dim(0) * groups;
  const Value list = reshape(points, {images[0], plain.dim(0) * plain.dim(1), plain.dim(2)});
  const Value patches = reshape(sample(reshape(grouped, images), list, Interpolation::kLinear,
                                       Outside::kZero, Coordinates::kPixels),
                                {x.dim(0), groups, plain.dim(0), plain.dim(1), images.back()});
  return node.has_input(4) ? patches * per_element(4, 1, "the mask") : patches;
}

Value deform_conv(Builder& b, const OnnxNode& node) {
  const Value weights = float_input(node, 1);
  need_rank(weights, std::max(weights.rank(), 3));
  need_rank(node.input(0), weights.rank());
  const Dim groups = positive_attribute(node, "group", 1);
  const Value x = with_size(float_input(node, 0), 1, weights.dim(1) * groups, "the convolution");
  const std::vector<Patches> axes =
      patches_of(b, node, std::span(x.shape()).subspan(2), std::span(weights.shape()).subspan(2));
  const Value patches = move_axis(deformed_patches(b, node, x, axes), 1, 3);

  // For each group, a product over (element, channel).
  const Dim rows = x.dim(0) * patches.dim(1);
  const Dim depth = patches.dim(2) * weights.dim(1);
  const Value left =
      move_axis(reshape(patches, {rows, patches.dim(2), groups, weights.dim(1)}), 2, 0);
  const Value right =
      split_axis(reshape(to_channels_last(weights), {weights.dim(0), depth}), 0, groups);
  const Value sums = product_of(reshape(left, {groups, rows, depth}), swap_last_axes(right));
  Shape shape = {x.dim(0)};
  for (const Patches& axis : axes) shape.push_back(axis.count);
  shape.push_back(weights.dim(0));
  Value y = reshape(move_axis(sums, 0, 1), shape);
  if (node.has_input(3)) y = y + shaped_as(float_input(node, 3), {weights.dim(0)}, "the bias");
  return cast(channels_first(y), node.input(0).dtype());
}

// One axis at a time: [.., element, later elements and earlier pixels, patch, later patches].
Value col_to_im(Builder& b, const OnnxNode& node) {
  const DType given = node.input(0).dtype();
  Value x = is_float(given) ? float_input(node, 0) : cast(node.input(0), DType::kI64);
  need_rank(x, 3);
  const Shape image = sizes_in(node.input(1));
  const Shape patch = sizes_in(node.input(2));
  if (image.empty() || image.size() != patch.size()) {
    fail(ErrorCode::kInvalidModel, "the image {} and the block {} need one size for each axis",
         to_string(image), to_string(patch));
  }
  const std::vector<Patches> axes = patches_of(b, node, image, patch);
  Shape counts;
  for (const Patches& axis : axes) counts.push_back(axis.count);
  const Dim channels = floor_div(x.dim(1), product(patch));
  Shape shape = {x.dim(0), channels};
  x = shaped_as(x, {x.dim(0), channels * product(patch), product(counts)}, "the list of blocks");
  const Dim planes = product(shape);
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim between =
        product(std::span(patch).subspan(i + 1)) * product(std::span(image).first(i));
    const Dim later = product(std::span(counts).subspan(i + 1));
    x = b.add(Host{"overlap_add", {image[i], axes[i].stride, axes[i].dilation, axes[i].pad}},
              {reshape(x, {planes, patch[i], between, counts[i], later})});
    shape.push_back(image[i]);
  }
  return cast(reshape(x, shape), given);
}

}  // namespace

std::vector<Operator> sampling_operators() {
  return {
      {"AffineGrid", affine_grid},
      {"Col2Im", col_to_im},
      {"DeformConv", deform_conv},
      {"GridSample", grid_sample},
  };
}

}  // namespace quench::onnx
