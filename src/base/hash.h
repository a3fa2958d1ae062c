#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace quench {

// XXH3, 64 bits. Stored in files, so it must never change.
uint64_t hash_bytes(std::span<const std::byte> bytes, uint64_t seed = 0);

inline uint64_t hash_text(std::string_view text) {
  return hash_bytes(std::as_bytes(std::span(text)));
}

}  // namespace quench
