#include "runtime/caches.h"

#include <algorithm>
#include <utility>

#include "base/checked.h"

namespace quench {

void Caches::start(Extents row_bytes) {
  row_bytes_ = std::move(row_bytes);
  clear();
}

void Caches::clear() {
  if (queue_ != nullptr) queue_->fill({at(0), row_bytes_.size() * pitch_}, std::byte{0});
}

void Caches::reserve(int64_t rows, int64_t kept) {
  if (row_bytes_.empty()) return;
  const int64_t needed = checked_multiply(std::ranges::max(row_bytes_), rows);
  if (needed <= pitch_) return;
  const int64_t pitch = round_up(std::max(needed, pitch_ + pitch_ / 2), Queue::kAlignment);
  Storage larger(queue_);
  larger.reserve(checked_multiply(pitch, std::ssize(row_bytes_)));
  const Storage old = std::exchange(memory_, std::move(larger));
  const int64_t old_pitch = std::exchange(pitch_, pitch);
  clear();
  for (size_t i = 0; i < row_bytes_.size(); ++i) {
    const std::byte* from = old.data() + i * old_pitch;
    if (queue_ != nullptr) {
      queue_->copy(at(i), from, kept * row_bytes_[i]);
    } else {
      std::copy_n(from, kept * row_bytes_[i], at(i));
    }
  }
  if (queue_ != nullptr) queue_->wait();
}

void Caches::write(size_t cache, const Tensor& rows) {
  if (queue_ == nullptr) {
    std::copy_n(rows.data(), rows.byte_size(), at(cache));
    return;
  }
  queue_->upload(at(cache), {rows.data(), rows.byte_size()});
  queue_->wait();
}

void Caches::copy_row(int64_t from, int64_t to) {
  for (size_t first = 0, end = 0; first < row_bytes_.size(); first = end) {
    const int64_t bytes = row_bytes_[first];
    while (end < row_bytes_.size() && row_bytes_[end] == bytes) ++end;
    queue_->copy_runs(at(first) + to * bytes, at(first) + from * bytes,
                      {end - first, static_cast<size_t>(bytes), static_cast<size_t>(pitch_)});
  }
}

}  // namespace quench
