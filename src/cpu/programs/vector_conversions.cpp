// clang-format off
#include "cpu/programs/conversions.h"
#include "cpu/programs/vector_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/programs/vector_conversions.cpp"
#include <hwy/foreach_target.h>
#include "cpu/windows/finish_tile.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace quench::cpu::HWY_NAMESPACE {
namespace {

using enum ConversionForm::Part;
// The bits of a bf16.
using Half = uint16_t;
constexpr int kBf16Nan = 0x7fc0;

bool is_byte(float x) {
  return x >= 0 && x <= UINT8_MAX && x == static_cast<float>(static_cast<int>(x));
}

// As minimum(), in fewer instructions. All bits set are a NaN.
HWY_INLINE Floats capped(Floats x, Floats high) {
  return hn::Or(at_most(high, x), hn::VecFromMask(kFloats, hn::IsNaN(high)));
}

template <class T, class Lanes>
HWY_INLINE Floats load_floats(const T* row, Lanes lanes) {
  if constexpr (std::is_same_v<T, float>) {
    return lanes.load(row);
  } else if constexpr (std::is_same_v<T, int32_t>) {
    return hn::ConvertTo(kFloats, lanes.load(row));
  } else if constexpr (std::is_same_v<T, Half>) {
    return widen_bf16(hn::PromoteTo(TagOf<int32_t>(), lanes.load(row)));
  } else {
    return hn::ConvertTo(kFloats, hn::PromoteTo(TagOf<int32_t>(), lanes.load(row)));
  }
}

// Whether the call has a gain and a bias, and nothing else but a residual, bounds and a zero
// point that is a byte.
bool is_usual(const Call& call, const ConversionForm& form) {
  const float zero_point =
      form.has(kZeroPoint) ? *call.in[form.arguments[kZeroPoint]].row<float>(0) : 0;
  return form.has(kGain) && form.has(kBias) && !form.has(kOffset) && is_byte(zero_point);
}

// One row's arguments. Parts that are absent are null. Unless the call is usual they are tested
// for, once for several vectors: code for every combination would be too much.
template <class X, class Residual, class Result, bool kIsUsual>
class Conversion {
 public:
  HWY_INLINE Conversion(const Call& call, const ConversionForm& form) : out_(call.out) {
    QUENCH_UNROLL
    for (int part = 0; part < ConversionForm::kLow; ++part)
      in_[part] = form.arguments[part] >= 0 ? call.in[form.arguments[part]] : Rows();
    const auto scalar = [&](ConversionForm::Part part, float otherwise) {
      return form.has(part) ? *call.in[form.arguments[part]].template row<float>(0) : otherwise;
    };
    low_ = scalar(kLow, -INFINITY);
    zero_point_ = scalar(kZeroPoint, 0);
    has_low_ = form.has(kLow);
    has_native_bf16_ = form.has_native_bf16;
    has_byte_zero_point_ = kIsUsual || is_byte(zero_point_);
  }

  bool is_all_nan() const { return std::isnan(low_); }

  HWY_INLINE void next_row() {
    QUENCH_UNROLL
    for (Rows& rows : in_) rows.data += rows.stride;
    out_.data += out_.stride;
  }

  template <int kVectors, class Lanes>
  HWY_INLINE void convert(Lanes lanes) const {
    Floats y[kVectors];
    const auto each = [&](const auto& step) HWY_ATTR {
      QUENCH_UNROLL
      for (int j = 0; j < kVectors; ++j) y[j] = step(y[j], j * kLanes);
    };
    const auto floats = [&](int part, int64_t j) HWY_ATTR { return lanes.load(row(part) + j); };
    QUENCH_UNROLL
    for (int j = 0; j < kVectors; ++j) y[j] = load_floats(row<X>(kX) + j * kLanes, lanes);
    if (has(kOffset))
      each([&](Floats v, int64_t j) HWY_ATTR { return hn::Sub(v, floats(kOffset, j)); });
    if (has(kGain) && has(kBias)) {
      each([&](Floats v, int64_t j)
               HWY_ATTR { return hn::MulAdd(v, floats(kGain, j), floats(kBias, j)); });
    } else if (has(kGain)) {
      each([&](Floats v, int64_t j) HWY_ATTR { return hn::Mul(v, floats(kGain, j)); });
    } else if (has(kBias)) {
      each([&](Floats v, int64_t j) HWY_ATTR { return hn::Add(v, floats(kBias, j)); });
    }
    if constexpr (!std::is_void_v<Residual>) {
      const auto residual = [&](int64_t j) HWY_ATTR {
        return load_floats(row<Residual>(kResidual) + j, lanes);
      };
      if (has(kResidualGain)) {
        each([&](Floats v, int64_t j)
                 HWY_ATTR { return hn::MulAdd(residual(j), floats(kResidualGain, j), v); });
      } else {
        each([&](Floats v, int64_t j) HWY_ATTR { return hn::Add(v, residual(j)); });
      }
    }
    if (has_low_) each([&](Floats v, int64_t) HWY_ATTR { return at_least(splat(low_), v); });
    if (has(kHigh)) each([&](Floats v, int64_t j) HWY_ATTR { return capped(v, floats(kHigh, j)); });
    store(y, lanes);
  }

 private:
  HWY_INLINE bool has(int part) const {
    if (kIsUsual && part != kResidualGain && part != kHigh) return part == kGain || part == kBias;
    return in_[part].data != nullptr;
  }
  template <class T = float>
  HWY_INLINE const T* row(int part) const {
    return reinterpret_cast<const T*>(in_[part].data);
  }

  template <int kVectors, class Lanes>
  HWY_INLINE void store(const Floats (&y)[kVectors], Lanes lanes) const {
    auto* out = reinterpret_cast<Result*>(out_.data);
    if constexpr (std::is_same_v<Result, Half> && std::is_same_v<Lanes, WholeLanes>) {
      if (has_native_bf16_ && store_natively(y, out + lanes.first)) return;
    }
    if constexpr (std::is_same_v<Result, uint8_t> && std::is_same_v<Lanes, WholeLanes>) {
      if (has_byte_zero_point_ && store_packed(y, out + lanes.first)) return;
    }
    QUENCH_UNROLL
    for (int j = 0; j < kVectors; ++j) {
      if constexpr (std::is_same_v<Result, float>) {
        lanes.store(out + j * kLanes, y[j]);
      } else if constexpr (std::is_same_v<Result, Half>) {
        lanes.store(out + j * kLanes, hn::DemoteTo(TagOf<Half>(), narrow_to_bf16(y[j])));
      } else {
        const Floats shifted = hn::Add(hn::Round(y[j]), splat(zero_point_));
        const Floats bounded =
            hn::Min(hn::IfThenElseZero(hn::Gt(shifted, splat(0)), shifted), splat(UINT8_MAX));
        lanes.store(out + j * kLanes, hn::DemoteTo(TagOf<uint8_t>(), whole_numbers(bounded)));
      }
    }
  }

  // The instruction would make 0 of a subnormal number.
  template <int kVectors>
  HWY_INLINE bool store_natively([[maybe_unused]] const Floats (&y)[kVectors],
                                 [[maybe_unused]] Half* out) const {
#if HWY_TARGET == HWY_AVX3
    constexpr int kSubnormal = 0x20;
    __mmask16 is_subnormal = 0;
    QUENCH_UNROLL
    for (const Floats& x : y)
      is_subnormal = _kor_mask16(is_subnormal, _mm512_fpclass_ps_mask(x.raw, kSubnormal));
    if (kVectors % 2 != 0 || is_subnormal != 0) return false;
    QUENCH_UNROLL
    for (int j = 0; j + 1 < kVectors; j += 2) {
      __m512i halves;
      asm volatile("vcvtne2ps2bf16 %1, %2, %0" : "=v"(halves) : "v"(y[j].raw), "v"(y[j + 1].raw));
      _mm512_storeu_si512(out + j * kLanes, halves);
    }
    return true;
#else
    return false;
#endif
  }

  // x86 rounds as it converts, makes the lowest integer of a NaN, and saturates as it packs.
  template <int kVectors>
  HWY_INLINE bool store_packed([[maybe_unused]] const Floats (&y)[kVectors],
                               [[maybe_unused]] uint8_t* out) const {
#if HWY_TARGET == HWY_AVX2
    const auto pair = [&](int first) HWY_ATTR {
      const auto whole = [&](int j) HWY_ATTR {
        return _mm256_cvtps_epi32(at_most(splat(UINT8_MAX), y[j % kVectors]).raw);
      };
      return _mm256_adds_epi16(_mm256_packs_epi32(whole(first), whole(first + 1)),
                               _mm256_set1_epi16(static_cast<int16_t>(zero_point_)));
    };
    const __m256i bytes = _mm256_permutevar8x32_epi32(_mm256_packus_epi16(pair(0), pair(2)),
                                                      _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    std::memcpy(out, &bytes, kVectors * kLanes);
    return true;
#elif HWY_TARGET == HWY_AVX3
    const auto pair = [&](int first) HWY_ATTR {
      const auto whole = [&](int j) HWY_ATTR {
        return _mm512_maskz_cvtps_epi32(0xffff, at_most(splat(UINT8_MAX), y[j % kVectors]).raw);
      };
      return _mm512_adds_epi16(_mm512_packs_epi32(whole(first), whole(first + 1)),
                               _mm512_set1_epi16(static_cast<int16_t>(zero_point_)));
    };
    const __m512i bytes = _mm512_maskz_permutexvar_epi32(
        0xffff, _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15),
        _mm512_packus_epi16(pair(0), pair(2)));
    std::memcpy(out, &bytes, kVectors * kLanes);
    return true;
#else
    return false;
#endif
  }

  std::array<Rows, ConversionForm::kLow> in_;
  Rows out_;
  float low_;
  float zero_point_;
  bool has_low_;
  bool has_native_bf16_;
  bool has_byte_zero_point_;
};

// If a row ends within a vector, some of it is done twice.
template <class X, class Residual, class Result, bool kIsUsual>
HWY_NOINLINE HWY_FLATTEN void convert_rows(const Call& call, const ConversionForm& form) {
  Conversion<X, Residual, Result, kIsUsual> conversion(call, form);
  const int64_t columns = call.columns;
  for (int64_t left = call.rows; left > 0; --left, conversion.next_row()) {
    int64_t done = 0;
    for (; done + 4 * kLanes <= columns; done += 4 * kLanes)
      conversion.template convert<4>(WholeLanes{done});
    if (done == columns) continue;
    if (columns < kLanes) {
      conversion.template convert<1>(LastLanes{0, columns});
      continue;
    }
    for (; done + kLanes < columns && columns >= 2 * kLanes; done += 2 * kLanes)
      conversion.template convert<2>(WholeLanes{std::min(done, columns - 2 * kLanes)});
    for (; done < columns; done += kLanes)
      conversion.template convert<1>(WholeLanes{std::min(done, columns - kLanes)});
  }
  const Result nan = std::is_same_v<Result, Half> ? static_cast<Result>(kBf16Nan)
                                                  : std::numeric_limits<Result>::quiet_NaN();
  for (int64_t i = 0; conversion.is_all_nan() && i < call.rows; ++i)
    std::fill_n(call.out.row<Result>(i), columns, nan);
}

template <class X, class Residual, class Result>
void convert(const Call& call, const ConversionForm& form) {
  if constexpr (std::is_same_v<X, int32_t>) {
    if (is_usual(call, form)) return convert_rows<X, Residual, Result, true>(call, form);
  }
  convert_rows<X, Residual, Result, false>(call, form);
}

template <class X, class Result>
ConversionFunction with_residual(const ConversionForm& form) {
  if (!form.has(kResidual)) return convert<X, void, Result>;
  if (form.residual == DType::kBF16) return convert<X, Half, Result>;
  return form.residual == DType::kU8 ? convert<X, uint8_t, Result> : convert<X, float, Result>;
}

template <class X>
ConversionFunction from_integers(const ConversionForm& form) {
  if (form.result == DType::kBF16) return with_residual<X, Half>(form);
  return form.result == DType::kU8 ? with_residual<X, uint8_t>(form)
                                   : with_residual<X, float>(form);
}

}  // namespace

ConversionFunction conversion_for(const ConversionForm& form) {
  if (form.x == DType::kF32) {
    return form.result == DType::kBF16 ? with_residual<float, Half>(form)
                                       : convert<float, void, uint8_t>;
  }
  return form.x == DType::kI32 ? from_integers<int32_t>(form) : from_integers<uint8_t>(form);
}

}  // namespace quench::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quench::cpu {

ConversionFunction conversion_function(const ConversionForm& form, Isa isa) {
  return QUENCH_FOR_ISA(isa, conversion_for)(form);
}

}  // namespace quench::cpu
#endif
