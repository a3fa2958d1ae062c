// Which instructions the kernels may use.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace quench::cpu {

// kScalar is what the compiler makes of plain code.
enum class Isa {
  kScalar,
  kAvx2,
  kAvxVnni,
  kAvx512,
  kAvx512Vnni,
  kAmx,
  kNeon,
  kNeonDot,
  kNeonI8mm,
};

std::string_view name_of(Isa isa);

// Whether code for `needed` may run where `isa` is the cap.
bool includes(Isa isa, Isa needed);

// Whether one instruction multiplies bytes and sums them in 32 bits.
inline bool has_dot_product(Isa isa) {
  return isa == Isa::kAvxVnni || includes(isa, Isa::kAvx512Vnni) || includes(isa, Isa::kNeonDot);
}

// All that this CPU has, the best last.
std::vector<Isa> supported_isas();

// The best of those that the environment variable QUENCH_ISA allows.
Isa best_isa();

// As the CPU names itself.
std::string processor_name();

}  // namespace quench::cpu
