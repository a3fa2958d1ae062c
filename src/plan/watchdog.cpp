#include "plan/watchdog.h"

#include "base/fail.h"
#include "base/stopwatch.h"

namespace quench {
namespace {

constexpr double kSecondsBetweenPolls = 0.05;

}  // namespace

void Watchdog::set_deadline(double seconds) {
  if (!(seconds > 0))
    fail(ErrorCode::kInvalidArgument, "a deadline is a positive number of seconds, not {}",
         seconds);
  seconds_ = seconds;
}

void Watchdog::start() {
  if (is_timed()) started_ = polled_ = seconds_now();
}

void Watchdog::look() {
  if (is_cancelled_.load(std::memory_order_relaxed) && is_cancelled_.exchange(false))
    fail(ErrorCode::kCancelled, "the run was cancelled");
  const double now = seconds_now();
  if (now - started_ > seconds_)
    fail(ErrorCode::kCancelled, "the run passed its deadline of {} s", seconds_);
  if (!poll_ || now - polled_ < kSecondsBetweenPolls) return;
  polled_ = now;
  poll_();
}

}  // namespace quench
