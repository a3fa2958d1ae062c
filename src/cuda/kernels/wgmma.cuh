// Hopper's warpgroup products: 64 rows by up to 256 columns by 32 bytes of depth, asynchronously.
#pragma once

#include "elements.cuh"

namespace quench::cuda {

// Tiles in shared memory have lines of this many bytes, swizzled by the copy engine, and start on
// a multiple of eight lines.
constexpr int kLineBytes = 128;

// Describes the tile at a shared address. Adding bytes / 16 moves it. `panel_bytes` matters only
// to a transposed tile of more than 64 columns: it is the distance to the next 64.
template <int kBytesInLine = kLineBytes>
QUENCH_INLINE u64 describe_tile(u32 address, u32 panel_bytes = 16) {
  // 1 to 3, for lines of 128, 64 and 32 bytes.
  constexpr u64 kSwizzled = u64{3 - kBytesInLine / 64} << 62;
  constexpr u64 kEightLines = u64{8 * kBytesInLine / 16} << 32;
  return kSwizzled | kEightLines | (panel_bytes / 16 << 16) | (address % (1 << 18) / 16);
}

// Before a batch of products whose registers other instructions have written.
QUENCH_INLINE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

QUENCH_INLINE void commit_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Until at most kPending committed batches are unfinished.
template <int kPending>
QUENCH_INLINE void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Keeps the compiler from moving work on these registers across this point. It does not know that
// a product goes on using them until it has been waited for.
template <class T, int kCount>
QUENCH_INLINE void pin(T (&registers)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if constexpr (kSame<T, float>) {
      asm volatile("" : "+f"(registers[i])::"memory");
    } else if constexpr (kSame<T, i32> || kSame<T, u32>) {
      asm volatile("" : "+r"(registers[i])::"memory");
    } else {
      pin(registers[i]);
    }
  }
}

// The instruction names every register of its sums. The other operands come first, posing as
// outputs, so that the sums have the same numbers at every width.
// clang-format off
#define QUENCH_NAMES_16 "%7, %8, %9, %10, %11, %12, %13, %14"
#define QUENCH_NAMES_32 QUENCH_NAMES_16 ", %15, %16, %17, %18, %19, %20, %21, %22"
#define QUENCH_NAMES_48 QUENCH_NAMES_32 ", %23, %24, %25, %26, %27, %28, %29, %30"
#define QUENCH_NAMES_64 QUENCH_NAMES_48 ", %31, %32, %33, %34, %35, %36, %37, %38"
#define QUENCH_NAMES_80 QUENCH_NAMES_64 ", %39, %40, %41, %42, %43, %44, %45, %46"
#define QUENCH_NAMES_96 QUENCH_NAMES_80 ", %47, %48, %49, %50, %51, %52, %53, %54"
#define QUENCH_NAMES_112 QUENCH_NAMES_96 ", %55, %56, %57, %58, %59, %60, %61, %62"
#define QUENCH_NAMES_128 QUENCH_NAMES_112 ", %63, %64, %65, %66, %67, %68, %69, %70"
#define QUENCH_NAMES_144 QUENCH_NAMES_128 ", %71, %72, %73, %74, %75, %76, %77, %78"
#define QUENCH_NAMES_160 QUENCH_NAMES_144 ", %79, %80, %81, %82, %83, %84, %85, %86"
#define QUENCH_NAMES_176 QUENCH_NAMES_160 ", %87, %88, %89, %90, %91, %92, %93, %94"
#define QUENCH_NAMES_192 QUENCH_NAMES_176 ", %95, %96, %97, %98, %99, %100, %101, %102"
#define QUENCH_NAMES_208 QUENCH_NAMES_192 ", %103, %104, %105, %106, %107, %108, %109, %110"
#define QUENCH_NAMES_224 QUENCH_NAMES_208 ", %111, %112, %113, %114, %115, %116, %117, %118"
#define QUENCH_NAMES_240 QUENCH_NAMES_224 ", %119, %120, %121, %122, %123, %124, %125, %126"
#define QUENCH_NAMES_256 QUENCH_NAMES_240 ", %127, %128, %129, %130, %131, %132, %133, %134"

#define QUENCH_EIGHT(c, i) c(sums[i]), c(sums[i + 1]), c(sums[i + 2]), c(sums[i + 3]), \
                           c(sums[i + 4]), c(sums[i + 5]), c(sums[i + 6]), c(sums[i + 7])
#define QUENCH_SUMS_16(c) QUENCH_EIGHT(c, 0)
#define QUENCH_SUMS_32(c) QUENCH_SUMS_16(c), QUENCH_EIGHT(c, 8)
#define QUENCH_SUMS_48(c) QUENCH_SUMS_32(c), QUENCH_EIGHT(c, 16)
#define QUENCH_SUMS_64(c) QUENCH_SUMS_48(c), QUENCH_EIGHT(c, 24)
#define QUENCH_SUMS_80(c) QUENCH_SUMS_64(c), QUENCH_EIGHT(c, 32)
#define QUENCH_SUMS_96(c) QUENCH_SUMS_80(c), QUENCH_EIGHT(c, 40)
#define QUENCH_SUMS_112(c) QUENCH_SUMS_96(c), QUENCH_EIGHT(c, 48)
#define QUENCH_SUMS_128(c) QUENCH_SUMS_112(c), QUENCH_EIGHT(c, 56)
#define QUENCH_SUMS_144(c) QUENCH_SUMS_128(c), QUENCH_EIGHT(c, 64)
#define QUENCH_SUMS_160(c) QUENCH_SUMS_144(c), QUENCH_EIGHT(c, 72)
#define QUENCH_SUMS_176(c) QUENCH_SUMS_160(c), QUENCH_EIGHT(c, 80)
#define QUENCH_SUMS_192(c) QUENCH_SUMS_176(c), QUENCH_EIGHT(c, 88)
#define QUENCH_SUMS_208(c) QUENCH_SUMS_192(c), QUENCH_EIGHT(c, 96)
#define QUENCH_SUMS_224(c) QUENCH_SUMS_208(c), QUENCH_EIGHT(c, 104)
#define QUENCH_SUMS_240(c) QUENCH_SUMS_224(c), QUENCH_EIGHT(c, 112)
#define QUENCH_SUMS_256(c) QUENCH_SUMS_240(c), QUENCH_EIGHT(c, 120)

#define QUENCH_EACH_WIDTH(X) X(16) X(32) X(48) X(64) X(80) X(96) X(112) X(128) \
                             X(144) X(160) X(176) X(192) X(208) X(224) X(240) X(256)

#define QUENCH_WGMMA(width, types, constraint, operands)                                     \
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %6, 0;"                                       \
               "wgmma.mma_async.sync.aligned.m64n" #width types                              \
               " {" QUENCH_NAMES_##width "}, " operands "; }"                                \
               : "+l"(a), "+l"(b), "+r"(r[0]), "+r"(r[1]), "+r"(r[2]), "+r"(r[3]), "+r"(add), \
                 QUENCH_SUMS_##width(constraint))

// sums[i][j] = (add ? sums[i][j] : 0) + sum over k of a[i][k] * b[j][k], where f32 is TF32.
// With u8, b is i8.
template <class Element, class Sum, int kSums>
QUENCH_INLINE void multiply_tiles(Sum (&sums)[kSums], u64 a, u64 b, u32 add) {
  u32 r[4] = {};
#define QUENCH_CASE(width)                                                   \
  if constexpr (2 * kSums == width) {                                        \
    if constexpr (kSame<Element, bf16>) {                                    \
      QUENCH_WGMMA(width, "k16.f32.bf16.bf16", "+f", "%0, %1, p, 1, 1, 0, 0"); \
    } else if constexpr (kSame<Element, f16>) {                              \
      QUENCH_WGMMA(width, "k16.f32.f16.f16", "+f", "%0, %1, p, 1, 1, 0, 0"); \
    } else if constexpr (kSame<Element, e4m3>) {                             \
      QUENCH_WGMMA(width, "k32.f32.e4m3.e4m3", "+f", "%0, %1, p, 1, 1");     \
    } else if constexpr (kSame<Element, f32>) {                              \
      QUENCH_WGMMA(width, "k8.f32.tf32.tf32", "+f", "%0, %1, p, 1, 1");      \
    } else if constexpr (kSame<Element, u8>) {                               \
      QUENCH_WGMMA(width, "k32.s32.u8.s8", "+r", "%0, %1, p");               \
    } else {                                                                 \
      QUENCH_WGMMA(width, "k32.s32.s8.s8", "+r", "%0, %1, p");               \
    }                                                                        \
  }
  QUENCH_EACH_WIDTH(QUENCH_CASE)
#undef QUENCH_CASE
}

// sums[i][j] += sum over k of a[i][k] * b[k][j], with a in registers as mma.sync takes it.
template <class Element, int kSums>
QUENCH_INLINE void multiply_by_transposed(float (&sums)[kSums], u32 (&r)[4], u64 b) {
  u64 a = 0;
  u32 add = 1;
#define QUENCH_CASE(width)                                                                \
  if constexpr (2 * kSums == width && kSame<Element, bf16>) {                             \
    QUENCH_WGMMA(width, "k16.f32.bf16.bf16", "+f", "{%2, %3, %4, %5}, %1, p, 1, 1, 1");   \
  } else if constexpr (2 * kSums == width) {                                              \
    QUENCH_WGMMA(width, "k16.f32.f16.f16", "+f", "{%2, %3, %4, %5}, %1, p, 1, 1, 1");     \
  }
  static_assert(kSums == 32 || kSums == 64);
  QUENCH_CASE(64) QUENCH_CASE(128)
#undef QUENCH_CASE
}
// clang-format on

}  // namespace quench::cuda
