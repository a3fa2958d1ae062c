#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "commands.h"
#include "quench/compile.h"

namespace quench::cli {

void operators_command(const Arguments& arguments, Console& /*console*/) {
  const std::vector<std::string> names = supported_operators();
  if (arguments.json) return print_json({{"operators", names}});
  for (const std::string& name : names) fmt::print("{}\n", name);
}

}  // namespace quench::cli
