// libFuzzer's way in. QUENCH_FUZZ names the target.
#include <cstdint>
#include <cstdlib>

#include "fuzz/targets.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const char* name = std::getenv("QUENCH_FUZZ");
  static const quench::fuzz::Target target =
      quench::fuzz::targets().at(name != nullptr ? name : "");
  quench::fuzz::takes(target, {reinterpret_cast<const char*>(data), size});
  return 0;
}
