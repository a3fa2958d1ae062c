#pragma once

#include <exception>
#include <functional>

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

struct Workers {
  int threads = 0;
  // Called on the caller's thread with the share that is done. It may throw, to stop the work.
  std::function<void(double)> progress;
};

template <class Task>
void for_each_index(const Workers& workers, size_t count, const Task& task) {
  ThreadPool pool(workers.threads);
  const std::thread::id caller = std::this_thread::get_id();
  std::atomic<bool> has_failed = false;
  for_each_index(pool, count, [&](size_t index) {
    if (has_failed) return;
    try {
      if (workers.progress && std::this_thread::get_id() == caller)
        workers.progress(static_cast<double>(index) / static_cast<double>(count));
      task(index);
    } catch (...) {
      has_failed = true;
      throw;
    }
  });
}

}  // namespace quench
