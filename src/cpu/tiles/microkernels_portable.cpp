// For any CPU: the compiler turns these into whatever vectors its baseline has.
#include "cpu/tiles/tile_template.h"

namespace quench::cpu {
namespace {

using Floats = float __attribute__((vector_size(16)));
constexpr int kVectors = kLineBytes / sizeof(Floats);

template <int kRows, int kPanels>
struct FloatTile {
  static void run(const TileArgs& args) {
    Floats sums[kRows][kVectors] = {};
    for (int i = 0; args.accumulate && i < kRows; ++i)
      std::memcpy(sums[i], args.c + i * args.c_stride, kLineBytes);
    for (int64_t k = 0; k < args.depth; ++k) {
      QUENCH_UNROLL
      for (int i = 0; i < kRows; ++i) {
        const auto a = read_as<float>(args.a + i * args.a_stride + k * sizeof(float));
        QUENCH_UNROLL
        for (int j = 0; j < kVectors; ++j)
          sums[i][j] += a * read_as<Floats>(args.b + k * kLineBytes + j * sizeof(Floats));
      }
    }
    for (int i = 0; i < kRows; ++i) std::memcpy(args.c + i * args.c_stride, sums[i], kLineBytes);
  }
};

template <int kRows, int kPanels>
struct ByteTile {
  static void run(const TileArgs& args) {
    for (int i = 0; i < kRows; ++i) {
      const auto* a = reinterpret_cast<const uint8_t*>(args.a + i * args.a_stride);
      const auto* b = reinterpret_cast<const int8_t*>(args.b);
      auto sums = read_as<std::array<uint32_t, kPanelColumns>>(args.first_sums() +
                                                               i * args.first_sums_stride());
      for (int64_t k = 0; k < args.depth; k += 4, b += kLineBytes) {
        for (int j = 0; j < kPanelColumns; ++j) {
          sums[j] += a[k] * b[4 * j] + a[k + 1] * b[4 * j + 1] + a[k + 2] * b[4 * j + 2] +
                     a[k + 3] * b[4 * j + 3];
        }
      }
      std::memcpy(args.c + i * args.c_stride, sums.data(), kLineBytes);
    }
  }
};

}  // namespace

std::vector<Microkernel> portable_microkernels() {
  return {
      microkernel_row<FloatTile, 3>("f32_portable_3x16", Arithmetic::kFloat, Isa::kScalar),
      microkernel_row<ByteTile, 4>("int8_portable_4x16", Arithmetic::kBytes, Isa::kScalar, 4),
  };
}

}  // namespace quench::cpu
