// The commonest epilogue, which kernels with short sums apply while those are still in registers.
// Through the interpreter it would cost them as much again: it passes over the sums once more, and
// its loads and stores do not overlap the arithmetic.
#pragma once

#include <array>
#include <cstdint>

namespace quench::cpu {

// out[i][j] = min(max(sums[i][j] + addends[0][i][j] + addends[1][i][j], low), high), keeping NaN.
struct Finish {
  template <class T>
  struct Matrix {
    T* data = nullptr;
    // In floats; zero for a bias.
    int64_t stride = 0;

    T* at(int64_t row, int64_t column) const { return data + row * stride + column; }
  };

  Matrix<float> out;
  std::array<Matrix<const float>, 2> addends = {};
  int addend_count = 0;
  bool has_low = false;
  bool has_high = false;
  float low = 0;
  float high = 0;

  // For the sums from that one on.
  Finish from(int64_t row, int64_t column) const {
    Finish rest = *this;
    rest.out.data = out.at(row, column);
    for (int i = 0; i < addend_count; ++i) rest.addends[i].data = addends[i].at(row, column);
    return rest;
  }
};

}  // namespace quench::cpu
