#pragma once

#include <exception>

#include "base/thread_pool.h"

namespace quench {

// Calls task(index) for each index below `count`, and throws the first error among them.
template <class Task>
void for_each_index(ThreadPool& pool, size_t count, const Task& task) {
  std::vector<std::exception_ptr> errors(count);
  pool.parallel_for(static_cast<int64_t>(count), [&](int64_t index, int /*thread*/) {
    try {
      task(static_cast<size_t>(index));
    } catch (...) {
      errors[index] = std::current_exception();
    }
  });
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace quench
