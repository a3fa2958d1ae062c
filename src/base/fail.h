#pragma once

#include <fmt/core.h>

#include <utility>

#include "quench/error.h"

namespace quench {

template <class... Args>
[[noreturn]] void fail(ErrorCode code, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(code, fmt::format(format, std::forward<Args>(args)...));
}

// Runs `action`; an Error that it throws gets `describe()` and a colon put before its message.
template <class Describe, class Action>
decltype(auto) with_context(const Describe& describe, const Action& action) {
  try {
    return action();
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", describe(), error.what());
  }
}

}  // namespace quench
