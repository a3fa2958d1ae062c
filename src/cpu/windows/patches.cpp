#include "cpu/windows/patches.h"

#include <algorithm>

#include "base/checked.h"
#include "base/memory.h"

namespace quench::cpu {

Patches::Patches(const Geometry& geometry, const PerAxis& largest, Form form, std::byte fill)
    : geometry_(geometry),
      form_(form),
      fill_(fill),
      width_(geometry.positions.width()),
      channel_step_(geometry.channel_step) {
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
  const int64_t elements = element_count({{step, form == Form::kPlanar ? geometry.channels : 1}});
  scratch_bytes_ = round_up(elements * width_, kAlignment) + kAlignment;
}

const std::byte* Patches::fetch_bytes(const Launch& launch, const Box& box,
                                      std::byte* scratch) const {
  if (form_ == Form::kInPlace) {
    int64_t offset = geometry_.offset;
    for (int i = 0; i < kAxes; ++i)
      offset += geometry_.axes[i].position(box.first[i], 0) * steps_[i];
    return launch.inputs[geometry_.input] + offset * width_;
  }
  for (int64_t plane = 0; plane < (form_ == Form::kPlanar ? geometry_.channels : 1); ++plane)
    copy_axis(launch, 0, box, {0, plane, scratch + plane * channel_step_ * width_});
  return scratch;
}

void Patches::copy_axis(const Launch& launch, int axis, const Box& box, Place at) const {
  const Axis& along = geometry_.axes[axis];
  const int64_t runs = has_gaps_[axis] ? along.kernel : 1;
  const int64_t count =
      (box.count[axis] - 1) * along.stride + (along.kernel - runs) * along.dilation + 1;
  at.position *= along.size;
  for (int64_t run = 0; run < runs; ++run, at.to += tap_steps_[axis] * width_) {
    const int64_t first = along.position(box.first[axis], run);
    if (axis == kWidth) {
      copy_line(launch, first, count, at);
      continue;
    }
    for (int64_t i = 0; i < count; ++i) {
      std::byte* to = at.to + i * steps_[axis] * width_;
      if (first + i >= 0 && first + i < along.size) {
        copy_axis(launch, axis + 1, box, {at.position + first + i, at.plane, to});
      } else {
        std::fill_n(to, steps_[axis] * width_, fill_);
      }
    }
  }
}

void Patches::copy_line(const Launch& launch, int64_t first, int64_t count, Place at) const {
  const int64_t channels = steps_[kWidth];
  const int64_t bytes = channels * width_;
  const int64_t begin = std::clamp<int64_t>(-first, 0, count);
  const int64_t end = std::clamp<int64_t>(geometry_.axes[kWidth].size - first, begin, count);
  std::fill(at.to, at.to + begin * bytes, fill_);
  std::fill(at.to + end * bytes, at.to + count * bytes, fill_);
  const Block block = {at.position + first + begin, end - begin, at.plane, channels};
  std::byte* to = at.to + begin * bytes;
  if (form_ == Form::kInterleaved) {
    geometry_.positions.copy(launch.inputs, block, {to, bytes});
  } else if (block.rows > 0) {
    std::copy_n(geometry_.positions.address(launch.inputs, block.first_row, at.plane),
                block.rows * width_, to);
  }
}

}  // namespace quench::cpu
