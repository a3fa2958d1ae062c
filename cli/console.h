// What the user sees beside a command's result: progress, notes and errors, on standard error.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "quench/data.h"
#include "quench/progress.h"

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

// A name from a model, with its control characters replaced.
std::string printable(std::string_view name);

// "input_ids i64[1, 64], attention_mask i64[1, 64]"
std::string describe(const Record& record);
// "1 step", "2 steps"
std::string counted(int64_t count, std::string_view noun);

}  // namespace quench::cli
