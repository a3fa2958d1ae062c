#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "commands.h"
#include "quench/doctor.h"

namespace quench::cli {

void doctor_command(const Arguments& arguments, Console& /*console*/) {
  constexpr size_t kIndent = 10;
  Json object = Json::object();
  for (const Finding& finding : examine_machine()) {
    object[finding.part] = {{"found", finding.is_found}, {"text", finding.text}};
    std::string text;
    for (const char c : finding.text)
      text += c == '\n' ? c + std::string(kIndent, ' ') : std::string(1, c);
    if (!arguments.json) fmt::print("{:<{}}{}\n", finding.part, kIndent, text);
  }
  if (arguments.json) print_json(object);
}

}  // namespace quench::cli
