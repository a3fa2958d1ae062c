#include "ir/builder.h"

#include <gmock/gmock.h>

#include "ir/graphs.h"
#include "ir/match.h"
#include "ir/rebuild.h"
#include "ir/text.h"
#include "ir/verify.h"

namespace quench {
namespace {

using testing::HasSubstr;
using enum ScalarOp;

const Dim kBatch = Dim::symbol("batch");
const Dim kTokens = Dim::symbol("tokens");

Value input(Builder& b, const Shape& shape, const std::string& name = "x") {
  return b.add(Input{name, DType::kF32, shape});
}

TEST(Builder, SimplifiesNoGraphIntoAnotherResult) {
  for (unsigned seed = 0; seed < 400; ++seed) {
    const Graph verbatim = RandomGraph(seed).graph(Builder::Mode::kVerbatim);
    const Graph simplified = RandomGraph(seed).graph(Builder::Mode::kSimplify);
    const Graph rebuilt = rebuild(verbatim, [](auto&&...) { return Value(); });
    verify(simplified);
    for (const Extents& shape : {Extents{1, 1}, Extents{3, 1}, Extents{2, 5}}) {
      const Tensor inputs[] = {numbered(shape)};
      const Tensor expected = evaluate(verbatim, inputs)[0];
      ASSERT_TRUE(identical(evaluate(simplified, inputs)[0], expected) &&
                  identical(evaluate(rebuilt, inputs)[0], expected))
          << "seed " << seed << " at " << to_string(shape) << "\n"
          << print(verbatim).text << print(simplified).text;
    }
  }
}

TEST(Builder, MergesEqualNodesButNotZerosOfDifferentSign) {
  Builder b;
  const Value x = input(b, {kBatch, 4});
  EXPECT_EQ(map(kExp, x + 2), map(kExp, x + 2));
  EXPECT_NE(x + 2, x + 3);
  EXPECT_NE(b.scalar(DType::kF32, 0.0), b.scalar(DType::kF32, -0.0));
}

TEST(Builder, DropsNeutralOperandsAndViewsThatCancel) {
  Builder b;
  const Value x = input(b, {kBatch, kTokens, 4});
  EXPECT_EQ((x * 1 + 0) / 1, x);
  EXPECT_EQ(transpose(transpose(x, {1, 2, 0}), {2, 0, 1}), x);
  EXPECT_EQ(reshape(reshape(x, {kBatch * kTokens, 4}), x.shape()), x);
  EXPECT_NE(filled(x, 0) - x, x);
  EXPECT_NE(x * 0, filled(x, 0));
}

TEST(Builder, KnowsThatNoPositionIsNegative) {
  Builder b;
  const Value positions = reshape(b.add(Iota{kTokens}), {kTokens, 1});
  const Value mask = input(b, {kTokens, kTokens});
  const auto from = [&](double first) {
    return select(map(ScalarOp::kLessEqual, filled(positions, first), positions), mask, mask * 2);
  };
  EXPECT_EQ(from(0), mask);
  EXPECT_NE(from(1), mask);
}

TEST(Builder, FoldsConstantsButNeverExpandsThem) {
  Builder b;
  const Value row = b.constant(floats({2}, {1, 2}));
  EXPECT_THAT(to_doubles(*plain_constant(row * 3)), testing::ElementsAre(3, 6));
  const Value tall = broadcast_to(row, {1 << 20, 2}) * 3;
  ASSERT_NE(tall.as<Broadcast>(), nullptr);
  EXPECT_EQ(plain_constant(tall.operand(0))->size(), 2);
}

TEST(Builder, DoesArithmeticOnSizesWhileBuilding) {
  Builder b;
  const Value sizes = b.from_dims(DType::kI64, {3}, {kBatch, kTokens, 64});
  EXPECT_EQ(dims_in(row_reduce(kMultiply, sizes) / 8), Shape{8 * kBatch * kTokens});
  EXPECT_EQ(dims_in(gather(sizes, b.constant(integers({2}, {-1, 0})), 0)), (Shape{64, kBatch}));
}

TEST(Builder, DividesSizesTowardsZero) {
  Builder b;
  const Value x = size_value(b, kTokens - 4);
  for (const int divisor : {3, -3}) {
    const Dim quotient = dims_in(x / divisor).value()[0];
    const Dim remainder = dims_in(map(kRemainder, x, filled(x, divisor))).value()[0];
    for (int tokens = 0; tokens < 9; ++tokens) {
      EXPECT_EQ(quotient.evaluate({{"tokens", tokens}}), (tokens - 4) / divisor);
      EXPECT_EQ(remainder.evaluate({{"tokens", tokens}}), (tokens - 4) % divisor);
    }
  }
}

TEST(Builder, LeavesArithmeticThatOverflowsASizeForTheRun) {
  Builder b;
  input(b, {kTokens});
  const Value lowest = size_value(b, std::numeric_limits<int64_t>::min());
  b.output("y", map(kLess, lowest, size_value(b, kTokens)));
  EXPECT_EQ(to_integers(evaluate(b.finish(), {{Tensor(DType::kF32, {3})}})[0]), Extents{1});
}

TEST(Builder, RefusesWhatCanNeverFitAndNamesTheShapes) {
  Builder b;
  const Value x = input(b, {2, 3});
  EXPECT_THAT(failure_of([&] { reshape(x, {7}); }), HasSubstr("[2, 3] cannot be reshaped to [7]"));
  EXPECT_THAT(failure_of([&] { matmul(x, x); }), HasSubstr("[2, 3] and [2, 3]"));
  EXPECT_THAT(failure_of([&] { slice(x, {1, 2, 2}); }), HasSubstr("no index 3 along axis 1"));
  EXPECT_THAT(failure_of([&] { transpose(x, {0, 0}); }), HasSubstr("each axis once"));
  EXPECT_THAT(failure_of([&] { x + cast(x, DType::kI32); }), HasSubstr("f32[2, 3], i32[2, 3]"));
}

TEST(Builder, LeavesWhatItCannotProveForTheRunAndNamesTheNode) {
  Builder b;
  const Value x = input(b, {kBatch});
  const Value y = input(b, {kTokens}, "y");
  b.set_sources({{"the_sum"}});
  b.output("sum", x + y);
  const Graph graph = b.finish();
  const auto sum = [&](const Tensor& first, const Tensor& second) {
    return to_doubles(evaluate(graph, {{first, second}})[0]);
  };
  EXPECT_THAT(sum(floats({1}, {10}), floats({2}, {1, 2})), testing::ElementsAre(11, 12));
  EXPECT_THAT(sum(floats({2}, {1, 2}), floats({1}, {10})), testing::ElementsAre(11, 12));
  EXPECT_THAT(failure_of([&] { sum(floats({2}, {1, 2}), floats({3}, {1, 2, 3})); }),
              HasSubstr("the_sum"));
}

TEST(Builder, KeepsUnusedInputsAndDropsOtherUnusedNodes) {
  Builder b;
  map(kExp, input(b, {2}, "unused"));
  b.output("y", map(kLog, input(b, {2})));
  const Graph graph = b.finish();
  EXPECT_EQ(graph.inputs().size(), 2U);
  EXPECT_EQ(graph.nodes.size(), 3U);
}

TEST(Verify, FindsWrongTypesLateOperandsUnboundSizesAndSharedNames) {
  Builder b;
  b.output("y", map(kExp, input(b, {kBatch})));
  const Graph good = b.finish();
  const auto after = [&](const std::function<void(Graph&)>& damage) {
    Graph graph = good;
    damage(graph);
    return failure_of([&] { verify(graph); });
  };
  EXPECT_NO_THROW(verify(good));
  EXPECT_THAT(after([](Graph& g) { g.values[1].type.shape = {2}; }), HasSubstr("wrong type"));
  EXPECT_THAT(after([](Graph& g) { g.nodes[1].inputs = {1}; }), HasSubstr("before it is defined"));
  EXPECT_THAT(after([](Graph& g) { g.outputs.push_back({"y", 0}); }), HasSubstr("two outputs"));

  Builder unbound;
  unbound.output("y", unbound.add(Iota{kTokens}));
  EXPECT_THAT(failure_of([&] { verify(unbound.finish()); }), HasSubstr("the size tokens"));
}

}  // namespace
}  // namespace quench
