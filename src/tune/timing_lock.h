#pragma once

namespace quench {

// While it lives, this process holds the file that QUENCH_CUDA_LOCK names, if any. Processes that
// share a GPU thus take turns at timing it.
class TimingLock {
 public:
  TimingLock();
  TimingLock(const TimingLock&) = delete;
  TimingLock& operator=(const TimingLock&) = delete;
  ~TimingLock();

 private:
  int descriptor_ = -1;
};

}  // namespace quench
