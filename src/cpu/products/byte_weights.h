// What the 8-bit microkernels need to know about packed weights. It is derived on each load, so a
// file cannot claim a bound that its weights do not keep.
#pragma once

#include <optional>

#include "cpu/tiles/microkernel.h"

namespace quench::cpu {

// Whether bytes are best summed in 16 bits.
inline bool needs_chains(Isa isa) { return includes(isa, Isa::kAvx2) && !has_dot_product(isa); }

// i16 [panels, spans, 32] for TileArgs::chain_starts; none unless the weights keep the bounds of
// chain_bounds.h. Needs AVX2.
std::optional<Tensor> chain_starts(const Tensor& panels);

// i32 [panels, 16]: the sum of each column times (kernel.offset - zero_point), by way of that
// kernel.
Tensor column_starts(const Tensor& panels, const Microkernel& kernel, int64_t zero_point);

}  // namespace quench::cpu
