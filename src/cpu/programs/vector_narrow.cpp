// clang-format off
#include "cpu/programs/vector_narrow.h"
#include "cpu/tiles/microkernel.h"
#include "cpu/programs/vector_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/programs/vector_narrow.cpp"
#include <hwy/foreach_target.h>
#include "cpu/programs/vector_math.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace quench::cpu::HWY_NAMESPACE {
namespace {

constexpr TagOf<int32_t> kIntegers;
using Integers = hn::Vec<TagOf<int32_t>>;

HWY_INLINE Integers integers(int32_t value) { return hn::Set(kIntegers, value); }
HWY_INLINE Integers bits_of(Floats x) { return hn::BitCast(kIntegers, x); }
HWY_INLINE Floats from_bits(Integers x) { return hn::BitCast(kFloats, x); }

// A float of kExponent and kFraction bits, converted as narrow_floats.h does. No step meets a
// subnormal f32, which some CPUs take a hundred cycles for.
template <class Bits, int kExponent, int kFraction, bool kSaturates>
struct Format {
  using Stored = Bits;
  static constexpr int kDropped = 23 - kFraction;
  static constexpr int kSignShift = 31 - kExponent - kFraction;
  static constexpr int32_t kMagnitudes = (1 << (kExponent + kFraction)) - 1;
  static constexpr int32_t kRebias = (128 - (1 << (kExponent - 1))) << 23;
  static constexpr int32_t kLeastNormal = kRebias + (1 << 23);
  static constexpr int32_t kInfinity = 0x7f800000;
  // The magnitude of what is too large: the largest number, or infinity.
  static constexpr int32_t kOverflow =
      kSaturates ? kMagnitudes - 1 : kMagnitudes + 1 - (1 << kFraction);

  static HWY_INLINE Floats widen(Integers x) {
    const Integers magnitude = hn::And(x, integers(kMagnitudes));
    const Integers normal = hn::Add(hn::ShiftLeft<kDropped>(magnitude), integers(kRebias));
    const Floats subnormal =
        hn::Sub(from_bits(hn::Add(normal, integers(1 << 23))), from_bits(integers(kLeastNormal)));
    Integers result =
        hn::IfThenElse(hn::Lt(normal, integers(kLeastNormal)), bits_of(subnormal), normal);
    const auto is_special = hn::Gt(magnitude, integers(kSaturates ? kOverflow : kOverflow - 1));
    result = hn::Or(result, hn::IfThenElseZero(is_special, integers(kInfinity)));
    return from_bits(hn::Or(result, hn::ShiftLeft<kSignShift>(hn::Xor(x, magnitude))));
  }

  static HWY_INLINE Integers narrow(Floats x) {
    const Integers magnitude = bits_of(hn::Abs(x));
    const Integers odd = hn::And(hn::ShiftRight<kDropped>(magnitude), integers(1));
    const Integers normal = hn::ShiftRight<kDropped>(
        hn::Add(hn::Add(magnitude, integers((1 << (kDropped - 1)) - 1 - kRebias)), odd));
    // Adding this leaves a subnormal's bits, rounded, at the bottom of the sum.
    const Integers shift = integers(kLeastNormal + (kDropped << 23));
    const Integers subnormal = hn::Sub(bits_of(hn::Add(hn::Abs(x), from_bits(shift))), shift);
    Integers result = hn::IfThenElse(hn::Lt(magnitude, integers(kLeastNormal)), subnormal,
                                     hn::Min(normal, integers(kOverflow)));
    result = hn::IfThenElse(hn::Gt(magnitude, integers(kInfinity)), integers(kMagnitudes), result);
    return hn::Or(result,
                  hn::And(hn::ShiftRight<kSignShift>(bits_of(x)), integers(kMagnitudes + 1)));
  }
};

using F16 = Format<uint16_t, 5, 10, false>;
using E4M3 = Format<uint8_t, 4, 3, true>;

struct BF16 {
  using Stored = uint16_t;

  static HWY_INLINE Floats widen(Integers x) { return widen_bf16(x); }
  static HWY_INLINE Integers narrow(Floats x) { return narrow_to_bf16(x); }
};

template <class Narrow>
HWY_INLINE void widen_row(const typename Narrow::Stored* x, int64_t columns, float* out) {
  for_each_vector(columns, [=](auto lanes) HWY_ATTR {
    lanes.store(out, Narrow::widen(hn::PromoteTo(kIntegers, lanes.load(x))));
  });
}

template <class Narrow>
void widen(const Call& call) {
  for (int64_t i = 0; i < call.rows; ++i)
    widen_row<Narrow>(call.in[0].row<typename Narrow::Stored>(i), call.columns,
                      call.out.row<float>(i));
}

template <class Narrow, bool kHasScale = false>
void narrow(const Call& call) {
  using Stored = typename Narrow::Stored;
  for (int64_t i = 0; i < call.rows; ++i) {
    const float* x = call.in[0].row<float>(i);
    const float inverse = kHasScale ? 1 / *call.in[1].row<float>(i) : 1;
    auto* out = call.out.row<Stored>(i);
    for_each_vector(call.columns, [=](auto lanes) HWY_ATTR {
      const Floats value = kHasScale ? hn::Mul(lanes.load(x), splat(inverse)) : lanes.load(x);
      lanes.store(out, hn::DemoteTo(TagOf<Stored>(), Narrow::narrow(value)));
    });
  }
}

template <class Narrow>
void widen_panel(const std::byte* panel, int64_t depth, float* out) {
  widen_row<Narrow>(reinterpret_cast<const typename Narrow::Stored*>(panel), depth * kPanelColumns,
                    out);
}

// Each 32-bit lane has two steps of one column.
void widen_pair_panel(const std::byte* panel, int64_t depth, float* out) {
  const auto* pairs = reinterpret_cast<const int32_t*>(panel);
  for (int64_t k = 0; k < depth; k += 2, pairs += kPanelColumns, out += 2 * kPanelColumns) {
    for (int64_t column = 0; column < kPanelColumns; column += kLanes) {
      const Integers pair = hn::LoadU(kIntegers, pairs + column);
      hn::StoreU(BF16::widen(pair), kFloats, out + column);
      hn::StoreU(from_bits(hn::And(pair, integers(~0xffff))), kFloats,
                 out + kPanelColumns + column);
    }
  }
}

// Each 32-bit lane has four steps of one column.
void widen_byte_panel(const std::byte* panel, int64_t depth, float* out) {
  const auto* groups = reinterpret_cast<const int32_t*>(panel);
  for (int64_t k = 0; k < depth; k += 4, groups += kPanelColumns, out += 4 * kPanelColumns) {
    for (int64_t column = 0; column < kPanelColumns; column += kLanes) {
      const Integers group = hn::LoadU(kIntegers, groups + column);
      const auto store = [&](int step, Integers on_top) HWY_ATTR {
        hn::StoreU(hn::ConvertTo(kFloats, hn::ShiftRight<24>(on_top)), kFloats,
                   out + step * kPanelColumns + column);
      };
      store(0, hn::ShiftLeft<24>(group));
      store(1, hn::ShiftLeft<16>(group));
      store(2, hn::ShiftLeft<8>(group));
      store(3, group);
    }
  }
}

}  // namespace

VectorFunction cast_between(DType from, DType to) {
  if (from != DType::kF32 && to != DType::kF32) return nullptr;
  if (from == DType::kF16) return widen<F16>;
  if (from == DType::kBF16) return widen<BF16>;
  if (from == DType::kE4M3) return widen<E4M3>;
  if (to == DType::kF16) return narrow<F16>;
  if (to == DType::kBF16) return narrow<BF16>;
  return to == DType::kE4M3 ? narrow<E4M3> : nullptr;
}

VectorFunction scaled_e4m3() { return narrow<E4M3, true>; }

WidenPanel widener_of(DType weights) {
  if (weights == DType::kF16) return widen_panel<F16>;
  if (weights == DType::kBF16) return widen_pair_panel;
  if (weights == DType::kE4M3) return widen_panel<E4M3>;
  return weights == DType::kI8 ? widen_byte_panel : nullptr;
}

}  // namespace quench::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quench::cpu {

VectorFunction narrow_float_cast(DType from, DType to, Isa isa) {
  const VectorFunction native =
      from == DType::kF32 && to == DType::kBF16 ? native_bf16_cast(isa) : nullptr;
  return native != nullptr ? native : QUENCH_FOR_ISA(isa, cast_between)(from, to);
}
VectorFunction quantize_to_e4m3(Isa isa) { return QUENCH_FOR_ISA(isa, scaled_e4m3)(); }
WidenPanel panel_widener(DType weights, Isa isa) {
  return QUENCH_FOR_ISA(isa, widener_of)(weights);
}

}  // namespace quench::cpu
#endif
