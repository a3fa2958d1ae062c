// Batches that run in parts.
#include "plan/parts.h"

#include <gmock/gmock.h>

#include "ir/samples.h"
#include "support/allocations.h"
#include "support/running.h"

namespace quench {
namespace {

using enum ScalarOp;

Dim batch() { return Dim::symbol("batch"); }

// All sizes are 4, as the batch will be, so that any axis fits where another was meant.
Value changed_at_random(Value x, std::mt19937& random) {
  Builder& b = x.builder();
  const auto axis = static_cast<int64_t>(random() % x.rank());
  Shape shape = x.shape();
  std::ranges::shuffle(shape, random);
  switch (random() % 11) {
    case 0:
      return move_axis(x, axis, static_cast<int64_t>(random() % x.rank()));
    case 1:
      return reshape(x, shape);
    case 2:
      return reshape(move_axis(reshape(x, {shape[0] * shape[1], shape[2]}), 0, 1), shape);
    case 3:
      return applied(Softmax(), x);
    case 4:
      return x + applied(Reduce{kAdd}, x);
    case 5:
      return x * slice(x, {axis, 1, 1});
    case 6:
      return matmul(x, swap_last_axes(x));
    case 7:
      return matmul(x, weights(b, {4, 4}));
    case 8:
      return slice(b.add(Concat{axis}, {x, x * 2}), {axis, 0, x.dim(axis), 2});
    case 9:
      return gather(x, b.add(Iota{x.dim(axis)}) * -1, axis);
    default:
      return x + weights(b, {4, 1});
  }
}

TEST(Samples, ThatAreSaidToStayApartGiveTheSameResultsInHalves) {
  std::mt19937 random(1);
  int apart = 0;
  for (int round = 0; round < 1500; ++round) {
    Builder b;
    Value x = input(b, {batch(), 4, 4});
    for (int i = 0; i < 3; ++i) x = changed_at_random(x, random);
    const Graph graph = graph_of({x});
    const std::vector<Tensor> inputs = random_inputs(graph, {{"batch", 4}});
    if (!keeps_samples_apart(graph, "batch") || !graph.checks.empty()) continue;
    ++apart;
    std::vector<Tensor> halves;
    for (const int64_t first : {0, 2})
      halves.push_back(evaluate(graph, {{inputs[0].rows(first, 2)}})[0]);
    ASSERT_TRUE(are_close({{concatenate(halves, 0)}}, evaluate(graph, inputs))) << round;
  }
  EXPECT_GT(apart, 200);
}

constexpr int64_t kTokens = 1024;
constexpr int64_t kWidth = 8;

// Each sample has 512 KB of activations. It also gives back one of its inputs.
Graph encoder(bool mixes_samples = false) {
  Builder b;
  const Value ids = input(b, {batch(), kTokens}, DType::kI64);
  const Value shift = input(b, {kWidth});
  const Value x = gather(weights(b, {20, kWidth}), ids, 0) + shift;
  Value y = matmul(applied(Gelu(), matmul(x, weights(b, {kWidth, 128}))), weights(b, {128, 3}));
  if (mixes_samples) y = move_axis(applied(Softmax(), move_axis(y, 0, 2)), 2, 0);
  return graph_of({y, ids});
}

std::vector<Tensor> samples(int64_t count) {
  return {random_tensor({count, kTokens}, count, DType::kI64, 0, 19), random_tensor({kWidth}, 1)};
}

TEST(Parts, AreOnlyMadeOfLargeBatchesWhoseSamplesStayApart) {
  EXPECT_EQ(parts_of(plan_of(encoder()), {{"batch", 37}})->count, 37);
  EXPECT_FALSE(parts_of(plan_of(encoder()), {{"batch", 16}}));
  EXPECT_FALSE(parts_of(plan_of(encoder(true)), {{"batch", 37}}));
  Builder b;
  const Value hidden = matmul(input(b, {batch(), 1024}), weights(b, {1024, 4096}));
  const Plan by_rows = plan_of(graph_of({matmul(hidden, weights(b, {4096, 8}))}));
  EXPECT_FALSE(parts_of(by_rows, {{"batch", 4096}})) << "each part would wait for the weights";
}

TEST(Parts, GiveTheReferenceResultWithTheSameBitsOnAnyTeams) {
  const Graph graph = encoder();
  const Plan plan = plan_of(graph);
  const Choices untuned;
  for (const int64_t count : {32, 35}) {
    const std::vector<Tensor> inputs = samples(count);
    const std::vector<Tensor> alone = run_plan(plan, inputs);
    for (const int64_t row : {int64_t{0}, int64_t{17}, count - 1}) {
      ASSERT_TRUE(are_close({{alone[0].rows(row, 1), alone[1].rows(row, 1)}},
                            evaluate(graph, {{inputs[0].rows(row, 1), inputs[1]}})));
    }
    for (const int threads : {1, 2, 4, 6, 13}) {
      Runner runner(plan, untuned, threads);
      ASSERT_TRUE(are_close(runner.run(inputs), alone, 0)) << count << " on " << threads;
      std::vector<std::optional<Tensor>> rooms = {Tensor(DType::kF32, alone[0].shape()), {}};
      runner.run(inputs, rooms);
      const int64_t allocations = allocation_count();
      runner.run(inputs, rooms);
      EXPECT_EQ(allocation_count(), allocations);
      ASSERT_TRUE(identical(*rooms[0], alone[0]));
    }
  }
}

TEST(Parts, ReportAFailureInAnyOfThemAndRunAgain) {
  const Plan plan = plan_of(encoder());
  const Choices untuned;
  Runner runner(plan, untuned, 4);
  const std::vector<Tensor> inputs = samples(34);
  for (const int64_t sample : {0, 1, 20, 32, 33}) {
    std::vector<Tensor> wrong = {inputs[0].clone(), inputs[1]};
    wrong[0].mutable_elements<int64_t>()[sample * kTokens] = 77;
    EXPECT_THAT([&] { runner.run(wrong); },
                testing::ThrowsMessage<Error>(testing::HasSubstr("77")));
  }
  runner.watchdog().cancel();
  EXPECT_THAT([&] { runner.run(inputs); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("was cancelled")));
  EXPECT_TRUE(are_close(runner.run(inputs), run_plan(plan, inputs), 0));
}

}  // namespace
}  // namespace quench
