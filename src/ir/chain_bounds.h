// The bounds under which 8-bit products can be summed in 16 bits, exactly.
//
// AVX2 multiplies unsigned by signed bytes and adds neighbouring pairs into 16-bit lanes. Along K,
// each span of 64 values therefore falls into two blocks of 32, one per lane: the values whose
// index modulo 4 is 0 or 1, and those where it is 2 or 3. If on both sides each block's L2 norm is
// within 181, then by Cauchy-Schwarz a block's dot product is within 181 x 181 <= 32767.
#pragma once

#include <cstdint>

namespace quench {

inline constexpr int64_t kChainSpan = 64;
inline constexpr int64_t kChainNormLimit = 181;

// Rounding 32 values moves their norm by at most sqrt(32) / 2 < 3.
inline constexpr int64_t kChainRoundingRoom = 3;

// Two weights that share a lane keep |w0 + w1| within this, so that 255 x their sum cannot
// saturate.
inline constexpr int64_t kChainPairLimit = 127;

constexpr int64_t chain_block_of(int64_t k) { return k / kChainSpan * 2 + k % 4 / 2; }

}  // namespace quench
