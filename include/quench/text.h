#pragma once

#include <string>
#include <string_view>

namespace quench {

// A name from a model, with question marks for control characters and bytes that are not UTF-8.
std::string printable(std::string_view text);

}  // namespace quench
