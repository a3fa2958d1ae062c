// What the files of NEON intrinsics share. Only for 64-bit Arm.
#pragma once

#include <arm_neon.h>

#include "cpu/tiles/tile_template.h"

// Before version 16, clang declares an extension's intrinsics only if the whole file has it, so
// those instructions are in assembly.
#if defined(__clang__)
#define QUENCH_DOT __attribute__((target("dotprod")))
#define QUENCH_I8MM __attribute__((target("i8mm")))
#else
#define QUENCH_DOT __attribute__((target("arch=armv8.2-a+dotprod")))
#define QUENCH_I8MM __attribute__((target("arch=armv8.2-a+i8mm")))
#endif

namespace quench::cpu {

inline constexpr int kVectorBytes = 16;
inline constexpr int kVectorsPerLine = kLineBytes / kVectorBytes;

[[gnu::always_inline]] inline int8x16_t load_bytes(const void* address) {
  return vld1q_s8(static_cast<const int8_t*>(address));
}

// To each sum, adds its four weights times the four bytes in that lane of x.
[[gnu::always_inline]] QUENCH_DOT inline int32x4_t dot(int32x4_t sums, int8x16_t weights,
                                                       int8x16_t x, int lane) {
  if (lane == 0) asm("sdot %0.4s, %1.16b, %2.4b[0]" : "+w"(sums) : "w"(weights), "w"(x));
  if (lane == 1) asm("sdot %0.4s, %1.16b, %2.4b[1]" : "+w"(sums) : "w"(weights), "w"(x));
  if (lane == 2) asm("sdot %0.4s, %1.16b, %2.4b[2]" : "+w"(sums) : "w"(weights), "w"(x));
  if (lane == 3) asm("sdot %0.4s, %1.16b, %2.4b[3]" : "+w"(sums) : "w"(weights), "w"(x));
  return sums;
}

}  // namespace quench::cpu
