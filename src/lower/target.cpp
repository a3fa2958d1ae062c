#include "lower/target.h"

#include "base/fail.h"
#include "base/text.h"
#include "cpu/backend.h"

namespace quench {

Target target_named(std::string_view name) {
  if (name == "cpu") {
#if defined(__x86_64__)
    name = cpu::has_dot_product(cpu::best_isa()) ? "cpu:dot" : "cpu:avx2";
#else
    name = "cpu:dot";
#endif
  }
  if (name != "cpu:avx2" && name != "cpu:dot") {
    fail(ErrorCode::kInvalidArgument, "there is no target {}; there are cpu, cpu:avx2 and cpu:dot",
         quote(name));
  }
  return {std::string(name), name == "cpu:avx2"};
}

std::unique_ptr<Backend> local_backend() { return cpu::make_backend(cpu::best_isa()); }

}  // namespace quench
