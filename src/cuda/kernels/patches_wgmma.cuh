// A convolution's activations for product_wgmma.cuh. The copy engine's im2col mode fetches one tap
// of consecutive outputs, with zeros for the padding.
//
// Where a tap has less than a line of channels, a stage holds several panels with shorter lines.
#pragma once

#include "pipeline.cuh"
#include "wgmma.cuh"
#include "windows.cuh"

namespace quench::cuda {

// As copy_box(). The box starts at `channel`, and at `start` plus `offsets`.
template <int kBlocks, int kSpatial>
QUENCH_INLINE void copy_tap(u32 to, const TensorMap& map, int channel, const Place<kSpatial>& start,
                            const u16 (&offsets)[kSpatial], u32 barrier) {
  // clang-format off
#define QUENCH_COPY(rank, positions, taps, qualifiers, extras)                                     \
  asm volatile("cp.async.bulk.tensor." rank ".shared::cluster.global.im2col"                       \
               ".mbarrier::complete_tx::bytes" qualifiers                                          \
               " [%0], [%1, {%4, " positions ", %5}], [%2], {" taps "}" extras ";"                 \
               :: "r"(to), "l"(&map), "r"(barrier), "h"(u16{(1 << kBlocks) - 1}), "r"(channel),    \
                  "r"(start.sample), "r"(start.at[0]), "r"(start.at[1 % kSpatial]),                \
                  "r"(start.at[2 % kSpatial]), "h"(offsets[0]), "h"(offsets[1 % kSpatial]),        \
                  "h"(offsets[2 % kSpatial])                                                       \
               : "memory")
#define QUENCH_COPY_ANY_RANK(qualifiers, extras)                                                   \
  if constexpr (kSpatial == 1) QUENCH_COPY("3d", "%6", "%9", qualifiers, extras);                  \
  if constexpr (kSpatial == 2) QUENCH_COPY("4d", "%6, %7", "%9, %10", qualifiers, extras);         \
  if constexpr (kSpatial == 3) QUENCH_COPY("5d", "%6, %7, %8", "%9, %10, %11", qualifiers, extras)
  // clang-format on
  if constexpr (kBlocks == 1) {
    QUENCH_COPY_ANY_RANK("", "");
  } else {
    QUENCH_COPY_ANY_RANK(".multicast::cluster", ", %3");
  }
#undef QUENCH_COPY_ANY_RANK
#undef QUENCH_COPY
}

template <class Config>
class PatchBoxes {
 public:
  // Rows past the end read the last, and their results are dropped.
  QUENCH_INLINE PatchBoxes(const WgmmaProductParameters& parameters, int row, int column)
      : parameters_(parameters),
        start_(Start::of_output(parameters.geometry, min(row, parameters.rows - 1))),
        group_start_(group_start<Config>(column)) {}

  QUENCH_INLINE void copy(u32 to, int step, u32 barrier) const {
#pragma unroll
    for (int bytes = 0; bytes < kLineBytes; bytes += Config::kPanelBytes) {
      const PatchDepth<Config> depth(step * kLineBytes + bytes);
      u16 offsets[Config::kSpatial];
#pragma unroll
      for (int i = 0; i < Config::kSpatial; ++i) {
        offsets[i] = depth.tap[i] * parameters_.geometry.axes[i].dilation;
      }
      // Channels that do not exist read as zeros.
      const int byte = bytes == 0 || depth.exists ? group_start_ + depth.byte
                                                  : Config::kGroups * Config::kTapBytes;
      copy_tap<Config::kAcross>(to + bytes * Config::kTileRows, parameters_.activations,
                                byte / sizeof(typename Config::Element), start_, offsets, barrier);
    }
  }

 private:
  using Start = Place<Config::kSpatial>;

  const WgmmaProductParameters& parameters_;
  Start start_;
  int group_start_;
};

}  // namespace quench::cuda
