// A few rows times 4-bit weights. In registers these become small whole numbers, which 16-bit
// floats hold exactly, and each block's scale goes on its sums.
#pragma once

#include "few_rows.cuh"
#include "nibbles.cuh"

namespace quench::cuda {

using Element = Config::Left;
using Half = Either<kSame<Element, f16>, f16, bf16>;

// An f32 is the sum of three bf16.
constexpr int kParts = kSame<Element, f32> ? 3 : 1;
// The blocks that a warp has in flight, and those whose activations it reads together.
constexpr int kAhead = Config::kAhead;
constexpr int kTogether = least(kAhead, kParts* kBlocks > 1 ? 2 : 4);

// Nibbles i and i + 4 of `word`, less the zero point. They go into the mantissas of a power of two.
QUENCH_INLINE u32 weight_pair(u32 word, int i, u32 zero_point) {
  constexpr u32 kBase = kSame<Half, f16> ? 0x64006400U : 0x43004300U;
  const u32 minus = (kBase | 0x80008000U) + zero_point * 0x10001U;
  u32 pair;
  asm("lop3.b32 %0, %1, 0x000f000f, %2, 0xea;" : "=r"(pair) : "r"(word >> 4 * i), "r"(kBase));
  if constexpr (kSame<Half, f16>) {
    asm("add.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(minus));
  } else {
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(pair) : "r"(0x3f803f80U), "r"(minus));
  }
  return pair;
}

// Terms i and i + 4. Of f32, it gives the leading bits and leaves the rest.
QUENCH_INLINE u32 take_pair(Run<Element, 8>& terms, int i) {
  u32* words = terms.words;
  if constexpr (kParts == 1) {
    return __byte_perm(words[i / 2], words[i / 2 + 2], i % 2 == 0 ? 0x5410 : 0x7632);
  } else {
    const u32 pair = __byte_perm(words[i], words[i + 4], 0x7632);
#pragma unroll
    for (int j = i; j < 8; j += 4)
      words[j] = __float_as_uint(terms[j] - __uint_as_float(words[j] & 0xffff0000U));
    return pair;
  }
}

QUENCH_INLINE void multiply(float (&sums)[kBlocks][4], const Nibbles& weights,
                            Run<Element, 8> (&activations)[kBlocks]) {
  float unscaled[kBlocks][4] = {};
#pragma unroll
  for (int pair = 0; pair < 4; pair += 2) {
    u32 left[4];
#pragma unroll
    for (int i = 0; i < 4; ++i)
      left[i] = weight_pair(weights.words[i % 2], pair + i / 2, weights.zero_point(i % 2));
#pragma unroll
    for (int i = 0; i < kBlocks * kParts; ++i) {
      Run<Element, 8>& terms = activations[i % kBlocks];
      multiply_fragments<Half>(unscaled[i % kBlocks], left, take_pair(terms, pair),
                               take_pair(terms, pair + 1));
    }
  }
#pragma unroll
  for (int i = 0; i < 4 * kBlocks; ++i)
    sums[i / 4][i % 4] += unscaled[i / 4][i % 4] * weights.scales[i % 4 / 2];
}

extern "C" __global__ void __launch_bounds__(Config::kThreads)
    product_nibbles(const __grid_constant__ NibbleProductParameters parameters) {
  constexpr int kAll = ceil_div(Config::kDepth, kNibbleBlock);
  constexpr int kRound = kAhead * kWarps;
  FewRows tile(parameters.product);
  const int panel = tile.first_column / 16;
  const int warp = warp_index();
  let_next_kernel_start();
  Nibbles weights[kAhead];
#pragma unroll
  for (int i = 0; i < kAhead; ++i) weights[i].load(parameters, panel, i * kWarps + warp);
  tile.begin();

  float sums[kBlocks][4] = {};
#pragma unroll 1
  for (int start = 0; start < kAll; start += kRound) {
    Run<Element, 8> activations[kTogether][kBlocks];
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      const int block = start + i * kWarps + warp;
#pragma unroll
      for (int j = 0; i % kTogether == 0 && j < kTogether; ++j)
        tile.load(activations[j], (block + j * kWarps) * kNibbleBlock + Nibbles::row());
      multiply(sums, weights[i], activations[i % kTogether]);
      if constexpr (kAll > kRound) weights[i].load(parameters, panel, block + kRound);
    }
  }
  tile.finish(sums, make_int2(Nibbles::column(), Nibbles::column() + 1));
}

}  // namespace quench::cuda
