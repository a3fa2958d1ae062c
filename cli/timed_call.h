// The model and the inputs that `bench` and `profile` time.
#pragma once

#include "files.h"
#include "quench/error.h"

namespace quench::cli {

struct TimedCall {
  TimedCall(const Arguments& arguments, Console& console);

  const Model& model() const { return opened.model; }

  // If the model refuses the inputs, the error says where they came from.
  template <class Measure>
  auto measure(const Measure& action) const {
    try {
      return action();
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kInvalidInput) throw;
      throw Error(error.code(),
                  std::string(error.what()) +
                      (data ? "\nall of --input is the one call that is timed"
                            : "\nthe inputs were generated; give real ones with --input"));
    }
  }

  std::optional<Dataset> data;
  Record inputs;
  // A file that was compiled already has an empty report.
  Compilation opened;
};

}  // namespace quench::cli
