// Places buffers in one block of memory.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "base/memory.h"

namespace quench {

// A buffer that is in use from step `first` through step `last`.
struct Lifetime {
  size_t bytes = 0;
  size_t first = 0;
  size_t last = 0;
};

struct ArenaLayout {
  std::vector<size_t> offsets;
  size_t bytes = 0;
};

// For buffers in order of their first step. Each takes the lowest aligned gap that fits, so that
// memory which is still in the cache is used again.
ArenaLayout lay_out_arena(std::span<const Lifetime> buffers, size_t alignment = kAlignment);

}  // namespace quench
