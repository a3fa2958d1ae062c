// NEON, with its dot products and its matrix instructions. A step of a panel is four vectors.
#include "cpu/tiles/tile_template.h"

#if defined(__aarch64__)
#include "cpu/tiles/neon.h"

namespace quench::cpu {
namespace {

constexpr int kSignedOffset = 128;

// Where a tile is in its operands. Each takes four bytes of a row in a step.
struct Cursor {
  [[gnu::always_inline]] explicit Cursor(const TileArgs& args)
      : a(args.a),
        b(args.b),
        a_stride(args.a_stride),
        prefetch(args.prefetch),
        prefetch_count(args.prefetch_lines) {}

  template <class T>
  [[gnu::always_inline]] T activations(int row) const {
    return read_as<T>(a + row * a_stride);
  }
  template <class T>
  [[gnu::always_inline]] T weights(int step, int vector) const {
    return read_as<T>(b + step * kLineBytes + vector * kVectorBytes);
  }

  [[gnu::always_inline]] void advance(int steps) {
    if (done % kStepsPerPrefetch == 0) prefetch = prefetch_lines(prefetch, prefetch_count);
    done += steps;
    a += 4 * steps;
    b += kLineBytes * steps;
  }

  const std::byte* a;
  const std::byte* b;
  int64_t a_stride;
  const std::byte* prefetch;
  int64_t prefetch_count;
  int64_t done = 0;
};

[[gnu::always_inline]] inline int32x4_t first_sums(const TileArgs& args, int row, int vector) {
  return read_as<int32x4_t>(args.first_sums() + row * args.first_sums_stride() +
                            vector * kVectorBytes);
}

template <class Vector>
[[gnu::always_inline]] inline void store(const TileArgs& args, int row, int vector, Vector sums) {
  std::memcpy(args.c + row * args.c_stride + vector * kVectorBytes, &sums, kVectorBytes);
}

// Five rows: twenty sums, five vectors of activations and four of weights.
template <int kRows, int kPanels>
struct FloatTile {
  static void run(const TileArgs& args) {
    float32x4_t sums[kRows * 4];
    QUENCH_UNROLL
    for (int i = 0; i < kRows * 4; ++i) {
      sums[i] =
          args.accumulate ? vreinterpretq_f32_s32(first_sums(args, i / 4, i % 4)) : vdupq_n_f32(0);
    }
    Cursor at(args);
    for (; at.done + 4 <= args.depth; at.advance(4)) {
      float32x4_t x[kRows];
      QUENCH_UNROLL
      for (int i = 0; i < kRows; ++i) {
        auto four = at.activations<float32x4_t>(i);
        // Otherwise g++ takes the lanes apart in integer registers.
        asm("" : "+w"(four));
        x[i] = four;
      }
      QUENCH_UNROLL
      for (int j = 0; j < 16; ++j) {
        const auto weights = at.weights<float32x4_t>(j / 4, j % 4);
        QUENCH_UNROLL
        for (int i = 0; i < kRows; ++i)
          sums[4 * i + j % 4] = vfmaq_n_f32(sums[4 * i + j % 4], weights, x[i][j / 4]);
      }
    }
    for (; at.done < args.depth; at.advance(1)) {
      QUENCH_UNROLL
      for (int i = 0; i < kRows * 4; ++i) {
        sums[i] =
            vfmaq_n_f32(sums[i], at.weights<float32x4_t>(0, i % 4), at.activations<float>(i / 4));
      }
    }
    QUENCH_UNROLL
    for (int i = 0; i < kRows * 4; ++i) store(args, i / 4, i % 4, sums[i]);
  }
};

// Without dot products, each column has two sums until the end. Three rows have 24.
template <int kRows, int kPanels>
struct WideningTile {
  static void run(const TileArgs& args) {
    int32x4_t low[kRows * 4] = {};
    int32x4_t high[kRows * 4] = {};
    for (Cursor at(args); at.done < args.depth / 4; at.advance(1)) {
      QUENCH_UNROLL
      for (int i = 0; i < kRows * 4; ++i) {
        const int8x16_t x =
            vreinterpretq_s8_u32(vdupq_n_u32(at.activations<uint32_t>(i / 4) ^ 0x80808080U));
        const auto weights = at.weights<int8x16_t>(0, i % 4);
        low[i] = vpadalq_s16(low[i], vmull_s8(vget_low_s8(weights), vget_low_s8(x)));
        high[i] = vpadalq_s16(high[i], vmull_high_s8(weights, x));
      }
    }
    QUENCH_UNROLL
    for (int i = 0; i < kRows * 4; ++i) {
      const uint32x4_t first = vreinterpretq_u32_s32(first_sums(args, i / 4, i % 4));
      store(args, i / 4, i % 4, first + vreinterpretq_u32_s32(vpaddq_s32(low[i], high[i])));
    }
  }
};

// Its registers are those of FloatTile, and the constant that makes bytes signed.
template <int kRows, int kPanels>
struct DotTile {
  QUENCH_DOT static void run(const TileArgs& args) {
    int32x4_t sums[kRows * 4];
    QUENCH_UNROLL
    for (int i = 0; i < kRows * 4; ++i) sums[i] = first_sums(args, i / 4, i % 4);
    for (Cursor at(args); at.done < args.depth / 4; at.advance(4)) {
      int8x16_t x[kRows];
      QUENCH_UNROLL
      for (int i = 0; i < kRows; ++i) x[i] = at.activations<int8x16_t>(i) ^ vdupq_n_s8(INT8_MIN);
      QUENCH_UNROLL
      for (int j = 0; j < 16; ++j) {
        const auto weights = at.weights<int8x16_t>(j / 4, j % 4);
        QUENCH_UNROLL
        for (int i = 0; i < kRows; ++i)
          sums[4 * i + j % 4] = dot(sums[4 * i + j % 4], weights, x[i], j / 4);
      }
    }
    QUENCH_UNROLL
    for (int i = 0; i < kRows * 4; ++i) store(args, i / 4, i % 4, sums[i]);
  }
};

// An instruction takes two steps of two rows and two columns, so the panel's steps are interleaved
// in registers. Six rows: 24 sums, three vectors of activations and four of weights. An odd last
// row is taken twice.
template <int kRows, int kPanels>
struct MatrixTile {
  static constexpr int kPairs = (kRows + 1) / 2;

  // {a0 a1 b0 b1} or {a2 a3 b2 b3}
  [[gnu::always_inline]] static int32x4_t halves(int32x4_t a, int32x4_t b, int which) {
    const int64x2_t left = vreinterpretq_s64_s32(a);
    const int64x2_t right = vreinterpretq_s64_s32(b);
    return vreinterpretq_s32_s64(which == 0 ? vzip1q_s64(left, right) : vzip2q_s64(left, right));
  }

  static constexpr int second_row(int pair) { return std::min(2 * pair + 1, kRows - 1); }

  QUENCH_I8MM static void run(const TileArgs& args) {
    int32x4_t sums[kPairs][8];
    QUENCH_UNROLL
    for (int i = 0; i < kPairs * 8; ++i) {
      sums[i / 8][i % 8] = halves(first_sums(args, i / 8 * 2, i % 8 / 2),
                                  first_sums(args, second_row(i / 8), i % 8 / 2), i % 2);
    }
    for (Cursor at(args); at.done < args.depth / 4; at.advance(2)) {
      uint8x16_t x[kPairs];
      QUENCH_UNROLL
      for (int i = 0; i < kPairs; ++i)
        x[i] =
            vcombine_u8(at.activations<uint8x8_t>(2 * i), at.activations<uint8x8_t>(second_row(i)));
      QUENCH_UNROLL
      for (int j = 0; j < 8; ++j) {
        const auto first = at.weights<int32x4_t>(0, j / 2);
        const auto second = at.weights<int32x4_t>(1, j / 2);
        const int32x4_t weights =
            j % 2 == 0 ? vzip1q_s32(first, second) : vzip2q_s32(first, second);
        QUENCH_UNROLL
        for (int i = 0; i < kPairs; ++i) {
          int32x4_t sum = sums[i][j];
          asm volatile("usmmla %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(x[i]), "w"(weights));
          sums[i][j] = sum;
        }
      }
    }
    QUENCH_UNROLL
    for (int i = 0; i < kRows * 4; ++i)
      store(args, i / 4, i % 4,
            halves(sums[i / 8][i % 4 * 2], sums[i / 8][i % 4 * 2 + 1], i / 4 % 2));
  }
};

}  // namespace

std::vector<Microkernel> neon_microkernels() {
  using enum Arithmetic;
  return {
      microkernel_row<FloatTile, 5>("f32_neon_5x16", kFloat, Isa::kNeon),
      microkernel_row<MatrixTile, 6>("int8_neoni8mm_6x16", kBytes, Isa::kNeonI8mm, 8),
      microkernel_row<DotTile, 5>("int8_neondot_5x16", kBytes, Isa::kNeonDot, 16, kSignedOffset),
      microkernel_row<WideningTile, 3>("int8_neon_3x16", kBytes, Isa::kNeon, 4, kSignedOffset),
  };
}

}  // namespace quench::cpu

#else
std::vector<quench::cpu::Microkernel> quench::cpu::neon_microkernels() { return {}; }
#endif
