// The memory of a decoder's keys and values: a row for each token in each cache.
#pragma once

#include "plan/workspace.h"

namespace quench {

class Caches {
 public:
  // On a device, rows that were never written are zeros.
  explicit Caches(Queue* queue = nullptr) : queue_(queue) {}

  bool is_on_device() const { return queue_ != nullptr; }

  // Forgets all rows. Those of each cache will have that many bytes.
  void start(Extents row_bytes);
  // Making room may move the caches, and keeps the first `kept` rows.
  void reserve(int64_t rows, int64_t kept);
  std::byte* at(size_t cache) const { return memory_.data() + cache * pitch_; }

  // From the host's memory, to the cache's start.
  void write(size_t cache, const Tensor& rows);
  // In all caches, which must be on a device.
  void copy_row(int64_t from, int64_t to);

 private:
  void clear();

  Queue* queue_;
  Storage memory_;
  Extents row_bytes_;
  // From one cache to the next.
  int64_t pitch_ = 0;
};

}  // namespace quench
