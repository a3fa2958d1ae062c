// f32 to bf16 in one instruction, which every CPU with AMX has.
#include "cpu/programs/vector_narrow.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define QUENCH_BF16 __attribute__((target("avx512f,avx512dq,avx512bw,avx512vl,avx512bf16")))

namespace quench::cpu {
namespace {

using Words = uint32_t __attribute__((vector_size(64)));

// The instruction would make 0 of a subnormal number.
[[gnu::always_inline]] QUENCH_BF16 inline __m256i narrowed(__m512 x) {
  constexpr int kSubnormal = 0x20;
  const __m256i halves = (__m256i)_mm512_maskz_cvtneps_pbh(0xffff, x);
  const __mmask16 is_subnormal = _mm512_fpclass_ps_mask(x, kSubnormal);
  if (is_subnormal == 0) [[likely]]
    return halves;
  const Words bits = (Words)x;
  const Words rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  return _mm512_mask_cvtepi32_epi16(halves, is_subnormal, (__m512i)rounded);
}

QUENCH_BF16 void narrow(const Call& given) {
  const Call call = given;
  const int64_t whole = call.columns / 16 * 16;
  const auto rest = static_cast<__mmask16>((1 << call.columns % 16) - 1);
  for (int64_t i = 0; i < call.rows; ++i) {
    const float* x = call.in[0].row<float>(i);
    auto* out = call.out.row<uint16_t>(i);
    for (int64_t j = 0; j < whole; j += 16)
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(out + j), narrowed(_mm512_loadu_ps(x + j)));
    if (rest != 0)
      _mm256_mask_storeu_epi16(out + whole, rest, narrowed(_mm512_maskz_loadu_ps(rest, x + whole)));
  }
}

}  // namespace

VectorFunction native_bf16_cast(Isa isa) { return isa == Isa::kAmx ? narrow : nullptr; }

}  // namespace quench::cpu

#else
quench::cpu::VectorFunction quench::cpu::native_bf16_cast(Isa /*isa*/) { return nullptr; }
#endif
