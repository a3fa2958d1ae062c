#include "cpu/tiles/words.h"

#include <algorithm>

#include "cpu/tiles/tile_template.h"

#if defined(__x86_64__)
#include "cpu/tiles/avx2.h"

namespace quench::cpu {
namespace {

constexpr int kMostRows = 6;

// A row's last piece may overlap the one before.
QUENCH_AVX2 void widen_pieces(Rows bytes, int64_t rows, int64_t depth, int zero_point, Rows words) {
  const __m256i order =
      _mm256_setr_epi8(0, -1, 2, -1, 1, -1, 3, -1, 4, -1, 6, -1, 5, -1, 7, -1,  //
                       8, -1, 10, -1, 9, -1, 11, -1, 12, -1, 14, -1, 13, -1, 15, -1);
  const __m256i zero_points = _mm256_set1_epi16(static_cast<int16_t>(zero_point));
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t next = 0; next < depth; next += kLeastWordDepth) {
      const int64_t k = std::min(next, depth - kLeastWordDepth);
      const __m256i piece = _mm256_broadcastsi128_si256(
          _mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes.row(i) + k)));
      store(words.row<int16_t>(i) + k,
            _mm256_sub_epi16(_mm256_shuffle_epi8(piece, order), zero_points));
    }
  }
}

QUENCH_AVX2 void widen_lines(const std::byte* bytes, int64_t lines, std::byte* words) {
  for (; lines > 0; --lines, bytes += kLineBytes, words += 2 * kLineBytes) {
    for (const int64_t half : {int64_t{0}, kHalfLine}) {
      const __m256i values = load(bytes + half);
      store(words + half, _mm256_srai_epi16(_mm256_slli_epi16(values, 8), 8));
      store(words + kLineBytes + half, _mm256_srai_epi16(values, 8));
    }
  }
}

template <int kRows, int kVectors>
[[gnu::always_inline]] QUENCH_AVX2 inline void step(__m256i (&sums)[kRows * kVectors],
                                                    const RowPointers<kRows>& a, int k,
                                                    const std::byte* b) {
  const __m256i low = load(b);
  const __m256i high = load(b + (kVectors - 1) * kHalfLine);
  QUENCH_UNROLL
  for (int i = 0; i < kRows; ++i) {
    __m256i x;
    __m256i pairs;
    asm volatile(
        "vpbroadcastd %[a], %[x]\n"
        "vpmaddwd %[low], %[x], %[pairs]\n"
        "vpaddd %[pairs], %[sum], %[sum]"
        : [sum] "+x"(sums[i * kVectors]), [x] "=&x"(x), [pairs] "=&x"(pairs)
        : [a] "m"(a.at(i, k)), [low] "x"(low));
    if constexpr (kVectors == 2) {
      asm volatile(
          "vpmaddwd %[high], %[x], %[x]\n"
          "vpaddd %[x], %[sum], %[sum]"
          : [sum] "+x"(sums[2 * i + 1]), [x] "+x"(x)
          : [high] "x"(high));
    }
  }
}

// Tiles of kRows while they fit, and then a shorter one.
template <int kRows, int kVectors>
QUENCH_AVX2 void multiply_tiles(TileArgs args, int64_t rows) {
  for (; rows >= kRows; rows -= kRows) {
    const auto place = [&](int i) {
      return args.c + i / kVectors * args.c_stride + i % kVectors * kHalfLine;
    };
    __m256i sums[kRows * kVectors];
    QUENCH_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i)
      sums[i] = args.accumulate ? load(place(i)) : _mm256_setzero_si256();
    RowPointers<kRows> a(args);
    const std::byte* const end = args.b + args.depth * kPanelColumns;
    for (const std::byte* b = args.b; b != end; b += 2 * kLineBytes, a.advance(2)) {
      step<kRows, kVectors>(sums, a, 0, b);
      step<kRows, kVectors>(sums, a, 1, b + kLineBytes);
    }
    QUENCH_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) store(place(i), sums[i]);
    args.a += kRows * args.a_stride;
    args.c += kRows * args.c_stride;
  }
  if constexpr (kRows > 1) {
    if (rows > 0) multiply_tiles<kRows / 2, kVectors>(args, rows);
  }
}

}  // namespace

void widen_rows(Rows bytes, int64_t rows, int64_t depth, int zero_point, Rows words) {
  widen_pieces(bytes, rows, depth, zero_point, words);
}

void widen_panel(const std::byte* bytes, int64_t depth, std::byte* words) {
  widen_lines(bytes, depth / 4, words);
}

void multiply_words(TileArgs args, int64_t rows, bool is_half) {
  (is_half ? multiply_tiles<kMostRows, 1> : multiply_tiles<kMostRows, 2>)(args, rows);
}

}  // namespace quench::cpu

#else
// No microkernel takes chains here, so nothing needs these instead.
namespace quench::cpu {
void widen_rows(Rows, int64_t, int64_t, int, Rows) {}
void widen_panel(const std::byte*, int64_t, std::byte*) {}
void multiply_words(TileArgs, int64_t, bool) {}
}  // namespace quench::cpu
#endif
