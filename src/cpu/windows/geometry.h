// A sliding window at known sizes, and how its outputs are shared among tasks.
#pragma once

#include <array>
#include <cstdlib>

#include "cpu/programs/rows.h"

namespace quench::cpu {

// The batch and three spatial axes. Those that an op lacks have size 1.
inline constexpr int kAxes = 4;
inline constexpr int kWidth = kAxes - 1;
using PerAxis = std::array<int64_t, kAxes>;

// Tap t of output i reads position i * stride + t * dilation - pad, if that is below `size`.
struct Axis {
  int64_t size = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad = 0;
  int64_t outputs = 1;
  // In elements, from one position to the next.
  int64_t step = 0;

  int64_t position(int64_t output, int64_t tap) const {
    return output * stride + tap * dilation - pad;
  }
  bool is_padded() const { return pad > 0 || position(outputs - 1, kernel - 1) >= size; }
};

struct Geometry {
  std::array<Axis, kAxes> axes;
  int64_t channels = 0;
  // In elements.
  int64_t channel_step = 1;
  int64_t offset = 0;
  // Among the step's inputs.
  int input = 0;
  // The same operand, with a row for each position.
  StridedRows positions;

  // Of the anchor's first operand, which has at most three spatial axes.
  static Geometry of(const Anchor& anchor, const Sliding& sliding, const Bindings& bindings);
  // A product's left operand, each row a window. None if its rows lie along too many axes.
  static std::optional<Geometry> of_rows(const Operand& rows, const Bindings& bindings);

  int64_t taps() const;
  int64_t outputs() const;
  bool is_padded() const;
  // Whether a position's channels lie too far apart to share cache lines.
  bool is_planar() const { return std::abs(channel_step) > 4; }
};

// Outputs that are neighbours along each axis, and consecutive rows of the result.
struct Box {
  PerAxis first = {};
  PerAxis count = {};
  int64_t first_row = 0;
  int64_t rows = 0;
};

// Cuts the outputs into boxes that differ by at most one along one axis, the first the largest.
class Boxes {
 public:
  // If it can be done, the number of boxes is a multiple of `multiple`.
  Boxes(const Geometry& geometry, int64_t most_rows, int64_t multiple);

  int64_t count() const { return outer_ * pieces_; }
  Box operator[](int64_t index) const;

 private:
  PerAxis outputs_;
  // The axis that is cut. A box has one position of each axis ahead of it, and all of each behind.
  int axis_ = kWidth;
  int64_t outer_ = 1;
  int64_t pieces_ = 1;
  int64_t inner_ = 1;
};

// offsets[i * count + j] = offsets[i] + j * step
void add_axis(std::vector<int64_t>& offsets, int64_t count, int64_t step);

// Of a MatMul or a Conv.
bool multiplies_bytes(const Anchor& anchor);
bool multiplies_pairs(const Anchor& anchor);
int zero_point_of(const Anchor& anchor);
int64_t groups_of(const Anchor& anchor);

// How many of `threads` this much work keeps busy for longer than they take to start.
int64_t useful_threads(double multiply_adds, int threads);

}  // namespace quench::cpu
