#include "cpu/tiles/microkernel.h"

#include "base/checked.h"
#include "base/dtype.h"
#include "ir/chain_bounds.h"

namespace quench::cpu {

int64_t panel_depth(DType dtype, int64_t depth) {
  if (dtype == DType::kBF16) return round_up(depth, kChainSpan / 2);
  return dtype == DType::kI8 ? round_up(depth, kChainSpan) : depth;
}

Layout panel_layout(DType dtype, const Extents& shape) {
  const LayoutEntry panels = {1, ceil_div(shape[1], kPanelColumns)};
  const int64_t depth = panel_depth(dtype, shape[0]);
  if (dtype == DType::kI8) return {panels, {0, depth / 4}, {1, kPanelColumns}, {0, 4}};
  if (dtype == DType::kBF16) return {panels, {0, depth / 2}, {1, kPanelColumns}, {0, 2}};
  if (dtype != DType::kF32 && !is_narrow_float(dtype)) return {};
  return {panels, {0, depth}, {1, kPanelColumns}};
}

std::vector<Microkernel> microkernels(Isa isa, Arithmetic arithmetic) {
  std::vector<Microkernel> found;
  for (const auto& rows : {amx_microkernels(), avx512_microkernels(), avx2_microkernels(),
                           chain_microkernels(), neon_microkernels(), portable_microkernels()}) {
    for (const Microkernel& row : rows) {
      if (row.arithmetic == arithmetic && includes(isa, row.isa)) found.push_back(row);
    }
  }
  return found;
}

std::vector<Microkernel> best_microkernels(Isa isa, Arithmetic arithmetic) {
  std::vector<Microkernel> kernels = microkernels(isa, arithmetic);
  const Isa best = kernels.empty() ? isa : kernels[0].isa;
  std::erase_if(kernels, [&](const Microkernel& kernel) { return kernel.isa != best; });
  return kernels;
}

}  // namespace quench::cpu
