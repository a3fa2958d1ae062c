// The interpreter's instruction for all that stands between one 8-bit or bf16 product and the next.
#pragma once

#include "cpu/programs/operations.h"

namespace quench::cpu {

// y = min(max((float(x) - offset) * gain + bias + float(residual) * residual_gain, low), high),
// and if the result is u8, round(y) + zero_point, saturated. All parts but x are optional. The last
// two are each one float for all elements.
struct ConversionForm {
  enum Part {
    kX,
    kOffset,
    kGain,
    kBias,
    kResidual,
    kResidualGain,
    kHigh,
    kLow,
    kZeroPoint,
    kParts
  };

  // f32, i32 or u8; f32, bf16 or u8; f32, bf16 or u8.
  DType x = DType::kF32;
  DType residual = DType::kF32;
  DType result = DType::kF32;
  // Whether the CPU rounds to bf16 in one instruction.
  bool has_native_bf16 = false;
  // For each part, which argument it is, or -1.
  std::array<int, kParts> arguments = {};

  bool has(Part part) const { return arguments[part] >= 0; }
};

using ConversionFunction = void (*)(const Call& call, const ConversionForm& form);

ConversionFunction conversion_function(const ConversionForm& form, Isa isa);

// If instruction `index` ends such a sequence, with integers or bf16 at either end of it. `uses`
// counts the readers of each instruction.
std::optional<Operation> select_conversion(std::span<const Instruction> instructions,
                                           std::span<const int> uses, int index, Isa isa);

// The load, if the instruction repeats one element of an input throughout.
std::optional<int> scalar_behind(std::span<const Instruction> instructions, int index);

}  // namespace quench::cpu
