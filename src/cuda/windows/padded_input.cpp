#include "cuda/windows/padded_input.h"

#include <numeric>

#include "base/checked.h"

namespace quench::cuda {
namespace {

// The original's geometry, with an output for each line of the copy.
Geometry lines_of(Geometry geometry) {
  for (SlidingAxis& axis : geometry.axes) {
    axis.outputs = divisor_of(extent_of(axis), "padded positions along an axis");
    axis.kernel = {};
    axis.stride = 1;
  }
  geometry.axes[0].outputs = {};
  return geometry;
}

bool joins_taps(const SlidingStep& step) {
  return step.geometry.axes[0].dilation == 1 && step.groups == 1;
}

Geometry geometry_of_copy(const SlidingStep& original, const PaddedInput& copy,
                          int64_t line_elements) {
  Geometry geometry = original.geometry;
  int64_t step = copy.channels;
  for (SlidingAxis& axis : geometry.axes) {
    axis.size = static_cast<int>(extent_of(axis));
    axis.pad = 0;
    axis.step = step;
    step = &axis == geometry.axes ? line_elements : step * axis.size;
  }
  geometry.batch_step = step;
  geometry.channels = copy.joined_taps * copy.channels;
  geometry.channel_step = 1;
  SlidingAxis& inner = geometry.axes[0];
  if (joins_taps(original)) {
    inner = {.size = inner.outputs.value,
             .kernel = {},
             .outputs = inner.outputs,
             .step = inner.stride * inner.step};
  }
  return geometry;
}

}  // namespace

std::optional<PaddedInput> padded_input_of(const SlidingStep& step) {
  const SlidingAxis& inner = step.geometry.axes[0];
  const int width = bytes_of(step.x.dtype);
  const bool joins = joins_taps(step);
  // Every tap that is left must start on a multiple of 16 bytes.
  const int64_t position_bytes = round_up(int64_t{step.geometry.channels} * width,
                                          joins ? 16 / std::gcd(16, inner.stride) : 16);
  const int64_t line_chunks = ceil_div(extent_of(inner) * position_bytes, 16);
  const Geometry lines = lines_of(step.geometry);
  if (line_chunks > (1 << 26) || count_outputs(lines) > (1 << 30) / line_chunks)
    return std::nullopt;
  const int64_t chunks = line_chunks * count_outputs(lines);

  const Config config =
      Config()
          .integer("kSpatial", step.spatial)
          .integer("kElementBytes", width)
          .integer("kPositionBytes", position_bytes)
          .integer("kUnit", aligned_run(step.geometry, step.x.offset, 16 / width) * width);
  const auto prepare = [=, fill = step.zero_point](Address from, Address to) -> Launch {
    const PadParameters parameters = {.from = from,
                                      .to = to,
                                      .geometry = lines,
                                      .line_chunks = divisor_of(line_chunks, "chunks in a line"),
                                      .chunks = static_cast<int>(chunks),
                                      .fill = static_cast<unsigned>(fill)};
    return {.blocks = ceil_div(chunks, 256),
            .threads = 256,
            .parameters = std::make_shared<PadParameters>(parameters)};
  };
  PaddedInput copy = {.geometry = {},
                      .joined_taps = joins ? inner.kernel.value : 1,
                      .channels = static_cast<int>(position_bytes / width),
                      .bytes = static_cast<size_t>(16 * chunks),
                      .source = instantiate_without_functor("pad_input", step.gpu, config),
                      .prepare = prepare};
  copy.geometry = geometry_of_copy(step, copy, 16 * line_chunks / width);
  return copy;
}

}  // namespace quench::cuda
