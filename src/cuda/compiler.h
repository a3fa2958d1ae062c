// Sources to cubins: in parallel, and through a cache on disk.
#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "cuda/kernel.h"

namespace quench::cuda {

// $XDG_CACHE_HOME/quench/cubins, or the same under ~/.cache; empty if there is no home.
std::filesystem::path default_cubin_cache();

struct CompilerOptions {
  // As in Gpu.
  int architecture = 0;
  // Empty for none. Entries that are damaged, or that cannot be written, are compiled again.
  std::filesystem::path cache = default_cubin_cache();
  // 0 means all that are available.
  int threads = 0;
};

// One cubin for each source. Equal sources are compiled once.
std::vector<Cubin> compile(std::span<const Source> sources, const CompilerOptions& options);

// What makes a kernel slower than it was written to be, from its log: registers spilled or arrays
// in local memory, and wgmma instructions that the compiler had to serialize. Empty if nothing.
std::string performance_warnings(const Cubin& cubin);

}  // namespace quench::cuda
