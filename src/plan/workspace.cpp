#include "plan/workspace.h"

#include <algorithm>

#include "base/checked.h"
#include "base/memory.h"

namespace quench {

void Storage::grow(size_t bytes, size_t kept) {
  // Sizes that creep up, as in a loop, must not move it each time.
  const size_t size = std::max(bytes, size_ + size_ / 2);
  if (kept == 0) memory_.reset();
  const bool is_on_device = queue_ != nullptr && !is_pinned_;
  std::shared_ptr<std::byte> memory = is_on_device        ? queue_->allocate(size)
                                      : queue_ != nullptr ? queue_->allocate_pinned(size)
                                                          : allocate(size);
  if (is_on_device) {
    queue_->copy(memory.get(), memory_.get(), kept);
  } else {
    std::copy_n(memory_.get(), kept, memory.get());
  }
  memory_ = std::move(memory);
  size_ = size;
}

bool Storage::holds(const std::byte* address) const {
  const std::less_equal<const std::byte*> at_most;
  return memory_ != nullptr && at_most(data(), address) && at_most(address, data() + size_);
}

Workspace::Workspace(int threads, Accelerator* device, Staffing staffing)
    : accelerator(device),
      queue(device != nullptr ? device->open() : nullptr),
      fetched_(queue.get(), true),
      pool(threads, staffing),
      scratch(pool.threads()),
      arena(new_storage()),
      device_scratch(new_storage()) {}

void Workspace::copy(std::byte* to, const std::byte* from, size_t bytes) const {
  if (queue) return queue->copy(to, from, bytes);
  std::copy_n(from, bytes, to);
}

const std::byte* Workspace::fetch(const std::byte* address, size_t bytes) {
  if (!queue) return address;
  queue->download({fetched_.reserve(bytes), bytes}, address);
  queue->wait();
  return fetched_.data();
}

bool Workspace::holds(const Tensor& tensor) const {
  return std::ranges::any_of(storages_,
                             [&](const Storage& storage) { return storage.holds(tensor.data()); });
}

void Workspace::reserve_scratch(size_t bytes_per_thread) {
  if (bytes_per_thread <= scratch_bytes_) return;
  const int64_t bytes = round_up(static_cast<int64_t>(bytes_per_thread), kAlignment);
  std::byte* memory = scratch_memory_.reserve(checked_multiply(bytes, std::ssize(scratch)));
  scratch_bytes_ = bytes;
  for (size_t thread = 0; thread < scratch.size(); ++thread)
    scratch[thread] = memory + thread * bytes;
}

}  // namespace quench
