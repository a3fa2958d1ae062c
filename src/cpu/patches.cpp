#include "cpu/patches.h"

#include <algorithm>

#include "base/checked.h"
#include "base/memory.h"

namespace quench::cpu {

Patches::Patches(const Geometry& geometry, const PerAxis& largest, Form form)
    : geometry_(geometry), form_(form), channel_step_(geometry.channel_step) {
  int64_t step = form == Form::kPlanar ? 1 : geometry.channels;
  for (int i = kWidth; i >= 0; --i) {
    const Axis& axis = geometry.axes[i];
    steps_[i] = form == Form::kInPlace ? axis.step : step;
    const int64_t run = (largest[i] - 1) * axis.stride + 1;
    has_gaps_[i] = form != Form::kInPlace && run < axis.dilation;
    const int64_t between_taps = has_gaps_[i] ? run : axis.dilation;
    output_steps_[i] = checked_multiply(axis.stride, steps_[i]);
    tap_steps_[i] = checked_multiply(between_taps, steps_[i]);
    step = checked_multiply(step, run + (axis.kernel - 1) * between_taps);
  }
  if (form == Form::kInPlace) return;
  channel_step_ = form == Form::kPlanar ? step : 1;
  const int64_t floats = element_count({{step, form == Form::kPlanar ? geometry.channels : 1}});
  scratch_bytes_ = round_up(floats * int64_t{sizeof(float)}, kAlignment) + kAlignment;
}

const float* Patches::fetch(const Launch& launch, const Box& box, std::byte* scratch) const {
  if (form_ == Form::kInPlace) {
    int64_t offset = geometry_.offset;
    for (int i = 0; i < kAxes; ++i)
      offset += geometry_.axes[i].position(box.first[i], 0) * steps_[i];
    return reinterpret_cast<const float*>(launch.inputs[geometry_.input]) + offset;
  }
  auto* copy = reinterpret_cast<float*>(scratch);
  for (int64_t plane = 0; plane < (form_ == Form::kPlanar ? geometry_.channels : 1); ++plane)
    copy_axis(launch, 0, box, {0, plane, copy + plane * channel_step_});
  return copy;
}

void Patches::copy_axis(const Launch& launch, int axis, const Box& box, Place at) const {
  const Axis& along = geometry_.axes[axis];
  const int64_t runs = has_gaps_[axis] ? along.kernel : 1;
  const int64_t count =
      (box.count[axis] - 1) * along.stride + (along.kernel - runs) * along.dilation + 1;
  at.position *= along.size;
  for (int64_t run = 0; run < runs; ++run, at.to += tap_steps_[axis]) {
    const int64_t first = along.position(box.first[axis], run);
    if (axis == kWidth) {
      copy_line(launch, first, count, at);
      continue;
    }
    for (int64_t i = 0; i < count; ++i) {
      float* to = at.to + i * steps_[axis];
      if (first + i >= 0 && first + i < along.size) {
        copy_axis(launch, axis + 1, box, {at.position + first + i, at.plane, to});
      } else {
        std::fill_n(to, steps_[axis], 0.0f);
      }
    }
  }
}

void Patches::copy_line(const Launch& launch, int64_t first, int64_t count, Place at) const {
  const int64_t channels = steps_[kWidth];
  const int64_t begin = std::clamp<int64_t>(-first, 0, count);
  const int64_t end = std::clamp<int64_t>(geometry_.axes[kWidth].size - first, begin, count);
  std::fill(at.to, at.to + begin * channels, 0.0f);
  std::fill(at.to + end * channels, at.to + count * channels, 0.0f);
  const Block block = {at.position + first + begin, end - begin, at.plane, channels};
  auto* to = reinterpret_cast<std::byte*>(at.to + begin * channels);
  if (form_ == Form::kInterleaved) {
    geometry_.positions.copy(launch.inputs, block, {to, channels * int64_t{sizeof(float)}});
  } else if (block.rows > 0) {
    std::copy_n(geometry_.positions.address(launch.inputs, block.first_row, at.plane),
                block.rows * sizeof(float), to);
  }
}

}  // namespace quench::cpu
