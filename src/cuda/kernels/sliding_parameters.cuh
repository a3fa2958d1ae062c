// What the host passes to the kernels of convolutions, pools and resampling. Both sides compile
// this file.
#pragma once

#include "geometry.cuh"
#include "parameters.cuh"

namespace quench::cuda {

// Element [i, j] is at address + (i * row + j * column) elements.
struct StridedMatrix {
  Address address;
  long long row;
  long long column;
};

// The geometry has a kernel of one tap, and an output for each position of the copy.
struct PadParameters {
  Address from;
  Address to;
  Geometry geometry;
  // Of 16 bytes: in one line along the innermost axis, and in all.
  Divisor line_chunks;
  int chunks;
  // Repeats in every byte of the padding.
  unsigned fill;
};

struct SlidingParameters {
  Address x;
  // [taps * channels / groups, columns]; a pool has none.
  StridedMatrix weights;
  Geometry geometry;
  FunctorArguments functor;
  int rows;
  int columns;
  // Kernels that keep channels apart number their threads' work by these, innermost first.
  Divisor runs;
  Divisor strips;
  int items;
  int taps;
  Direction direction;
};

struct FirstLayerParameters {
  Address x;
  Address weights;
  Geometry geometry;
  FunctorArguments functor;
  // The patches along each axis of an image, and in all.
  Divisor across;
  Divisor down;
  int patches;
  Direction direction;
};

inline constexpr int kMostResampledAxes = 8;

struct ResampleParameters {
  Address x;
  // [outputs, taps]
  StridedMatrix indices;
  StridedMatrix weights;
  // Innermost first: the result's sizes, but in runs along the innermost axis, and x's strides.
  Divisor sizes[kMostResampledAxes];
  long long steps[kMostResampledAxes];
  FunctorArguments functor;
  // x's last position along the resampled axis.
  long long last;
  int columns;
  int items;
  Direction direction;
};

}  // namespace quench::cuda
