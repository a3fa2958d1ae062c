// The threads, memory and sizes that one run at a time uses.
#pragma once

#include <deque>
#include <functional>

#include "base/dim.h"
#include "base/thread_pool.h"
#include "plan/accelerator.h"
#include "plan/marker.h"
#include "plan/watchdog.h"

namespace quench {

// Memory that only grows.
class Storage {
 public:
  Storage() = default;
  // On the device, or pinned for it. With no queue it is plain memory.
  explicit Storage(Queue* queue, bool is_pinned = false) : queue_(queue), is_pinned_(is_pinned) {}

  // Growing moves the memory, and loses all but the first `kept` bytes.
  std::byte* reserve(size_t bytes, size_t kept = 0) {
    if (memory_ == nullptr || bytes > size_) grow(bytes, kept);
    return memory_.get();
  }
  std::byte* data() const { return memory_.get(); }
  bool holds(const std::byte* address) const;

 private:
  void grow(size_t bytes, size_t kept);

  Queue* queue_ = nullptr;
  bool is_pinned_ = false;
  std::shared_ptr<std::byte> memory_;
  size_t size_ = 0;
};

struct HostSide;
class StepRun;
// Runs a step in the execution's stead.
using StepHook = std::function<void(const StepRun& step)>;

class Workspace {
 public:
  // With an accelerator, values lie in its memory.
  explicit Workspace(int threads, Accelerator* device = nullptr,
                     Staffing staffing = Staffing::kOwn);

  // Where values lie. It lives as long as the workspace.
  Storage& new_storage() { return storages_.emplace_back(queue.get()); }
  void copy(std::byte* to, const std::byte* from, size_t bytes) const;
  // Where the host can read those bytes of a value, until the next call.
  const std::byte* fetch(const std::byte* address, size_t bytes);
  void reserve_scratch(size_t bytes_per_thread);
  // Whether a run may overwrite the tensor's elements.
  bool holds(const Tensor& tensor) const;

  // Both are null on the CPU.
  Accelerator* const accelerator;
  const std::unique_ptr<Queue> queue;

 private:
  std::deque<Storage> storages_;
  Storage fetched_;
  Storage scratch_memory_;
  size_t scratch_bytes_ = 0;

 public:
  ThreadPool pool;
  std::vector<std::byte*> scratch;
  // For buffers that die within their segment. All segments share it, those of bodies too.
  Storage& arena;
  // The scratch memory of kernels on the device.
  Storage& device_scratch;
  // Made when the host first runs a step for the device.
  std::shared_ptr<HostSide> host_side;
  // The latest value of every symbol. Entries are never removed, so they can be pointed to.
  Bindings sizes;
  StepHook hook;
  Watchdog watchdog;
  const Marker* marker = nullptr;
};

}  // namespace quench
