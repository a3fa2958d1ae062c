#pragma once

#include <stdexcept>
#include <string>

namespace quench {

enum class ErrorCode {
  kInvalidArgument,  // an option is wrong, or options contradict each other
  kInvalidInput,     // an input's name, type, shape or values do not fit the model
  kInvalidModel,     // a model or a data file is malformed or damaged
  kUnsupported,      // well formed, but beyond what quench can do
  kIo,               // a file cannot be read or written
  kInternal,         // a fault in quench
  kCancelled,        // a run was cancelled, or passed its deadline
};

// The one exception type. Its message names the thing, the fact and, where one exists, the way out.
class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}

  ErrorCode code() const { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace quench
