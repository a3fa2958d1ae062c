// GGUF's formats for blocks of quantized weights.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace quench {

struct BlockFormat {
  std::string_view name;
  int64_t elements;
  int64_t bytes;
  // Element i of a block.
  float (*decode)(const uint8_t* block, int i);
};

// Files name a format by its place in this list, so new ones go last.
std::span<const BlockFormat> block_formats();

}  // namespace quench
