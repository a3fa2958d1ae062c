#include "cpu/microkernel.h"

#include "base/checked.h"
#include "base/dtype.h"
#include "ir/chain_bounds.h"

namespace quench::cpu {

Layout panel_layout(DType dtype, const Extents& shape) {
  const LayoutEntry panels = {1, ceil_div(shape[1], kPanelColumns)};
  if (dtype == DType::kF32 || is_narrow_float(dtype))
    return {panels, {0, shape[0]}, {1, kPanelColumns}};
  if (dtype != DType::kI8) return {};
  return {panels, {0, round_up(shape[0], kChainSpan) / 4}, {1, kPanelColumns}, {0, 4}};
}

std::vector<Microkernel> microkernels(Isa isa, Arithmetic arithmetic) {
  std::vector<Microkernel> found;
  for (const auto& rows : {amx_microkernels(), avx512_microkernels(), avx2_microkernels(),
                           chain_microkernels(), portable_microkernels()}) {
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
