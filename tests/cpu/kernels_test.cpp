// Whole steps on every instruction set, against the reference evaluator.
#include <gmock/gmock.h>

#include "cpu/reference_results.h"
#include "ir/chain_bounds.h"

namespace quench {
namespace {

using enum ScalarOp;
using testing::HasSubstr;
using testing::Not;

constexpr float kInfinity = INFINITY;

struct ProductSize {
  int64_t m, k, n;
};

// Around the edges of tiles, panels, spans and blocks.
constexpr ProductSize kProductSizes[] = {{1, 1, 1},    {0, 5, 3},     {4, 0, 3},     {4, 5, 0},
                                         {1, 64, 16},  {7, 65, 17},   {13, 31, 49},  {5, 3, 300},
                                         {271, 9, 33}, {29, 130, 81}, {3, 1100, 70}, {2, 4200, 18}};

template <class Test>
void for_each_product_size(const Test& test) {
  for (const auto& [m, k, n] : kProductSizes) {
    SCOPED_TRACE(testing::Message() << m << " x " << k << " x " << n);
    Builder b;
    test(b, m, k, n);
  }
}

TEST(Product, OfConstantWeightsRunsItsEpilogue) {
  for_each_product_size([](Builder& b, int64_t m, int64_t k, int64_t n) {
    const Value sums = matmul(input(b, {m, k}), weights(b, {k, n}));
    const Value curved = applied(Gelu{}, sums + weights(b, {n}));
    expect_reference_results(graph_of({sums, curved + input(b, {m, n})}));
  });
}

TEST(Product, OfTwoActivationsTakesBatchesAndTransposedOperands) {
  for_each_product_size([](Builder& b, int64_t m, int64_t k, int64_t n) {
    const Value a = input(b, {2, m, k});
    const Value turned = swap_last_axes(input(b, {2, k, m}));
    const Value shared = input(b, {k, n});
    const Value per_batch = transpose(input(b, {n, 2, k}), {1, 2, 0});
    expect_reference_results(graph_of({matmul(a, per_batch), matmul(turned, shared)}));
  });
}

TEST(Product, OfAnyBytesIsExact) {
  for_each_product_size([](Builder& b, int64_t m, int64_t k, int64_t n) {
    const Value w = b.constant(random_tensor({k, n}, 1, DType::kI8, -140, 140));
    const Graph graph = graph_of({b.add(MatMul{}, {input(b, {m, k}, DType::kU8), w})});
    expect_reference_results(graph, {random_tensor({m, k}, 2, DType::kU8, -20, 275)});
  });
}

TEST(Product, OfBoundedRowsIsExactWhetherOrNotTheWeightsKeepTheirBounds) {
  for (const bool keeps : {true, false}) {
    for_each_product_size([&](Builder& b, int64_t m, int64_t k, int64_t n) {
      const Tensor w = quantize_columns(random_tensor({k, n}, 1, DType::kF32, 0.5),
                                        {.norms = keeps, .pairs = keeps})
                           .values;
      const Graph graph =
          graph_of({b.add(MatMul{true}, {input(b, {m, k}, DType::kU8), b.constant(w)})});
      expect_reference_results(graph, {random_tensor({m, k}, 2, DType::kU8, 128 + 25, 128 + 32)});
    });
  }
}

TEST(Product, OfQuantizedFloatsIsScaledBack) {
  for (const bool bounded : {true, false}) {
    for_each_product_size([&](Builder& b, int64_t m, int64_t k, int64_t n) {
      const Value y = quantized_product(input(b, {m, k}), random_tensor({k, n}, 1), bounded);
      const Value biased = y + weights(b, {n});
      const Graph graph = graph_of({biased + input(b, {m, n})});
      // A rounding may flip.
      expect_reference_results(graph, random_inputs(graph), 3e-3);
    });
  }
}

TEST(Product, UsesChainsOnAvx2OnlyWhereBothOperandsAreBounded) {
  const std::vector<cpu::Isa> isas = cpu::supported_isas();
  if (std::ranges::count(isas, cpu::Isa::kAvx2) == 0) GTEST_SKIP() << "needs AVX2";
  const auto kernel = [](bool bounded) {
    Builder b;
    const Value y = quantized_product(input(b, {8, 128}), random_tensor({128, 32}, 1), bounded);
    return plan_of(graph_of({y}), cpu::Isa::kAvx2).steps.back().candidates[0].name;
  };
  EXPECT_THAT(kernel(true), HasSubstr("chain"));
  EXPECT_THAT(kernel(false), Not(HasSubstr("chain")));
}

struct AttentionSize {
  int64_t batch, heads, queries, keys, depth, value_depth;
};

// With heads interleaved, as a merged product writes them.
Graph attention_graph(const AttentionSize& size, const Attention& op, bool has_mask) {
  Builder b;
  const auto by_head = [&](int64_t rows, int64_t depth) {
    return transpose(input(b, {size.batch, rows, size.heads, depth}), {0, 2, 1, 3});
  };
  std::vector<Value> operands = {by_head(size.queries, size.depth), by_head(size.keys, size.depth),
                                 by_head(size.keys, size.value_depth)};
  if (has_mask) {
    operands.push_back(broadcast_to(input(b, {size.batch, 1, size.queries, size.keys}),
                                    {size.batch, size.heads, size.queries, size.keys}));
  }
  return graph_of({b.add(op, operands)});
}

TEST(AttentionKernel, TakesOddAndEmptySizes) {
  const AttentionSize sizes[] = {
      {1, 1, 1, 1, 1, 1},    {2, 3, 7, 5, 9, 17}, {1, 1, 80, 33, 32, 16}, {1, 2, 3, 1030, 5, 3},
      {1, 1, 2, 512, 4, 70}, {0, 2, 3, 3, 4, 4},  {1, 2, 0, 3, 4, 4},     {1, 2, 3, 0, 4, 4},
      {1, 2, 3, 3, 0, 4},    {1, 2, 3, 3, 4, 0},  {1, 2, 9, 1030, 5, 3},  {1, 2, 6, 0, 4, 4},
      {1, 2, 6, 3, 0, 4}};
  for (const AttentionSize& size : sizes) {
    SCOPED_TRACE(&size - sizes);
    expect_reference_results(attention_graph(size, {.scale = 0.7}, false));
    expect_reference_results(attention_graph(size, {.scale = -3}, true));
  }
}

TEST(AttentionKernel, FollowsMasksThatHideSomeKeysWholeBlocksOrAll) {
  constexpr int64_t kKeys = 600;
  // The keys that each query sees.
  constexpr std::pair<int64_t, int64_t> kVisible[] = {{0, kKeys},   {0, 0},       {0, 1},
                                                      {512, kKeys}, {599, kKeys}, {500, 520}};
  for (const float hidden : {-kInfinity, std::numeric_limits<float>::lowest(), -1e9f}) {
    for (const int form : {0, 1, 2, 3}) {
      SCOPED_TRACE(testing::Message() << hidden << ", form " << form);
      const Attention op = {.scale = 0.5, .mask_replaces = form % 2 == 1, .nan_to_zero = form > 1};
      const Graph graph = attention_graph({1, 2, std::ssize(kVisible), kKeys, 7, 5}, op, true);
      std::vector<Tensor> inputs = random_inputs(graph);
      float* mask = inputs[3].mutable_elements<float>().data();
      for (const auto& [first, end] : kVisible) {
        for (int64_t key = 0; key < kKeys; ++key) *mask++ = key >= first && key < end ? 0 : hidden;
      }
      expect_reference_results(graph, inputs);
    }
  }
}

TEST(AttentionKernel, TakesSharedHeadsTwoMasksAndACap) {
  for (const int64_t queries : {1, 2, 31}) {
    for (const bool replaces : {false, true}) {
      Builder b;
      const Shape scores = {2, 6, queries, 40};
      const Value q = input(b, {2, 6, queries, 8});
      const Value k = input(b, {2, 2, 40, 8});
      const Value v = input(b, {2, 2, 40, 5});
      const Value bias = broadcast_to(input(b, {6, queries, 40}), scores);
      const Value mask = broadcast_to(clamp(input(b, {2, 1, 1, 40}), -9, 0), scores);
      const Attention op = {
          .scale = 0.3, .mask_replaces = replaces, .softcap = queries == 2 ? 0 : 0.5};
      expect_reference_results(graph_of({b.add(op, {q, k, v, bias, mask})}));
    }
  }
}

TEST(AttentionKernel, SkipsHiddenKeysOnlyWhereThatChangesNothing) {
  constexpr int64_t kTokens = 70;
  for (const float hidden : {-kInfinity, std::numeric_limits<float>::lowest()}) {
    for (const int spoiled : {0, 1, 2}) {
      const Graph graph = attention_graph({1, 1, kTokens, kTokens, 4, 4}, {}, true);
      std::vector<Tensor> inputs = random_inputs(graph);
      if (spoiled > 0) inputs[spoiled].mutable_elements<float>().back() = NAN;
      // The first query sees no key at all.
      for (int64_t i = 0; i < kTokens * kTokens; ++i) {
        inputs[3].mutable_elements<float>()[i] = i % kTokens < i / kTokens ? 0 : hidden;
      }
      expect_reference_results(graph, inputs);
    }
  }
}

TEST(AttentionKernel, KeepsANanQueryToItsOwnRow) {
  for (const bool guarded : {false, true}) {
    const Graph graph = attention_graph({1, 2, 5, 20, 8, 8}, {.nan_to_zero = guarded}, false);
    std::vector<Tensor> inputs = random_inputs(graph);
    inputs[0].mutable_elements<float>()[17] = NAN;
    expect_reference_results(graph, inputs);
  }
}

// Every special value in every lane, the tail's included, then a fine sweep.
Tensor awkward_floats(size_t period) {
  const float special[] = {0,      -0.0f,  NAN,     kInfinity, -kInfinity, 3e38f,
                           -3e38f, 1e-38f, -1e-42f, 1e-20f,    1e20f,      -1e20f,
                           88.5f,  89,     -87.5f,  -104,      1};
  std::vector<double> values;
  for (int i = -1500; i <= 1500; ++i) values.push_back(i / 128.0 + 1e-3);
  for (size_t i = 0; i < 17 * 17 + 1; ++i) values.push_back(special[i / period % 17]);
  return floats({std::ssize(values)}, values);
}

TEST(VectorOps, FollowTheScalarDefinitionsAtEveryMagnitude) {
  std::vector<Op> ops = {Gelu{false}, Gelu{true}};
  for (const ScalarOp op :
       {kAdd, kSubtract, kMultiply, kDivide, kMin,   kMax,  kNegate,    kAbs,  kSqrt,  kExp,
        kErf, kTanh,     kSigmoid,  kPrelu,  kFloor, kCeil, kRound,     kLog,  kLog1p, kExpm1,
        kSin, kCos,      kAtan,     kPower,  kEqual, kLess, kLessEqual, kIsNan}) {
    ops.emplace_back(Map{op});
  }
  const std::vector<Tensor> inputs = {awkward_floats(1), awkward_floats(17)};
  for (const Op& op : ops) {
    Builder b;
    const Value operands[] = {input(b, {inputs[0].size()}), input(b, {inputs[0].size()})};
    const bool is_gelu = is_any<Gelu>(op);
    const Graph graph = graph_of(
        {b.add(op, std::span(operands).first(is_gelu ? 1 : info(std::get<Map>(op).op).arity))});
    const std::vector<double> expected = to_doubles(evaluate(graph, inputs)[0]);
    for (const cpu::Isa isa : cpu::supported_isas()) {
      const Plan plan = plan_of(graph, isa);
      const std::vector<double> got = to_doubles(run_plan(plan, inputs)[0]);
      for (size_t i = 0; i < got.size(); ++i) {
        const float x = inputs[0].elements<float>()[i];
        // There the definition is infinity times zero, and the limit is as good an answer.
        if (is_gelu && x == -kInfinity) continue;
        const double slack = 2e-6 * std::abs(expected[i]) + (is_gelu ? 1e-6 : 2e-38);
        ASSERT_TRUE(std::isfinite(expected[i]) ? std::abs(got[i] - expected[i]) <= slack
                    : std::isnan(expected[i])  ? std::isnan(got[i])
                                               : got[i] == expected[i])
            << summary_of(plan.steps[0].definition->program) << " on " << name_of(isa) << " gives "
            << got[i] << " for " << expected[i] << " at " << x;
      }
    }
  }
}

TEST(VectorOps, ClampsGatesSelectsAndCastsFollowTheirParts) {
  const Tensor awkward = awkward_floats(1);
  for (const int64_t columns : {1, 3, 20, 47}) {
    for (const double high : {6.0, double{NAN}}) {
      Builder b;
      const Extents shape = {awkward.size() / columns, columns};
      const Value x = input(b, to_shape(shape));
      // The finite results are small, so that the tolerance is too.
      const Value y =
          select(map(kLess, map(kAbs, x), filled(x, 50)), x, x * INFINITY) + weights(b, {columns});
      const Graph graph =
          graph_of({clamp(x + weights(b, {columns}), -1, high), y * clamp(y * 0.2 + 0.5, 0, high),
                    y * clamp(y + 3, 0, high), y * map(kSigmoid, y), cast(x * 20, DType::kI8),
                    cast(x, DType::kU8), cast(map(kIsNan, x), DType::kF32)});
      expect_reference_results(graph, {Tensor(DType::kF32, shape, awkward.data())});
    }
  }
}

TEST(VectorOps, ReduceRowsOfEveryLengthThatHoldNanOrInfinities) {
  for (const int64_t columns : {0, 1, 3, 8, 15, 16, 33, 64, 67, 200, 1500}) {
    SCOPED_TRACE(columns);
    Tensor rows = random_tensor({8, columns}, 1, DType::kF32, -4, 4);
    int64_t row = 0;
    for (const float odd : {NAN, kInfinity, -kInfinity}) {
      if (columns == 0) break;
      rows.mutable_elements<float>()[row++ * columns] = odd;
      rows.mutable_elements<float>()[++row * columns - 1] = odd;
    }
    for (const Op& op : std::vector<Op>{Reduce{kAdd}, Reduce{kMin}, Reduce{kMax}, Softmax{},
                                        LayerNorm{}, RowScale{false}, RowScale{true}}) {
      // An empty row's scale multiplies nothing.
      if (columns == 0 && is_any<RowScale>(op)) continue;
      SCOPED_TRACE(name_of(op));
      Builder b;
      expect_reference_results(graph_of({applied(op, input(b, {8, columns}))}), {rows});
    }
  }
}

TEST(VectorOps, NormalizeRowsThatLieFarFromZero) {
  Builder b;
  const Value norm = applied(LayerNorm{}, input(b, {3, 77})) * weights(b, {77});
  expect_reference_results(graph_of({norm + weights(b, {77})}),
                           {random_tensor({3, 77}, 1, DType::kF32, 999, 1001)}, 1e-3);
}

TEST(VectorOps, QuantizeHugeAndTinyRowsWithinTheChainBounds) {
  Builder b;
  const Value x = input(b, {4, 150});
  const Value scale = applied(RowScale{true}, x);
  const Value zero = broadcast_to(b.scalar(DType::kU8, 128), scale.shape());
  const Graph graph = graph_of({b.add(Quantize{{1, 0}}, {x, scale, zero}), scale});
  for (const double size : {0.0, 1e-42, 1e-37, 1e-30, 1e-20, 1e-14, 1.0, 1e18, 1e20, 3e38}) {
    const std::vector<Tensor> inputs = {random_tensor({4, 150}, 1, DType::kF32, -size, size)};
    const std::vector<double> values = to_doubles(inputs[0]);
    const std::vector<double> expected = to_doubles(evaluate(graph, inputs)[1]);
    for (const cpu::Isa isa : cpu::supported_isas()) {
      SCOPED_TRACE(testing::Message() << size << " on " << name_of(isa));
      const std::vector<Tensor> got = run_plan(plan_of(graph, isa), inputs);
      std::map<std::pair<int64_t, int64_t>, int> squares;
      for (int64_t i = 0; i < got[0].size(); ++i) {
        const int level = got[0].elements<uint8_t>()[i] - 128;
        const double step = got[1].elements<float>()[i / 150];
        ASSERT_NEAR(step / expected[i / 150], 1, 1e-5);
        ASSERT_NEAR(level, values[i] / step, 0.5001);
        ASSERT_LE((squares[{i / 150, chain_block_of(i % 150)}] += level * level), 181 * 181);
      }
    }
  }
}

TEST(Pointwise, SplitsLongRowsAndManyRowsAmongThreads) {
  for (const auto& [rows, columns] : {std::pair{1, 20'001}, {2, 9001}, {9001, 3}}) {
    Builder b;
    const Value x = swap_last_axes(input(b, {columns, rows}));
    const Value per_row = map(kTanh, input(b, {rows, 1}));
    const Value bytes = cast(cast(input(b, {columns}) * 100, DType::kI8), DType::kF32);
    const Value y = x * per_row + bytes;
    expect_reference_results(graph_of({y, concat({{y, x}}, 1), applied(Softmax{}, x)}));
  }
}

}  // namespace
}  // namespace quench
