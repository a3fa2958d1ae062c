// The arena, and finding and remembering the fastest candidates.
#include <gmock/gmock.h>

#include <thread>

#include "base/memory.h"
#include "plan/arena.h"
#include "support/running.h"
#include "tune/tuner.h"

namespace quench {
namespace {

TEST(Arena, NeverOverlapsBuffersThatAreLiveTogether) {
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    std::vector<Lifetime> buffers;
    for (size_t step = 0; buffers.size() < 25; step += random() % 2) {
      buffers.push_back({random() % 4 == 0 ? 0 : random() % 700, step, step + random() % 5});
    }
    const ArenaLayout layout = lay_out_arena(buffers);
    const auto end = [&](size_t i) { return layout.offsets[i] + buffers[i].bytes; };
    for (size_t i = 0; i < buffers.size(); ++i) {
      ASSERT_EQ(layout.offsets[i] % kAlignment, 0);
      ASSERT_LE(end(i), layout.bytes);
      for (size_t j = 0; j < i; ++j) {
        if (buffers[j].last < buffers[i].first) continue;
        ASSERT_LE(std::min(end(i), end(j)), std::max(layout.offsets[i], layout.offsets[j]));
      }
    }
  }
}

TEST(Arena, HoldsAChainInTwoBuffers) {
  EXPECT_EQ(lay_out_arena({{{640, 0, 1}, {640, 1, 2}, {640, 2, 3}, {640, 3, 4}}}).bytes, 1280);
}

TEST(Choices, GiveTheWinnerAtTheNearestRowsAndThreads) {
  const Step step = {.candidates = {{"default"}, {"small"}, {"large"}, {"parallel"}}, .hash = 7};
  const Choices choices = {"",
                           {{7, 64, 1, "small"},
                            {7, 128, 1, "large"},
                            {7, 64, 4, "parallel"},
                            {7, 1000, 1, "withdrawn"},
                            {8, 5, 1, "small"}}};
  EXPECT_EQ(choices.find(step, 32, 1), 1);
  EXPECT_EQ(choices.find(step, 100, 1), 2);
  EXPECT_EQ(choices.find(step, 100, 4), 3);
  EXPECT_EQ(choices.find(step, 200, 4), 2);
  for (const int64_t rows : {0, 5, 31, 257, 1000}) EXPECT_EQ(choices.find(step, rows, 1), 0);
}

// Writes two numbers, and takes its time.
class FakeKernel : public BoundKernel {
 public:
  FakeKernel(int milliseconds, std::array<float, 2> result)
      : milliseconds_(milliseconds), result_(result) {}

  size_t scratch_bytes() const override { return 0; }
  void run(const Launch& launch) const override {
    std::ranges::copy(result_, reinterpret_cast<float*>(launch.outputs[0]));
    std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds_));
  }

 private:
  int milliseconds_;
  std::array<float, 2> result_;
};

Candidate fake(const char* name, int milliseconds, std::array<float, 2> result) {
  return {name, [=](const Bindings& /*bindings*/, int /*threads*/) {
            return std::make_unique<FakeKernel>(milliseconds, result);
          }};
}

// Of a plan with two steps that are alike.
TuningResult tune_among(const std::vector<Candidate>& candidates) {
  Builder b;
  const Value first = input(b, {2});
  const Value second = input(b, {2});
  Plan plan = plan_of(graph_of({first * first, second * second}));
  for (Step& step : plan.steps) step.candidates = candidates;
  return tune(plan, random_inputs(plan.graph), {.threads = 1, .samples = 3, .seconds = 60});
}

TEST(Tuner, PicksTheFastestCandidateThatIsRight) {
  const TuningResult result = tune_among(
      {fake("slow", 30, {1, 2}), fake("wrong", 0, {1, 2.1f}), fake("fast", 1, {1, 2.000001f})});
  ASSERT_EQ(result.table.size(), 1);
  EXPECT_THAT(result.table[0].steps, testing::SizeIs(2));
  EXPECT_FALSE(result.table[0].candidates[1].seconds);
  ASSERT_EQ(result.choices.entries.size(), 1);
  EXPECT_EQ(result.choices.entries[0].candidate, "fast");
}

TEST(Tuner, ComparesTheFiniteValuesOfResultsThatHaveOthers) {
  for (const float odd : {NAN, INFINITY}) {
    const TuningResult result =
        tune_among({fake("default", 0, {odd, 2}), fake("near", 0, {odd, 2.000001f}),
                    fake("far", 0, {odd, 3}), fake("finite", 0, {1, 2})});
    EXPECT_TRUE(result.table[0].candidates[1].seconds);
    EXPECT_FALSE(result.table[0].candidates[2].seconds);
    EXPECT_FALSE(result.table[0].candidates[3].seconds);
  }
}

TEST(Tuner, RejectsACandidateThatWritesNothing) {
  struct Idle : BoundKernel {
    size_t scratch_bytes() const override { return 0; }
    void run(const Launch& /*launch*/) const override {}
  };
  const Candidate idle = {"idle", [](const Bindings& /*bindings*/, int /*threads*/) {
                            return std::make_unique<Idle>();
                          }};
  EXPECT_FALSE(tune_among({fake("default", 0, {1, 2}), idle}).table[0].candidates[1].seconds);
}

}  // namespace
}  // namespace quench
