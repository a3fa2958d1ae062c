#pragma once

#include <chrono>

namespace quench {

// On the clock that all of the process's threads share.
inline double seconds_now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// Of seconds_now(). It is empty while both are zero.
struct Interval {
  double start = 0;
  double end = 0;

  double seconds() const { return end - start; }
};

class Stopwatch {
 public:
  double seconds() const { return seconds_now() - start_; }

 private:
  double start_ = seconds_now();
};

}  // namespace quench
