// What the user sees beside a command's result: progress, notes and errors, on standard error.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "quench/model.h"
#include "quench/progress.h"
#include "quench/text.h"

namespace quench::cli {

using Json = nlohmann::ordered_json;

class Console {
 public:
  explicit Console(bool quiet);
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;
  ~Console() { end_progress(); }

  // A line for each stage; on a terminal, one bar. It refers to this object.
  Progress progress();
  void end_progress();

  // Left out with --quiet.
  void note(std::string_view text);
  // Always shown.
  void warn(std::string_view text);

 private:
  bool quiet_;
  bool is_terminal_;
  std::string stage_;
  int percent_ = 0;
};

// "error: ...", with further lines indented beneath the first.
void print_message(std::string_view label, std::string_view text);

void print_json(const Json& object);

// JSON has no infinities: no error is null, and an error without bound is -999.
Json snr_json(double snr_db);
Json optional_json(const std::optional<double>& value);
Json step_json(const StepInfo& step);
// By name.
Json shapes_json(const Record& record);

// "input_ids i64[1, 64], attention_mask i64[1, 64]"
std::string describe(const Record& record);
// "3.5 kB", "90.4 MB"
std::string size_text(size_t bytes);
// "1 step", "2 steps"
std::string counted(int64_t count, std::string_view noun);

}  // namespace quench::cli
