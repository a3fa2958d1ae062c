#include "base/thread_pool.h"

#include <sched.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <optional>
#include <string>
#include <system_error>

#include "base/fail.h"

namespace quench {
namespace {

constexpr int kMostThreads = 1024;

// Longer than the serial steps between two parallel ones, since waking a thread takes 50 us or
// more.
constexpr double kSpinSeconds = 500e-6;

// Waits a moment. Now and then it yields, in case the awaited thread needs this very CPU.
void relax(int spins) {
  if (spins % 256 == 255) std::this_thread::yield();
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// In CPUs. Version 2 of cgroups writes "max" for no limit, version 1 writes -1.
std::optional<double> cgroup_quota() {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period)) {
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") >> quota;
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return quota / period;
}

}  // namespace

int available_threads() {
  int count = static_cast<int>(std::thread::hardware_concurrency());
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0) count = CPU_COUNT(&allowed);
#endif
  if (const auto quota = cgroup_quota())
    count = std::min(count, static_cast<int>(std::ceil(*quota)));
  return std::clamp(count, 1, kMostThreads);
}

ThreadPool::ThreadPool(int threads, Staffing staffing) {
  if (threads < 0 || threads > kMostThreads) {
    fail(ErrorCode::kInvalidArgument, "cannot use {} threads; the most is {}", threads,
         kMostThreads);
  }
  if (threads == 0) threads = available_threads();
  shares_ = std::vector<Share>(threads);
  if (staffing == Staffing::kLent) return;
  try {
    for (int thread = 1; thread < threads; ++thread)
      workers_.emplace_back([this, thread] { serve(thread); });
  } catch (const std::system_error& error) {
    stop();
    fail(ErrorCode::kInvalidArgument, "cannot start {} threads: {}", threads, error.what());
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::serve(int thread) {
  while (await_tasks(thread)) take_tasks(thread);
}

void ThreadPool::dismiss() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
}

void ThreadPool::stop() {
  dismiss();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::run(const Job& job) {
  job_ = job;
  unfinished_.store(job.count, std::memory_order_relaxed);
  const int64_t threads = std::ssize(shares_);
  for (int64_t thread = 0, end = 0; thread < std::min(threads, job.count); ++thread) {
    const int64_t count = job.count / threads + (thread < job.count % threads ? 1 : 0);
    shares_[thread].end = end += count;
    shares_[thread].unclaimed.store(count, std::memory_order_release);
  }
  // A sleeper changes the same count before it looks: either it sees its tasks or we see it.
  if (sleepers_.fetch_add(0) > 0) {
    const std::lock_guard lock(mutex_);
    wake_.notify_all();
  }
  take_tasks(0);
  for (int spins = 0; unfinished_.load(std::memory_order_acquire) > 0; spins = (spins + 1) % 256) {
    relax(spins);
  }
}

int64_t ThreadPool::take_share(Share& share, int thread) {
  int64_t taken = 0;
  for (int64_t left = share.unclaimed.load(std::memory_order_relaxed); left > 0;) {
    if (!share.unclaimed.compare_exchange_weak(left, left - 1, std::memory_order_acquire)) continue;
    if (busy_ != nullptr && busy_[thread].start == 0) busy_[thread].start = seconds_now();
    job_.call(job_.state, share.end - left, thread);
    if (busy_ != nullptr) busy_[thread].end = seconds_now();
    ++taken;
    left = share.unclaimed.load(std::memory_order_relaxed);
  }
  return taken;
}

void ThreadPool::take_tasks(int thread) {
  for (size_t i = 0; i < shares_.size(); ++i) {
    const int64_t taken = take_share(shares_[(thread + i) % shares_.size()], thread);
    if (taken > 0 && unfinished_.fetch_sub(taken, std::memory_order_release) == taken) return;
  }
}

// False once the pool is stopping.
bool ThreadPool::await_tasks(int thread) {
  const auto ready = [&] { return shares_[thread].unclaimed > 0 || stopping_; };
  Stopwatch waited;
  for (int spins = 0; !ready(); spins = (spins + 1) % 256) {
    relax(spins);
    if (spins % 64 != 63 || waited.seconds() < kSpinSeconds) continue;
    std::unique_lock lock(mutex_);
    ++sleepers_;
    if (!ready()) wake_.wait(lock);
    --sleepers_;
    // Spin again even if the job that woke us is over: the next one is near.
    waited = Stopwatch();
  }
  return !stopping_;
}

}  // namespace quench
