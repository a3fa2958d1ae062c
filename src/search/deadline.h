#pragma once

#include <exception>

#include "base/stopwatch.h"

namespace quench {

// It is no Error, so it passes all that adds context to those.
struct OutOfTime : std::exception {};

class Deadline {
 public:
  Deadline(Stopwatch since, double seconds) : since_(since), seconds_(seconds) {}

  double seconds() const { return seconds_; }
  double seconds_left() const { return seconds_ - since_.seconds(); }
  void check() const {
    if (seconds_left() < 0) throw OutOfTime();
  }

 private:
  Stopwatch since_;
  double seconds_;
};

}  // namespace quench
