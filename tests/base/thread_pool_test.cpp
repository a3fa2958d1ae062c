#include "base/thread_pool.h"

#include <gtest/gtest.h>

#include <chrono>
#include <random>

#include "quench/error.h"

namespace quench {
namespace {

using namespace std::chrono_literals;

// The counters are plain integers, so ThreadSanitizer sees any missing synchronization.
TEST(ThreadPool, RunsEachTaskOnceThroughManyShortJobs) {
  std::mt19937 random(1);
  for (const int threads : {1, 2, 3, 8}) {
    ThreadPool pool(threads);
    for (int job = 0; job < 5000; ++job) {
      std::vector<int> runs(random() % 20);
      std::vector<int> tasks_of_thread(threads);
      pool.parallel_for(std::ssize(runs), [&](int64_t index, int thread) {
        ++runs.at(index);
        ++tasks_of_thread.at(thread);
      });
      ASSERT_EQ(runs, std::vector<int>(runs.size(), 1));
      if (job % 500 == 0) std::this_thread::sleep_for(1ms);  // some workers fall asleep
    }
  }
}

TEST(ThreadPool, WakesEverySleepingWorker) {
  constexpr int kThreads = 4;
  ThreadPool pool(kThreads);
  for (int round = 0; round < 10; ++round) {
    std::this_thread::sleep_for(5ms);
    // Each task waits for all the others, which takes a thread for each.
    std::mutex mutex;
    std::condition_variable arrival;
    int arrived = 0;
    int met = 0;
    pool.parallel_for(kThreads, [&](int64_t, int) {
      std::unique_lock lock(mutex);
      ++arrived;
      arrival.notify_all();
      if (arrival.wait_for(lock, 10s, [&] { return arrived == kThreads; })) ++met;
    });
    ASSERT_EQ(met, kThreads);
  }
}

TEST(ThreadPool, StopsWhileItsWorkersAreStillStarting) {
  for (int round = 0; round < 200; ++round) EXPECT_EQ(ThreadPool(4).threads(), 4);
}

TEST(ThreadPool, RefusesAnAbsurdThreadCount) {
  EXPECT_THROW(ThreadPool(-1), Error);
  EXPECT_THROW(ThreadPool(1000000), Error);
}

}  // namespace
}  // namespace quench
