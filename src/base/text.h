#pragma once

#include <string>
#include <string_view>

#include "quench/text.h"

namespace quench {

bool is_utf8(std::string_view text);

// In double quotes, with quotes, backslashes, control characters and bytes that are not UTF-8
// escaped. Names from a model pass through here before they reach a terminal or a file.
std::string quote(std::string_view text);

// The results of `describe` on each item, with `separator` between them.
template <class Range, class Describe>
std::string join(const Range& items, std::string_view separator, const Describe& describe) {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    if (!first) text += separator;
    text += describe(item);
    first = false;
  }
  return text;
}

}  // namespace quench
