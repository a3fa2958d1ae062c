// Sources to cubins: in parallel, and through a cache on disk.
#pragma once

#include <cmath>
#include <filesystem>
#include <span>
#include <vector>

#include "cuda/kernel.h"
#include "plan/cache_folder.h"

namespace quench::cuda {

// Of all that a cubin depends on, but for the compiler's version.
uint64_t key_of(const Source& source, int architecture);

struct CompilerOptions {
  // As in Gpu.
  int architecture = 0;
  // Empty for none. Entries that are damaged, or that cannot be written, are compiled again.
  std::filesystem::path cache = cache_folder("cubins");
  // 0 means all that are available.
  int threads = 0;
  // Sources whose turn comes later, and that the cache lacks, get an empty image.
  double seconds = INFINITY;
};

// One cubin for each source. Equal sources are compiled once.
std::vector<Cubin> compile(std::span<const Source> sources, const CompilerOptions& options);

// What makes a kernel slower than it was written to be, from its log: registers spilled or arrays
// in local memory, and wgmma instructions that the compiler had to serialize. Empty if nothing.
std::string performance_warnings(const Cubin& cubin);

}  // namespace quench::cuda
