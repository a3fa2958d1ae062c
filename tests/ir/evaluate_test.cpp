#include "ir/evaluate.h"

#include <gmock/gmock.h>

#include "ir/chain_bounds.h"
#include "ir/graphs.h"

namespace quench {
namespace {

using testing::HasSubstr;
using Reals = std::vector<double>;
using enum ScalarOp;
using enum DType;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// The op's result, with its operands as inputs so that nothing is folded.
Tensor result_of(const Op& op, const std::vector<Tensor>& operands) {
  Builder b(Builder::Mode::kVerbatim);
  std::vector<Value> inputs;
  for (const Tensor& operand : operands) {
    inputs.push_back(b.add(Input{"", operand.dtype(), to_shape(operand.shape())}));
  }
  const Value result = b.add(op, inputs);
  const std::string inferred = to_string(result.type());
  b.output("y", result);
  Tensor tensor = evaluate(b.finish(), operands)[0];
  EXPECT_EQ(inferred, to_string(Type{tensor.dtype(), to_shape(tensor.shape())}));
  return tensor;
}

testing::AssertionResult holds(const Tensor& tensor, const Reals& expected, double within = 1e-6) {
  const Reals got = to_doubles(tensor);
  const auto near = [&](double a, double b) {
    return a == b || std::abs(a - b) <= within || (std::isnan(a) && std::isnan(b));
  };
  if (std::ranges::equal(got, expected, near)) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "it holds " << testing::PrintToString(got);
}

TEST(Evaluate, DividesIntegersTowardsZeroAndNeverTraps) {
  constexpr int64_t kLowest = std::numeric_limits<int32_t>::min();
  const Tensor a = integers({4}, {-7, 7, 5, kLowest}, kI32);
  const Tensor b = integers({4}, {2, -2, 0, -1}, kI32);
  EXPECT_TRUE(holds(result_of(Map{kDivide}, {a, b}), {-3, -3, 0, kLowest}));
  EXPECT_TRUE(holds(result_of(Map{kRemainder}, {a, b}), {-1, 1, 0, 0}));
}

TEST(Evaluate, KeepsANanThroughMinAndMax) {
  const Tensor a = floats({3}, {kNan, 1, 2});
  const Tensor b = floats({3}, {1, kNan, 3});
  EXPECT_TRUE(holds(result_of(Map{kMin}, {a, b}), {kNan, kNan, 2}));
  EXPECT_TRUE(holds(result_of(Map{kMax}, {a, b}), {kNan, kNan, 3}));
  EXPECT_TRUE(holds(result_of(Reduce{kMax}, {b}), {kNan}));
}

TEST(Evaluate, FoldsAnEmptyRowToTheIdentity) {
  const Tensor empty(kF32, {1, 0});
  EXPECT_TRUE(holds(result_of(Reduce{kAdd}, {empty}), {0}));
  EXPECT_TRUE(holds(result_of(Reduce{kMultiply}, {empty}), {1}));
  EXPECT_TRUE(holds(result_of(Reduce{kMax}, {empty}), {-kInfinity}));
  EXPECT_TRUE(holds(result_of(MatMul{}, {empty, Tensor(kF32, {0, 2})}), {0, 0}));
}

TEST(Evaluate, GathersFromEitherEndAndNoFurther) {
  const Tensor table = numbered({2, 3});
  EXPECT_TRUE(holds(result_of(Gather{1}, {table, integers({2}, {-3, 2})}), {0, 2, 3, 5}));
  for (const int64_t index : {3, -4}) {
    EXPECT_THAT(failure_of([&] { result_of(Gather{1}, {table, integers({}, {index})}); }),
                HasSubstr("out of range for an axis of size 3"));
  }
}

TEST(Evaluate, MultipliesBytesExactlyAround128) {
  const Tensor a = integers({1, 2}, {255, 0}, kU8);
  const Tensor b = integers({2, 2}, {127, -128, -128, 1}, kI8);
  EXPECT_TRUE(holds(result_of(MatMul{}, {a, b}), {127 * 127 + 128 * 128, -127 * 128 - 128}));
}

TEST(Evaluate, MultipliesVectorsAsNumpyDoes) {
  const auto product = [](const Extents& first, const Extents& second) {
    Builder b;
    b.output("y", matmul(b.constant(numbered(first)), b.constant(numbered(second))));
    return evaluate(b.finish(), {})[0];
  };
  EXPECT_TRUE(identical(product({3}, {3}), integers({}, {5})));
  EXPECT_TRUE(identical(product({2, 3}, {3}), integers({2}, {5, 14})));
  EXPECT_TRUE(identical(product({2}, {2, 2, 1}), integers({2, 1}, {1, 3})));
}

TEST(Evaluate, QuantizesToEvenAndSaturatesWithAScalePerBlock) {
  const Tensor scales = floats({3}, {1, 2, 1});
  const Tensor zero_points = integers({3}, {0, 10, 0}, kI8);
  const Tensor q =
      result_of(Quantize{{2}}, {floats({5}, {0.5, 1.5, 5, 999, -999}), scales, zero_points});
  EXPECT_TRUE(holds(q, {0, 2, 12, 127, -128}));
  EXPECT_TRUE(holds(result_of(Dequantize{{2}}, {q, scales, zero_points}), {0, 2, 4, 234, -128}));
}

TEST(Evaluate, GivesEachRowAUsableScaleOrNan) {
  const Tensor rows = floats({4, 2}, {-254, 1, 0, 0, kInfinity, 1, kNan, 1});
  EXPECT_TRUE(holds(result_of(RowScale{}, {rows}), {2, RowScale::kSmallest, kNan, kNan}, 0));
}

TEST(Evaluate, ScalesARowSoThatItsLargestBlockJustKeepsTheChainBound) {
  std::mt19937 random(0);
  for (const int64_t length : {32, 64, 70, 200}) {
    Reals row(length);
    for (double& x : row) x = static_cast<double>(random() % 2001) - 1000;
    const double scale = to_doubles(result_of(RowScale{true}, {floats({length}, row)}))[0];
    Reals squares(chain_block_of(length) + 2);
    for (int64_t k = 0; k < length; ++k) {
      squares[chain_block_of(k)] += std::pow(std::nearbyint(row[k] / scale), 2);
    }
    const double norm = std::sqrt(std::ranges::max(squares));
    EXPECT_LE(norm, kChainNormLimit);
    EXPECT_GE(norm, kChainNormLimit - 2 * kChainRoundingRoom);
  }
}

TEST(Evaluate, ConvolvesWithPadsStridesDilationsAndGroups) {
  // The channels are padded to 0 1 2 3 4 and 0 5 6 7 8.
  const Tensor x = floats({1, 4, 2}, {1, 5, 2, 6, 3, 7, 4, 8});
  const Tensor weights = floats({2, 2}, {1, 100, 10, 1});
  const Conv conv = {{.kernel = {2}, .strides = {2}, .dilations = {2}, .pads = {1, 0}}, 2};
  EXPECT_TRUE(holds(result_of(conv, {x, weights}), {20, 6, 42, 608}));
}

TEST(Evaluate, PoolsWithoutThePadding) {
  const Tensor x = floats({1, 3, 1}, {-1, -2, -3});
  const Sliding sliding = {.kernel = {2}, .strides = {2}, .dilations = {1}, .pads = {1, 0}};
  EXPECT_TRUE(holds(result_of(Pool{ScalarOp::kMax, sliding}, {x}), {-1, -2}));
  EXPECT_TRUE(holds(result_of(Pool{ScalarOp::kAdd, sliding}, {x}), {-1, -5}));
}

TEST(Evaluate, ResamplesTheEndsForIndicesBeyondThem) {
  const std::vector<Tensor> operands = {floats({3}, {1, 2, 4}), integers({2, 2}, {-1, 1, 2, 3}),
                                        floats({2, 2}, {1, 10, 1, 10})};
  EXPECT_TRUE(holds(result_of(Resample{0}, operands), {21, 44}));
}

TEST(Evaluate, NormalizesLargeValuesWithoutOverflow) {
  EXPECT_TRUE(holds(result_of(Softmax{}, {floats({3}, {1000, 1000, -kInfinity})}), {0.5, 0.5, 0}));
  EXPECT_TRUE(holds(result_of(LayerNorm{9}, {floats({2}, {1e6 - 4, 1e6 + 4})}), {-0.8, 0.8}));
  EXPECT_TRUE(holds(result_of(LayerNorm{}, {cast(floats({2}, {-3000, 3000}), kF16)}), {-1, 1}));
}

TEST(Evaluate, HasBothFormsOfGelu) {
  const Tensor x = floats({2}, {-1, 2});
  EXPECT_TRUE(holds(result_of(Gelu{false}, {x}), {-0.1586553, 1.9544997}));
  EXPECT_TRUE(holds(result_of(Gelu{true}, {x}), {-0.1588080, 1.9545977}));
}

TEST(Evaluate, AttendsUnderEachKindOfMask) {
  // The scores are 0 and log 3, so the weights are 1/4 and 3/4.
  const Tensor q = floats({1, 1, 1, 1}, {2});
  const Tensor k = floats({1, 1, 2, 1}, {0, std::log(3)});
  const Tensor v = floats({1, 1, 2, 1}, {0, 4});
  const auto masked = [&](Attention op, const Reals& mask) {
    op.scale = 0.5;
    return result_of(op, {q, k, v, floats({1, 1, 1, 2}, mask)});
  };
  EXPECT_TRUE(holds(result_of(Attention{0.5}, {q, k, v}), {3}));
  EXPECT_TRUE(holds(masked({}, {0, -std::log(3)}), {2}));
  EXPECT_TRUE(holds(masked({.mask_replaces = true}, {0, -std::log(3)}), {1}));
  EXPECT_TRUE(holds(masked({}, {-kInfinity, -kInfinity}), {kNan}));
  EXPECT_TRUE(holds(masked({.nan_to_zero = true}, {-kInfinity, -kInfinity}), {0}));
}

TEST(Evaluate, PutsTokensBeforeHeadsAfterAttention) {
  const Tensor q(kF32, {1, 2, 3, 1});
  const Tensor v = floats({1, 2, 1, 1}, {7, 8});
  EXPECT_TRUE(holds(result_of(Attention{}, {q, v, v}), {7, 8, 7, 8, 7, 8}));
}

TEST(Evaluate, NamesTheInputThatDoesNotFit) {
  Builder b;
  b.inherit_facts({}, {{{"tokens", 1, 4}}});
  b.add(Input{"ids", kI64, {Dim::symbol("tokens"), 2}});
  b.output("y", b.add(Input{"mask", kI64, {Dim::symbol("tokens")}}));
  const Graph graph = b.finish();
  const auto failure = [&](const Tensor& ids, int64_t tokens) {
    return failure_of([&] { evaluate(graph, {{ids, numbered({tokens})}}); });
  };
  EXPECT_THAT(failure(numbered({3, 2}, kF32), 3), HasSubstr("\"ids\" has type f32"));
  EXPECT_THAT(failure(numbered({3, 3}), 3), HasSubstr("takes [tokens, 2]"));
  EXPECT_THAT(failure(numbered({3, 2}), 2), HasSubstr("input \"ids\" makes it 3"));
  EXPECT_THAT(failure(numbered({6, 2}), 6), HasSubstr("--dim tokens=1..6"));
}

}  // namespace
}  // namespace quench
