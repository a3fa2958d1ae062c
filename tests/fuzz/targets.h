// Each of quench's parsers, with what follows it, as a function of any bytes.
#pragma once

#include <map>
#include <string_view>

namespace quench::fuzz {

using Target = void (*)(std::string_view bytes);

const std::map<std::string_view, Target>& targets();

// False if the bytes are refused in the orderly way. Any other exception is a fault, and passes.
bool takes(Target target, std::string_view bytes);

}  // namespace quench::fuzz
