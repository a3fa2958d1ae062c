#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

#include "base/stopwatch.h"

namespace quench {

// The CPUs that this process may use: its affinity mask, capped by its cgroup's quota.
int available_threads();

// A pool starts its own workers, or is lent threads for a while.
enum class Staffing { kOwn, kLent };

// Runs one parallel_for at a time, for one caller. Running allocates nothing.
class ThreadPool {
 public:
  // `threads` counts the caller; 0 means available_threads().
  explicit ThreadPool(int threads, Staffing staffing = Staffing::kOwn);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int threads() const { return static_cast<int>(shares_.size()); }

  // Calls task(index, thread) for each index below `count`; `thread` is below threads().
  // Each thread has an even share of neighbouring indices, so that one step finds in its cache what
  // the last left there. It takes them in order, and then helps others. Tasks must not throw.
  template <class Task>
  void parallel_for(int64_t count, const Task& task) {
    if (count <= 1 || threads() == 1) {
      for (int64_t index = 0; index < count; ++index) task(index, 0);
      return;
    }
    run({count, &task, [](const void* state, int64_t index, int thread) {
           (*static_cast<const Task*>(state))(index, thread);
         }});
  }

  // Until it is called with null, each thread widens busy[thread] to cover its tasks. A
  // parallel_for that the caller runs alone is not noted.
  void note_work_in(Interval* busy) { busy_ = busy; }

  // A lent thread works here, as the one with this number, until dismiss(). Tasks do not wait for
  // one that is late, or never comes.
  void serve(int thread);
  void dismiss();
  // Undoes dismiss(), once all have left.
  void reopen() { stopping_ = false; }

 private:
  struct Job {
    int64_t count = 0;
    const void* state = nullptr;
    void (*call)(const void* state, int64_t index, int thread) = nullptr;
  };

  struct alignas(64) Share {
    std::atomic<int64_t> unclaimed = 0;
    // Like job_.
    int64_t end = 0;
  };

  void run(const Job& job);
  void take_tasks(int thread);
  int64_t take_share(Share& share, int thread);
  bool await_tasks(int thread);
  void stop();

  // Read only by a thread that has claimed a task, which keeps the job from ending.
  Job job_;
  Interval* busy_ = nullptr;
  std::vector<Share> shares_;
  // Tasks, not threads: a worker that the system has put aside delays nobody unless it holds one.
  alignas(64) std::atomic<int64_t> unfinished_ = 0;
  alignas(64) std::atomic<int> sleepers_ = 0;
  std::atomic<bool> stopping_ = false;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<std::thread> workers_;
};

}  // namespace quench
