// Where a kernel finds the inputs of a box of outputs: where they lie, or in a copy that has the
// padding around it. The copy holds each input once, not once for each tap.
#pragma once

#include "cpu/windows/geometry.h"
#include "plan/backend.h"

namespace quench::cpu {

// Channel c of tap t of the box's output i is at
//   origin[c * channel_step + sum over axes of (i * output_step + t * tap_step)].
class Patches {
 public:
  enum class Form {
    // Only taps that are not padding may be read.
    kInPlace,
    // A copy in which the channels of a position are adjacent. A vector may be read from any.
    kInterleaved,
    // A copy with a plane for each channel: the quickest to make of an image whose lines are dense.
    kPlanar,
  };

  // `largest` has the outputs along each axis of the largest box. Each byte of padding is `fill`.
  Patches(const Geometry& geometry, const PerAxis& largest, Form form, std::byte fill = {});

  int64_t output_step(int axis) const { return output_steps_[axis]; }
  int64_t tap_step(int axis) const { return tap_steps_[axis]; }
  int64_t channel_step() const { return channel_step_; }
  size_t scratch_bytes() const { return scratch_bytes_; }

  // The origin.
  const std::byte* fetch_bytes(const Launch& launch, const Box& box, std::byte* scratch) const;
  const float* fetch(const Launch& launch, const Box& box, std::byte* scratch) const {
    return reinterpret_cast<const float*>(fetch_bytes(launch, box, scratch));
  }

 private:
  // Where a copy is at: among the input's positions, in one of its planes, and in the copy.
  struct Place {
    int64_t position;
    int64_t plane;
    std::byte* to;
  };

  void copy_axis(const Launch& launch, int axis, const Box& box, Place at) const;
  void copy_line(const Launch& launch, int64_t first, int64_t count, Place at) const;

  Geometry geometry_;
  Form form_;
  std::byte fill_;
  // Of an element, in bytes.
  int64_t width_;
  PerAxis output_steps_;
  PerAxis tap_steps_;
  int64_t channel_step_;
  // Of the copy: the elements from one position to the next, and whether each tap has a run of
  // positions to itself, as it does where a large dilation leaves gaps between them.
  PerAxis steps_ = {};
  std::array<bool, kAxes> has_gaps_ = {};
  size_t scratch_bytes_ = 0;
};

}  // namespace quench::cpu
