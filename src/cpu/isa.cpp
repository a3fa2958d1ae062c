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
#endif

namespace quench::cpu {
namespace {

// The first rows name each Isa in order. The others are caps for which there are no kernels of
// their own.
constexpr std::pair<std::string_view, Isa> kNames[] = {
    {"scalar", Isa::kScalar},         {"avx2", Isa::kAvx2},
    {"avxvnni", Isa::kAvxVnni},       {"avx512", Isa::kAvx512},
    {"avx512vnni", Isa::kAvx512Vnni}, {"amx", Isa::kAmx},
    {"neon", Isa::kScalar},           {"neondot", Isa::kScalar},
};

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

std::string_view name_of(Isa isa) { return kNames[static_cast<int>(isa)].first; }

bool includes(Isa isa, Isa needed) {
  return needed == Isa::kAvxVnni ? isa == needed : isa >= needed;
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
  if ((cpuid(7)[3] >> 24 & 3) == 3 && may_use_tiles()) isas.push_back(Isa::kAmx);
#endif
  return isas;
}

Isa best_isa() {
  std::vector<Isa> isas = supported_isas();
  const char* setting = std::getenv("QUENCH_ISA");
  if (setting == nullptr || *setting == '\0') return isas.back();
  const auto* cap =
      std::ranges::find_if(kNames, [&](const auto& entry) { return entry.first == setting; });
  if (cap == std::end(kNames)) {
    fail(ErrorCode::kInvalidArgument, "QUENCH_ISA is {}, but must be one of {}", quote(setting),
         join(kNames, ", ", [](const auto& entry) { return std::string(entry.first); }));
  }
  std::erase_if(isas, [&](Isa isa) { return !includes(cap->second, isa); });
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
