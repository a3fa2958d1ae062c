// What --log writes: a JSON object on each line, as things happen.
#pragma once

#include <fstream>
#include <nlohmann/json_fwd.hpp>

#include "base/stopwatch.h"
#include "passes/rules.h"
#include "quench/compile.h"

namespace quench {

class Log {
 public:
  // The same goes to each path that is not empty.
  explicit Log(std::initializer_list<std::filesystem::path> paths);

  // Ends the one before, unless that has this name.
  void stage(std::string_view name);
  void pass(std::string_view name, const Graph& graph, const RewriteLog& verdicts);
  // Its layers, trials, tuning and warnings.
  void finish(const CompileReport& report);
  void failure(std::string_view message);

 private:
  void write(std::string_view event, const nlohmann::ordered_json& fields);

  std::vector<std::pair<std::filesystem::path, std::ofstream>> files_;
  Stopwatch total_;
  std::string stage_;
  Stopwatch in_stage_;
  // Since the last stage began or pass ended.
  Stopwatch in_pass_;
};

}  // namespace quench
