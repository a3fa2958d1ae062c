// If, Loop, sizes from data and Concat in place: the plan against the reference evaluator.
#include "ir/regions.h"

#include <gmock/gmock.h>

#include "ir/evaluate.h"
#include "ir/run_time_sizes.h"
#include "ir/text.h"
#include "support/allocations.h"
#include "support/running.h"

namespace quench {
namespace {

using enum ScalarOp;

Tensor integer(int64_t value) { return integer_tensor_of(DType::kI64, {}, {{value}}); }

Graph parsed(const std::string& text) {
  return parse(text, [](uint64_t, DType, const Extents&) { return Tensor(); });
}

// x doubles in length until it has `least` elements, and each time gives its sum.
Graph doubling_loop() {
  Builder b;
  const Value x = input(b, {Dim::symbol("n")});
  const Value least = input(b, {}, DType::kI64);
  Region region(b);
  region.parameter({DType::kI64, {}});
  region.parameter({DType::kBool, {}});
  const Value carried = region.parameter({DType::kF32, {Dim::symbol(b.new_symbol())}});
  const Value longer = concat({{carried, carried * 2}}, 0);
  const Value goes_on =
      map(kLess, size_value(region.builder(), longer.dim(0)), region.capture(least));
  std::vector<Value> operands = {map(kLess, size_value(b, x.dim(0)), least), x};
  const Loop op = {region.finish({{goes_on, longer, row_reduce(kAdd, carried)}}, operands), 100, 2,
                   0, true};
  const std::vector<Value> results = add_region(b, op, operands);
  return graph_of({results[1] + 1, results[2]});
}

// The first `count` elements of x if that is positive, and otherwise all of them negated.
Graph cutting_branch() {
  Builder b;
  const Value x = input(b, {Dim::symbol("n")});
  const Value count = input(b, {}, DType::kI64);
  Region cut(b);
  Region whole(b);
  std::vector<Value> operands = {map(kLess, size_value(b, 0), count)};
  If op;
  op.then_body =
      cut.finish({{slice(cut.capture(x), {0, 0, sizes_in(cut.capture(count))[0]})}}, operands);
  op.else_body = whole.finish({{map(kNegate, whole.capture(x))}}, operands);
  const Value before = x * 3;
  return graph_of({concat({{before, add_region(b, op, operands)[0]}}, 0)});
}

void expect_results(const Graph& graph, int64_t second_input,
                    const std::vector<std::vector<double>>& expected) {
  const std::vector<Tensor> inputs = {tensor_of(DType::kF32, {2}, {{1, 2}}), integer(second_input)};
  for (const std::vector<Tensor>& results :
       {evaluate(graph, inputs), run_plan(plan_of(frozen(graph)), inputs),
        evaluate(parsed(print(graph).text), inputs)}) {
    for (size_t i = 0; i < expected.size(); ++i) EXPECT_EQ(to_doubles(results[i]), expected[i]);
  }
}

TEST(Regions, ALoopCarriesAValueThatGrows) {
  expect_results(doubling_loop(), 5, {{2, 3, 3, 5, 3, 5, 5, 9}, {3, 9}});
  expect_results(doubling_loop(), 2, {{2, 3}, {}});
}

TEST(Regions, ABranchGivesASizeThatItReadFromData) {
  expect_results(cutting_branch(), 1, {{3, 6, 1}});
  expect_results(cutting_branch(), -1, {{3, 6, -1, -2}});
}

TEST(Regions, ASizeFromDataCannotReadBeyondATensor) {
  const std::vector<Tensor> inputs = {random_tensor({2}, 1), integer(3)};
  EXPECT_THROW(evaluate(cutting_branch(), inputs), Error);
  EXPECT_THROW(run_plan(plan_of(cutting_branch()), inputs), Error);
}

TEST(Regions, RepeatedRunsAllocateNothing) {
  const Choices untuned;
  for (const Graph& graph : {doubling_loop(), cutting_branch()}) {
    const Plan plan = plan_of(graph);
    Runner runner(plan, untuned, 1);
    const std::vector<Tensor> inputs = {random_tensor({30}, 1), integer(30)};
    const std::vector<Tensor> others = {random_tensor({20}, 2),
                                        integer(graph.outputs.size() > 1 ? 300 : 0)};
    for (const auto* given : {&inputs, &others}) runner.run(*given);
    const int64_t before = allocation_count();
    for (const auto* given : {&inputs, &others, &inputs}) runner.run(*given);
    EXPECT_EQ(allocation_count(), before);
  }
}

TEST(Regions, ASymbolCannotBeUsedAheadOfItsBarrierOrDefinedTwice) {
  const std::string sizes = "graph { %0 = input name=\"x\" dtype=i64 shape=[1] : i64[1] ";
  const auto read = [](int id) {
    return "%" + std::to_string(id) + " = to_dims symbols=[\"k\"] on %0 : i64[0] ";
  };
  EXPECT_NO_THROW(parsed(sizes + read(1) + "%2 = iota size=k : i64[k] output \"y\" %2 }"));
  EXPECT_THROW(parsed(sizes + "%1 = iota size=k : i64[k] " + read(2) + "output \"y\" %1 }"), Error);
  EXPECT_THROW(parsed(sizes + read(1) + read(2) + "output \"y\" %0 }"), Error);
}

TEST(Concat, TakesAPieceFromTheReferenceEvaluator) {
  Builder b;
  const Value x = input(b, {2, 3, 4}, DType::kF64);
  const Graph graph = graph_of({concat({{x, applied(Softmax{}, x)}}, 1)});
  const Plan plan = plan_of(graph);
  EXPECT_EQ(plan.steps[0].candidates[0].name, "reference");
  const std::vector<Tensor> inputs = random_inputs(graph);
  EXPECT_TRUE(are_close(run_plan(plan, inputs), evaluate(graph, inputs)));
}

// Pieces of every origin, some of them used elsewhere too, joined along any axis.
TEST(Concat, StoresEveryPieceInItsPlace) {
  std::mt19937 random(4);
  for (int trial = 0; trial < 150; ++trial) {
    Builder b;
    Shape shape;
    for (size_t rank = 1 + random() % 4; shape.size() < rank;)
      shape.emplace_back(static_cast<int64_t>(1 + random() % 9));
    const auto axis = static_cast<int64_t>(random() % shape.size());
    std::vector<Value> pieces;
    for (size_t count = 2 + random() % 3; pieces.size() < count;) {
      shape[axis] = static_cast<int64_t>(random() % 40);
      const Value x = input(b, shape);
      const int64_t columns = shape.back().constant();
      const Value kinds[] = {x,
                             x * 2,
                             applied(Softmax{}, x),
                             filled(x, 7),
                             matmul(x, weights(b, {columns, columns})),
                             pieces.empty() ? x : pieces[0]};
      pieces.push_back(kinds[random() % std::size(kinds)]);
    }
    const Value joined = concat(pieces, axis);
    const Graph graph =
        graph_of({random() % 2 == 0 ? joined : map(kSin, joined), pieces[random() % 2]});
    const std::vector<Tensor> inputs = random_inputs(graph);
    ASSERT_TRUE(are_close(run_plan(plan_of(graph), inputs, 2), evaluate(graph, inputs)))
        << print(graph).text;
  }
}

}  // namespace
}  // namespace quench
