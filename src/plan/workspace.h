// The threads, memory and sizes that one run at a time uses.
#pragma once

#include <deque>
#include <functional>

#include "base/dim.h"
#include "base/thread_pool.h"

namespace quench {

// Memory that only grows.
class Storage {
 public:
  // Growing moves the memory, and loses all but the first `kept` bytes.
  std::byte* reserve(size_t bytes, size_t kept = 0) {
    if (memory_ == nullptr || bytes > size_) grow(bytes, kept);
    return memory_.get();
  }
  std::byte* data() const { return memory_.get(); }
  bool holds(const std::byte* address) const;

 private:
  void grow(size_t bytes, size_t kept);

  std::shared_ptr<std::byte> memory_;
  size_t size_ = 0;
};

class StepRun;
// Runs a step in the execution's stead.
using StepHook = std::function<void(const StepRun& step)>;

class Workspace {
 public:
  explicit Workspace(int threads) : pool(threads), scratch(pool.threads()), arena(new_storage()) {}

  // It lives as long as the workspace.
  Storage& new_storage() { return storages_.emplace_back(); }
  void reserve_scratch(size_t bytes_per_thread);
  // Whether a run may overwrite the tensor's elements.
  bool holds(const Tensor& tensor) const;

 private:
  std::deque<Storage> storages_;
  Storage scratch_memory_;
  size_t scratch_bytes_ = 0;

 public:
  ThreadPool pool;
  std::vector<std::byte*> scratch;
  // For buffers that die within their segment. All segments share it, those of bodies too.
  Storage& arena;
  // The latest value of every symbol. Entries are never removed, so they can be pointed to.
  Bindings sizes;
  StepHook hook;
};

}  // namespace quench
