#include "console.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

namespace quench::cli {

Console::Console(bool quiet) : quiet_(quiet), is_terminal_(isatty(STDERR_FILENO) != 0) {}

Progress Console::progress() {
  if (quiet_) return {};
  return [this](std::string_view stage, double done) {
    const int percent = static_cast<int>(std::clamp(done, 0.0, 1.0) * 100);
    const bool is_new = stage != stage_;
    if (is_terminal_ && (is_new || percent != percent_)) {
      const std::string bar =
          percent > 0 ? fmt::format("[{:<25}] {}%", std::string(percent / 4, '#'), percent) : "";
      fmt::print(stderr, "\r\x1b[K{:<12}{}", stage, bar);
    } else if (is_new && percent < 100) {
      fmt::print(stderr, "{}\n", stage);
    }
    stage_ = stage;
    percent_ = percent;
  };
}

void Console::end_progress() {
  if (is_terminal_ && !stage_.empty()) std::fputs("\r\x1b[K", stderr);
  stage_.clear();
}

void Console::note(std::string_view text) {
  end_progress();
  if (!quiet_) fmt::print(stderr, "{}\n", text);
}

void Console::warn(std::string_view text) {
  end_progress();
  print_message("warning", text);
}

void print_message(std::string_view label, std::string_view text) {
  std::string message = std::string(label) + ": ";
  for (const char letter : text) {
    message += letter;
    if (letter == '\n') message.append(label.size() + 2, ' ');
  }
  std::fputs((message + "\n").c_str(), stderr);
}

void print_json(const Json& object) {
  fmt::print("{}\n", object.dump(2, ' ', false, Json::error_handler_t::replace));
}

Json snr_json(double snr_db) {
  constexpr double kLowest = -999;
  return snr_db == INFINITY ? Json() : Json(std::fmax(snr_db, kLowest));
}

Json optional_json(const std::optional<double>& value) { return value ? Json(*value) : Json(); }

Json step_json(const StepInfo& step) {
  return {{"kernel", step.kernel}, {"device", step.device},   {"precision", step.precision},
          {"macs", step.macs},     {"rows", step.rows},       {"columns", step.columns},
          {"ops", step.ops},       {"sources", step.sources}, {"modules", step.modules}};
}

Json shapes_json(const Record& record) {
  Json shapes = Json::object();
  for (const auto& [name, tensor] : record) shapes[name] = tensor.shape();
  return shapes;
}

std::string describe(const Record& record) {
  std::string text;
  for (const auto& [name, tensor] : record) {
    text +=
        fmt::format("{}{}{}{}", text.empty() ? "" : ", ", name.empty() ? "" : printable(name) + " ",
                    name_of(tensor.dtype()), to_string(tensor.shape()));
  }
  return text;
}

std::string size_text(size_t bytes) {
  const auto size = static_cast<double>(bytes);
  return size >= 1e6 ? fmt::format("{:.1f} MB", size / 1e6) : fmt::format("{:.1f} kB", size / 1e3);
}

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace quench::cli
