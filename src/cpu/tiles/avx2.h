// What the files of AVX2 intrinsics share. Only for x86.
#pragma once

#include <immintrin.h>

#include "cpu/tiles/microkernel.h"

#define QUENCH_AVX2 __attribute__((target("avx2,fma")))

namespace quench::cpu {

inline constexpr int64_t kHalfLine = kLineBytes / 2;

QUENCH_AVX2 inline __m256i load(const void* address) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(address));
}

QUENCH_AVX2 inline void store(void* address, __m256i value) {
  _mm256_storeu_si256(static_cast<__m256i*>(address), value);
}

}  // namespace quench::cpu
