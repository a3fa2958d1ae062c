#include "plan/watchdog.h"

#include <utility>

#include "base/fail.h"
#include "base/stopwatch.h"
#include "quench/polling.h"

namespace quench {
namespace {

constexpr double kSecondsBetweenPolls = 0.05;

// The work that is polled makes its own runners, far below whoever asks.
Polling*& innermost_polling() {
  thread_local Polling* innermost = nullptr;
  return innermost;
}

}  // namespace

Polling::Polling(std::function<void()> poll)
    : poll_(std::move(poll)),
      outer_(std::exchange(innermost_polling(), this)),
      polled_(seconds_now()) {}

Polling::~Polling() { innermost_polling() = outer_; }

void Watchdog::set_deadline(double seconds) {
  if (!(seconds > 0))
    fail(ErrorCode::kInvalidArgument, "a deadline is a positive number of seconds, not {}",
         seconds);
  seconds_ = seconds;
}

void Watchdog::start() {
  has_polling_ = innermost_polling() != nullptr;
  if (is_timed()) started_ = polled_ = seconds_now();
}

void Watchdog::look() {
  if (is_cancelled_.load(std::memory_order_relaxed) && is_cancelled_.exchange(false))
    fail(ErrorCode::kCancelled, "the run was cancelled");
  const double now = seconds_now();
  if (now - started_ > seconds_)
    fail(ErrorCode::kCancelled, "the run passed its deadline of {} s", seconds_);
  for (Polling* polling = innermost_polling(); polling != nullptr; polling = polling->outer_) {
    if (now - polling->polled_ < kSecondsBetweenPolls) continue;
    polling->polled_ = now;
    polling->poll_();
  }
  if (!poll_ || now - polled_ < kSecondsBetweenPolls) return;
  polled_ = now;
  poll_();
}

}  // namespace quench
