// Ends a run early.
#pragma once

#include <atomic>
#include <cmath>
#include <functional>

namespace quench {

class Watchdog {
 public:
  // For each run from now on.
  void set_deadline(double seconds);
  void poll_with(std::function<void()> poll) { poll_ = std::move(poll); }
  // The only method for other threads.
  void cancel() { is_cancelled_.store(true, std::memory_order_relaxed); }

  void start();
  // Throws if the run is to end.
  void check() {
    if (is_timed() || is_cancelled_.load(std::memory_order_relaxed)) look();
  }

 private:
  bool is_timed() const { return seconds_ != INFINITY || poll_ || has_polling_; }
  void look();

  double seconds_ = INFINITY;
  std::function<void()> poll_;
  // Whether a Polling lives on the thread that started the run.
  bool has_polling_ = false;
  std::atomic<bool> is_cancelled_ = false;
  double started_ = 0;
  double polled_ = 0;
};

}  // namespace quench
