// The command line, parsed.
#pragma once

#include <optional>

#include "quench/compile.h"

namespace quench::cli {

struct Arguments {
  std::string command;
  std::filesystem::path model;
  std::filesystem::path output;
  std::filesystem::path against;
  std::filesystem::path labels;
  std::filesystem::path trace;
  std::filesystem::path report;
  std::optional<std::string> why;
  std::vector<std::string> input;
  std::vector<std::string> calib;
  std::optional<int64_t> batch;
  std::optional<double> deadline;
  std::optional<int64_t> runs;
  std::optional<int64_t> sessions;
  // All but its data and its progress.
  CompileOptions compile;
  // The first flag that was given and has a meaning only when compiling.
  std::string compile_flag;
  int threads = 0;
  bool layers = false;
  bool matmul_nbits = false;
  bool json = false;
  bool quiet = false;
};

// None after printing help or the version. Wrong usage throws kInvalidArgument.
std::optional<Arguments> parse_arguments(int count, char** words);

}  // namespace quench::cli
