#include "cpu/isa.h"

#include <hwy/targets.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/fail.h"
#include "base/text.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

namespace quench::cpu {
namespace {

// In the order of Isa.
constexpr std::string_view kNames[] = {"scalar", "avx2", "avxvnni", "avx512",  "avx512vnni",
                                       "amx",    "neon", "neondot", "neoni8mm"};

bool is_arm(Isa isa) { return isa >= Isa::kNeon; }

#if defined(__x86_64__)
// EAX, EBX, ECX and EDX; zeros for a leaf that the CPU lacks.
std::array<unsigned, 4> cpuid(unsigned leaf, unsigned subleaf = 0) {
  std::array<unsigned, 4> registers = {};
  __get_cpuid_count(leaf, subleaf, registers.data(), &registers[1], &registers[2], &registers[3]);
  return registers;
}

// Linux lets a process use AMX's registers only once it has asked.
bool may_use_tiles() {
#if defined(__linux__)
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}
#endif

}  // namespace

std::string_view name_of(Isa isa) { return kNames[static_cast<int>(isa)]; }

bool includes(Isa isa, Isa needed) {
  if (needed == Isa::kScalar) return true;
  return needed == Isa::kAvxVnni ? isa == needed : is_arm(isa) == is_arm(needed) && isa >= needed;
}

std::vector<Isa> supported_isas() {
  std::vector<Isa> isas = {Isa::kScalar};
#if defined(__x86_64__)
  // Highway also asks whether the operating system saves the registers.
  const int64_t targets = hwy::SupportedTargets();
  if ((targets & HWY_AVX2) == 0) return isas;
  isas.push_back(Isa::kAvx2);
  if ((cpuid(7, 1)[0] >> 4 & 1) != 0) isas.push_back(Isa::kAvxVnni);
  if ((targets & HWY_AVX3) == 0) return isas;
  isas.push_back(Isa::kAvx512);
  if ((cpuid(7)[2] >> 11 & 1) == 0) return isas;
  isas.push_back(Isa::kAvx512Vnni);
  // bf16, tiles and int8.
  constexpr unsigned kAmx = 1 << 22 | 1 << 24 | 1 << 25;
  if ((cpuid(7)[3] & kAmx) == kAmx && may_use_tiles()) isas.push_back(Isa::kAmx);
#elif defined(__aarch64__)
  isas.push_back(Isa::kNeon);
#if defined(__linux__)
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) == 0) return isas;
  isas.push_back(Isa::kNeonDot);
  if ((getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0) isas.push_back(Isa::kNeonI8mm);
#endif
#endif
  return isas;
}

Isa best_isa() {
  std::vector<Isa> isas = supported_isas();
  const char* setting = std::getenv("QUENCH_ISA");
  if (setting == nullptr || *setting == '\0') return isas.back();
  const auto* name = std::ranges::find(kNames, std::string_view(setting));
  if (name == std::end(kNames)) {
    fail(ErrorCode::kInvalidArgument, "QUENCH_ISA is {}, but must be one of {}", quote(setting),
         join(kNames, ", ", [](std::string_view one) { return std::string(one); }));
  }
  const auto cap = static_cast<Isa>(name - kNames);
  if (cap != Isa::kScalar && isas.size() > 1 && is_arm(cap) != is_arm(isas[1])) {
    fail(ErrorCode::kInvalidArgument, "QUENCH_ISA is {}, which is for another kind of processor",
         quote(setting));
  }
  std::erase_if(isas, [&](Isa isa) { return !includes(cap, isa); });
  return isas.back();
}

std::string processor_name() {
  std::string name;
#if defined(__x86_64__)
  for (const unsigned leaf : {0x80000002U, 0x80000003U, 0x80000004U}) {
    name.append(reinterpret_cast<const char*>(cpuid(leaf).data()), 16);
  }
  std::erase_if(name, [](char letter) { return letter < ' ' || letter > '~'; });
  name.erase(name.find_last_not_of(' ') + 1);
  // Virtual machines often give several generations one name.
  const unsigned signature = cpuid(1)[0];
  name += fmt::format(" (family {}, model {})", (signature >> 8 & 15) + (signature >> 20 & 255),
                      (signature >> 4 & 15) + (signature >> 12 & 240));
#endif
  return name.empty() ? "CPU" : name;
}

}  // namespace quench::cpu
