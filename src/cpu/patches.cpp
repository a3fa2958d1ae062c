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
  const float* x =
      reinterpret_cast<const float*>(launch.inputs[geometry_.input]) + geometry_.offset;
  if (form_ == Form::kInPlace) {
    for (int i = 0; i < kAxes; ++i) x += geometry_.axes[i].position(box.first[i], 0) * steps_[i];
    return x;
  }
  auto* copy = reinterpret_cast<float*>(scratch);
  for (int64_t plane = 0; plane < (form_ == Form::kPlanar ? geometry_.channels : 1); ++plane)
    copy_axis(0, box, x + plane * geometry_.channel_step, copy + plane * channel_step_);
  return copy;
}

void Patches::copy_axis(int axis, const Box& box, const float* from, float* to) const {
  const Axis& along = geometry_.axes[axis];
  const int64_t runs = has_gaps_[axis] ? along.kernel : 1;
  const int64_t count =
      (box.count[axis] - 1) * along.stride + (along.kernel - runs) * along.dilation + 1;
  for (int64_t run = 0; run < runs; ++run, to += tap_steps_[axis]) {
    const int64_t first = along.position(box.first[axis], run);
    if (axis == kWidth) {
      copy_line(from, first, count, to);
      continue;
    }
    for (int64_t i = 0; i < count; ++i) {
      if (first + i >= 0 && first + i < along.size) {
        copy_axis(axis + 1, box, from + (first + i) * along.step, to + i * steps_[axis]);
      } else {
        std::fill_n(to + i * steps_[axis], steps_[axis], 0.0f);
      }
    }
  }
}

void Patches::copy_line(const float* from, int64_t first, int64_t count, float* to) const {
  const Axis& along = geometry_.axes[kWidth];
  const int64_t channels = steps_[kWidth];
  const int64_t begin = std::clamp<int64_t>(-first, 0, count);
  const int64_t end = std::clamp<int64_t>(along.size - first, begin, count);
  std::fill(to, to + begin * channels, 0.0f);
  std::fill(to + end * channels, to + count * channels, 0.0f);
  if (begin == end) return;
  from += (first + begin) * along.step;
  to += begin * channels;
  const bool is_interleaved = geometry_.channel_step == 1 || channels == 1;
  if (is_interleaved && along.step == channels) {
    std::copy_n(from, (end - begin) * channels, to);
    return;
  }
  for (int64_t i = begin; i < end; ++i, from += along.step, to += channels) {
    for (int64_t c = 0; c < channels; ++c) to[c] = from[c * geometry_.channel_step];
  }
}

}  // namespace quench::cpu
