// Which of Highway's targets are compiled. Include this ahead of any of its headers.
#pragma once

#include <hwy/base.h>

#include "cpu/isa.h"

// With a sanitizer's checks inlined into every unrolled loop, one file takes over ten minutes.
#if HWY_IS_ASAN || HWY_IS_TSAN || defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#undef HWY_INLINE
#define HWY_INLINE inline
#endif

#if defined(__x86_64__)
// Lower bits are newer targets.
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | (HWY_AVX3 - 1))
// The function `name` of the best target that `isa` allows.
#define QUENCH_FOR_ISA(isa, name)                      \
  (includes(isa, Isa::kAvx512) ? HWY_CHOOSE_AVX3(name) \
   : includes(isa, Isa::kAvx2) ? HWY_CHOOSE_AVX2(name) \
                               : &HWY_STATIC_DISPATCH(name))
#else
#define HWY_COMPILE_ONLY_STATIC
#define QUENCH_FOR_ISA(isa, name) ((void)(isa), &HWY_STATIC_DISPATCH(name))
#endif
