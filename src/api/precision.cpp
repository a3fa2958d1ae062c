#include "api/precision.h"

#include "api/quant_options.h"
#include "base/dtype.h"
#include "base/fail.h"
#include "base/text.h"
#include "cpu/tiles/microkernel.h"

namespace quench {
namespace {

bool multiplies_bf16(std::string_view target) {
  return target != "cpu:avx2" && cpu::has_pairs(cpu::best_isa());
}

}  // namespace

std::string choose_precision(const Graph& imported, const CompileOptions& options,
                             CompileReport& report) {
  const bool is_for_gpu = options.target.starts_with("cuda");
  const std::string& asked = options.precision;
  if (asked.empty()) {
    return is_for_gpu && wants_quantizing(options) ? "bf16"
                                                   : std::string(name_of(own_precision(imported)));
  }
  if (asked != "f32" && asked != "tf32" && asked != "bf16" && asked != "f16")
    fail(ErrorCode::kInvalidArgument, "--precision is {}, but must be f32, tf32, bf16 or f16",
         quote(asked));
  if (asked == "tf32" && !is_for_gpu) {
    report.warnings.emplace_back("a CPU has no tf32 instructions, and computes this model in f32");
  } else if (asked != "f32" && !is_for_gpu &&
             !(asked == "bf16" && multiplies_bf16(options.target))) {
    report.warnings.push_back(
        fmt::format("this target has no fast instruction for {}, and widens it to f32: the file is "
                    "smaller, but only products of a few rows get faster",
                    asked));
  }
  return asked;
}

void apply_precision(Pipeline& pipeline, std::string_view precision, Narrowing narrowing) {
  const std::optional<DType> dtype = dtype_named(precision);
  if (!dtype || !is_half(*dtype)) return;
  pipeline.run_consuming("lower_precision", [&](Graph graph) {
    return lower_precision(std::move(graph), *dtype, narrowing);
  });
}

}  // namespace quench
