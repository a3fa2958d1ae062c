#pragma once

#include <cstddef>
#include <memory>

namespace quench {

// One cache line, which is also the widest vector.
inline constexpr size_t kAlignment = 64;

// Zeroed memory on a kAlignment boundary. Large blocks ask for huge pages. Throws std::bad_alloc.
std::shared_ptr<std::byte> allocate(size_t bytes);

}  // namespace quench
