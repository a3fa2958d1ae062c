// The most that this CPU can do, as measured. Rates are in billions of multiply-adds a second.
#pragma once

#include "base/thread_pool.h"
#include "cpu/tiles/microkernel.h"

namespace quench::cpu {

// On this thread, with one tile in the first-level cache. For kMeasuredBytes, every span has
// `excess`.
double tile_gmacs(const Microkernel& kernel, uint32_t excess = 0);

// Those that compete for the ceiling of f32, i8 or bf16.
std::vector<Microkernel> product_microkernels(Isa isa, DType operands);
// The fastest one's tile_gmacs().
double ceiling_gmacs(Isa isa, DType operands);

// Of reading, by all threads.
double memory_gigabytes_per_second(ThreadPool& pool);

}  // namespace quench::cpu
