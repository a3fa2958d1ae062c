#include "base/text.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cstdint>

namespace quench {
namespace {

// The length of the multi-byte UTF-8 sequence that starts `text`, or 0.
size_t sequence_length(std::string_view text) {
  const auto length = static_cast<size_t>(std::countl_one(static_cast<unsigned char>(text[0])));
  if (length < 2 || length > 4 || length > text.size()) return 0;
  for (const char byte : text.substr(1, length - 1)) {
    if ((static_cast<unsigned char>(byte) & 0xc0) != 0x80) return 0;
  }
  // The second byte rules out overlong forms, surrogates and what lies beyond U+10FFFF.
  const unsigned start = static_cast<uint8_t>(text[0]) << 8 | static_cast<uint8_t>(text[1]);
  const bool excluded = start < 0xc280 || (start >= 0xe080 && start < 0xe0a0) ||
                        (start >= 0xeda0 && start < 0xee80) ||
                        (start >= 0xf080 && start < 0xf090) || start >= 0xf490;
  return excluded ? 0 : length;
}

}  // namespace

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    const size_t length = static_cast<uint8_t>(text[0]) < 0x80 ? 1 : sequence_length(text);
    if (length == 0) return false;
    text.remove_prefix(length);
  }
  return true;
}

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const size_t length = sequence_length(text);
    const auto byte = static_cast<unsigned char>(text[0]);
    result += length > 0 || (byte >= 0x20 && byte < 0x7f)
                  ? text.substr(0, std::max<size_t>(length, 1))
                  : "?";
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return result;
}

std::string quote(std::string_view text) {
  std::string result = "\"";
  for (size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    if (const size_t length = sequence_length(text.substr(i)); length > 0) {
      result += text.substr(i, length);
      i += length - 1;
    } else if (byte < 0x20 || byte >= 0x7f) {
      result += fmt::format("\\x{:02x}", byte);
    } else {
      if (byte == '"' || byte == '\\') result += '\\';
      result += text[i];
    }
  }
  return result + '"';
}

}  // namespace quench
