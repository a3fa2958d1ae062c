// The warp-wide products that every GPU from sm_80 on has: 16 rows by 8 columns by 32 bytes of
// depth.
#pragma once

#include "elements.cuh"

namespace quench::cuda {

// Four matrices of 8 lines by 16 bytes. Lane l gives the address of line l % 8 of matrix l / 8.
QUENCH_INLINE void load_matrices(u32 (&words)[4], u32 address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(address)
               : "memory");
}

QUENCH_INLINE void load_matrices_transposed(u32 (&words)[4], u32 address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(address)
               : "memory");
}

// The tensor cores would truncate.
QUENCH_INLINE void round_to_tf32(u32 (&words)[4]) {
#pragma unroll
  for (u32& word : words) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(__uint_as_float(word)));
}

// Only Ada has FP8 in this instruction, and Blackwell. Hopper's compiler would widen it too, but
// slowly.
template <class Element>
constexpr bool kWidened = kSame<Element, e4m3> && (kArchitecture < 89 || kArchitecture == 90);

// What the sums of a widened product must be multiplied by.
constexpr float kWidenedScale = 65536.0f;

// In place of an element type: a is i8 and b is u8.
struct SignedByUnsigned;

// sums[0..4] += a * b, where f32 operands stand for TF32. With u8, b is i8.
template <class Element, class Sum>
QUENCH_INLINE void multiply_fragments(Sum* sums, const u32 (&a)[4], u32 b0, u32 b1) {
#define QUENCH_MMA(shape_and_types, c)                                   \
  asm("mma.sync.aligned." shape_and_types                                \
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : c(sums[0]), c(sums[1]), c(sums[2]), c(sums[3])                   \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (kSame<Element, bf16>) {
    QUENCH_MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
  } else if constexpr (kSame<Element, f16>) {
    QUENCH_MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f");
  } else if constexpr (kSame<Element, f32>) {
    QUENCH_MMA("m16n8k8.row.col.f32.tf32.tf32.f32", "+f");
  } else if constexpr (kSame<Element, i8>) {
    QUENCH_MMA("m16n8k32.row.col.s32.s8.s8.s32", "+r");
  } else if constexpr (kSame<Element, u8>) {
    QUENCH_MMA("m16n8k32.row.col.s32.u8.s8.s32", "+r");
  } else if constexpr (kSame<Element, SignedByUnsigned>) {
    QUENCH_MMA("m16n8k32.row.col.s32.s8.u8.s32", "+r");
  } else if constexpr (!kWidened<Element>) {
    QUENCH_MMA("m16n8k32.row.col.f32.e4m3.e4m3.f32", "+f");
  } else {
    // The odd bytes, then the even ones: any order of depth will do if both sides keep it.
#pragma unroll
    for (int shift = 0; shift <= 8; shift += 8) {
      const u32 wide[4] = {e4m3_as_small_f16(a[0] << shift), e4m3_as_small_f16(a[1] << shift),
                           e4m3_as_small_f16(a[2] << shift), e4m3_as_small_f16(a[3] << shift)};
      multiply_fragments<f16>(sums, wide, e4m3_as_small_f16(b0 << shift),
                              e4m3_as_small_f16(b1 << shift));
    }
  }
#undef QUENCH_MMA
}

}  // namespace quench::cuda
