#pragma once

#include <cstdint>

namespace quench {

// How often any thread has allocated so far.
int64_t allocation_count();

}  // namespace quench
