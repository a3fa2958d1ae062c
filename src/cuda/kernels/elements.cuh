// Element types, and runs of consecutive elements as they sit in registers.
#pragma once

#include "basics.cuh"

namespace quench::cuda {

struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};
struct e4m3 {
  u8 bits;
};

template <class T>
constexpr bool kIsNarrowFloat = kSame<T, f16> || kSame<T, bf16> || kSame<T, e4m3>;

// The type that arithmetic on T is done in.
template <class T>
using Wide = Either<kIsNarrowFloat<T>, float, T>;

// Bytes 1 and 3 of `word` as two f16, each 1/256 of its E4M3 value. Subnormals line up too.
QUENCH_INLINE u32 e4m3_as_small_f16(u32 word) {
  const u32 magnitudes = (word & 0x7f007f00U) >> 1;
  const u32 nans = (magnitudes + 0x00800080U) & 0x40004000U;
  return (word & 0x80008000U) | magnitudes | nans;
}

QUENCH_INLINE float widen(f16 x) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(x.bits));
  return result;
}
QUENCH_INLINE float widen(bf16 x) { return __uint_as_float(u32{x.bits} << 16); }
QUENCH_INLINE float widen(e4m3 x) {
  return 256.0f * widen(f16{static_cast<u16>(e4m3_as_small_f16(u32{x.bits} << 8))});
}
template <class T>
QUENCH_INLINE T widen(T x) {
  return x;
}

// Signed byte i of `word`. It goes into a mantissa, since converting runs at a quarter of the rate.
QUENCH_INLINE float byte_as_float(u32 word, int i) {
  return __uint_as_float(__byte_perm(word ^ 0x80808080U, 0x4b000000U, 0x7440 + i)) -
         (0x1p23f + 128);
}

// For GPUs without the instruction.
QUENCH_INLINE u32 encode_e4m3(float x) {
  if (x != x) return 0x7f;
  const float magnitude = fminf(fabsf(x), 448.0f);
  const u32 bits = __float_as_uint(magnitude);
  const u32 normal = (bits - (120U << 23) + 0x7ffffU + ((bits >> 20) & 1U)) >> 20;
  const u32 code = magnitude < 0x1p-6f ? __float2uint_rn(magnitude * 512.0f) : normal;
  return code | ((__float_as_uint(x) >> 24) & 0x80U);
}

// Two elements of one or two bytes, `low` in the lowest bits. Rounds to nearest, ties to even;
// the 8-bit types saturate.
template <class T>
QUENCH_INLINE u32 narrow_pair(float low, float high) {
  u32 pair;
  if constexpr (kSame<T, bf16>) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else if constexpr (kSame<T, f16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else if constexpr (kSame<T, i8>) {
    asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, 0;"
        : "=r"(pair)
        : "r"(__float2int_rn(high)), "r"(__float2int_rn(low)));
  } else if constexpr (kSame<T, u8>) {
    asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, 0;"
        : "=r"(pair)
        : "r"(__float2int_rn(high)), "r"(__float2int_rn(low)));
  } else if constexpr (kArchitecture >= 89) {
    u16 bytes;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(bytes) : "f"(high), "f"(low));
    pair = bytes;
  } else {
    pair = encode_e4m3(low) | encode_e4m3(high) << 8;
  }
  return pair;
}

// kCount is a power of two. Held as words, since an array of narrow elements would take a register
// for each.
template <class T, int kCount>
struct Run {
  static constexpr int kBytes = kCount * sizeof(T);
  static constexpr int kWords = ceil_div(kBytes, 4);
  u32 words[kWords];

  QUENCH_INLINE Wide<T> operator[](int i) const {
    if constexpr (kSame<T, bf16>) {
      return __uint_as_float(i % 2 == 0 ? words[i / 2] << 16 : words[i / 2] & 0xffff0000U);
    } else {
      u64 bits = words[i * sizeof(T) / 4] >> (i * sizeof(T) % 4 * 8);
      if constexpr (sizeof(T) == 8) bits |= static_cast<u64>(words[2 * i + 1]) << 32;
      T element;
      memcpy(&element, &bits, sizeof(T));
      return widen(element);
    }
  }

  // Floats become narrow types as in narrow_pair; all else is converted as by static_cast.
  template <class Value>
  static QUENCH_INLINE Run of(const Value (&values)[kCount]) {
    Run run = {};
    if constexpr (kIsNarrowFloat<T> || (sizeof(T) == 1 && kSame<Value, float>)) {
#pragma unroll
      for (int i = 0; i < kCount; i += 2) {
        const u32 pair = narrow_pair<T>(values[i], values[least(i + 1, kCount - 1)]);
        u32& word = run.words[i * sizeof(T) / 4];
        word = i * sizeof(T) % 4 == 0 ? pair : __byte_perm(word, pair, 0x5410);
      }
    } else {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        const T element = static_cast<T>(values[i]);
        u64 bits = 0;
        memcpy(&bits, &element, sizeof(T));
        run.words[i * sizeof(T) / 4] |= static_cast<u32>(bits) << (i * sizeof(T) % 4 * 8);
        if constexpr (sizeof(T) == 8) run.words[2 * i + 1] = static_cast<u32>(bits >> 32);
      }
    }
    return run;
  }
};

}  // namespace quench::cuda
