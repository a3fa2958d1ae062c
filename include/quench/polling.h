// Ending long work from outside.
#pragma once

#include <functional>

namespace quench {

// While it lives, all that runs a model on this thread calls `poll` about every 50 ms, between
// steps: sessions, and also calibration, evaluation and timing. `poll` ends the work by throwing.
// These nest, and must end in the reverse of the order in which they began.
class Polling {
 public:
  explicit Polling(std::function<void()> poll);
  Polling(const Polling&) = delete;
  Polling& operator=(const Polling&) = delete;
  ~Polling();

 private:
  friend class Watchdog;

  std::function<void()> poll_;
  Polling* outer_;
  double polled_;
};

}  // namespace quench
