#pragma once

namespace quench::cuda {

// What choosing kernels needs to know of a GPU, which need not be present.
struct Gpu {
  // 90 for sm_90.
  int architecture = 0;
  int multiprocessors = 0;
  // The most that one block can have.
  int shared_bytes = 0;

  // Later architectures dropped these instructions.
  bool has_wgmma() const { return architecture == 90; }
};

inline constexpr int kOldestArchitecture = 80;

// An A100, A10G, L4 or H100; for other architectures, what every GPU from sm_80 on can hold.
constexpr Gpu typical_gpu(int architecture) {
  switch (architecture) {
    case 80:
      return {architecture, 108, 163 << 10};
    case 89:
      return {architecture, 58, 99 << 10};
    case 90:
      return {architecture, 132, 227 << 10};
    default:
      return {architecture, 80, 99 << 10};
  }
}

}  // namespace quench::cuda
