// Products, convolutions and pools of bytes on every instruction set, against the reference
// evaluator. Integer results must be equal.
#include "cpu/draw.h"
#include "cpu/reference_results.h"

namespace quench {
namespace {

using enum DType;
using enum ScalarOp;

// From so small that every chain is whole to so large that, as casting saturates, nearly all are
// extreme.
double spread(Draw& draw) { return static_cast<double>(draw.among({12, 50, 90, 128, 10000})); }

Value byte_weights(Builder& b, Draw& draw, const Extents& shape) {
  const double size = spread(draw);
  return b.constant(random_tensor(shape, 7, kI8, -size, size));
}

Summing summing(Draw& draw) { return {.zero_point = draw.among({0, 0, 0, 1, 77, 128, 255})}; }

void expect_exact(Draw& draw, Value result, int64_t centre) {
  const Graph graph = graph_of({result});
  const double size = spread(draw);
  std::vector<Tensor> inputs;
  for (const Node* node : graph.inputs()) {
    const Input& input = *node->as<Input>();
    inputs.push_back(random_tensor(evaluate(input.shape, {}), node->output, input.dtype,
                                   static_cast<double>(centre) - size,
                                   static_cast<double>(centre) + size));
  }
  expect_reference_results(graph, inputs, 0);
}

// Factors are powers of two and addends short, so that no float is ever rounded.
Value requantized(Draw& draw, Value integers) {
  Builder& b = integers.builder();
  const auto per_column = [&](double low, double high) {
    return b.constant(cast(random_tensor({integers.dim(-1).constant()}, 5, kI32, low, high), kF32));
  };
  const bool is_wide = integers.dtype() == kI32;
  Value y = cast(integers, kF32);
  if (draw.among({0, 0, 1}) == 1) y = y - per_column(0, 100);
  y = y * map(kMax, per_column(1, 3) / (is_wide ? 1024 : 2), b.scalar(kF32, 0));
  if (draw.among({0, 1, 1}) == 1) y = y + per_column(-200, 200) / 4;
  const int64_t residual = draw.among({0, 0, 1, 1, 2});
  if (residual == 1) y = y + cast(input(b, y.shape(), kU8), kF32) * 0.25;
  if (residual == 2) y = map(kRound, input(b, y.shape())) + y;
  if (draw.among({0, 1}) == 1) y = map(kMax, y, filled(y, -20.5));
  if (draw.among({0, 1}) == 1) y = map(kMin, y, filled(y, 150));
  if (draw.among({0, 0, 1}) == 1) return y;
  y = cast(map(kRound, y) + static_cast<double>(draw.among({0, 0, 3, 128})), kU8);
  if (draw.among({0, 0, 1}) == 0) return y;
  return concat({{input(b, y.shape(), kU8), y}}, draw.among({1, y.rank() - 1}));
}

void expect_exact_convolution(Builder& b, Draw& draw, int64_t groups, int64_t group_channels,
                              int64_t group_columns) {
  const Conv op = {draw.sliding(), groups, summing(draw)};
  const Value x = draw.image(b, op.sliding, groups * group_channels, kU8);
  const int64_t depth = product(op.sliding.kernel).constant() * group_channels;
  const Value sums = b.add(op, {x, byte_weights(b, draw, {depth, groups * group_columns})});
  expect_exact(draw, draw.among({0, 1}) == 0 ? sums : requantized(draw, sums),
               op.summing.zero_point);
}

TEST(ByteConvolution, TakesAnyWindowLayoutAndNumberOfChannels) {
  for_each_draw(50, [](Builder& b, Draw& draw) {
    const int64_t channels = draw.among({0, 1, 3, 3, 16, 21, 70});
    expect_exact_convolution(b, draw, 1, channels, draw.among({2, 6, 16, 24, 41, 70}));
  });
}

TEST(ByteConvolution, TakesGroupsThatStartAnywhereInAPanel) {
  for_each_draw(24, [](Builder& b, Draw& draw) {
    const int64_t groups = draw.among({2, 3, 7});
    const int64_t channels = draw.among({1, 2, 5, 17});
    expect_exact_convolution(b, draw, groups, channels, draw.among({2, 4, 13, 16, 70}));
  });
}

TEST(ByteConvolution, IsDepthwiseForAnyNumberOfChannels) {
  for_each_draw(50, [](Builder& b, Draw& draw) {
    expect_exact_convolution(b, draw, draw.among({2, 7, 8, 12, 24, 77, 270}), 1, 1);
  });
}

TEST(BytePool, TakesTheLargestOfSignedOrUnsignedBytes) {
  for_each_draw(24, [](Builder& b, Draw& draw) {
    const Pool op = {kMax, draw.sliding()};
    const DType dtype = draw.among({0, 1}) == 0 ? kU8 : kI8;
    const Value y = applied(op, draw.image(b, op.sliding, draw.among({1, 5, 16, 40}), dtype));
    expect_exact(draw, draw.among({0, 1}) == 0 ? y : requantized(draw, y), dtype == kU8 ? 128 : 0);
  });
}

TEST(ByteProduct, TakesRowsWithZeroPointsOfTheirOwn) {
  for_each_draw(20, [](Builder& b, Draw& draw) {
    const int64_t depth = draw.among({1, 20, 64, 300});
    const Extents shape = {depth, draw.among({3, 40})};
    const Value x = input(b, {7, depth}) + static_cast<double>(draw.among({-3, 0, 1, 3}));
    const Value w = b.add(Dequantize{{0, 0}}, {b.constant(random_tensor(shape, 7, kI8, -99, 99)),
                                               b.constant(tensor_of(kF32, {1, 1}, {{0.01}})),
                                               b.constant(Tensor(kI8, {1, 1}))});
    const Graph graph = graph_of({matmul(rounded_by_row_ranges(x), w) + weights(b, {shape[1]})});
    EXPECT_EQ(plan_of(graph).steps.size(), 2);
    std::vector<Tensor> inputs = random_inputs(graph);
    const float special[] = {NAN, INFINITY, -INFINITY};
    for (int64_t row = 0; row < 3; ++row)
      inputs[0].mutable_elements<float>()[(2 * row + 1) * depth - 1] = special[row];
    // A value that lies half way between two levels may go to either.
    expect_reference_results(graph, inputs, 2e-3);
  });
}

TEST(ByteProduct, TakesAnySizesAndZeroPoint) {
  for_each_draw(50, [](Builder& b, Draw& draw) {
    const MatMul op = {.summing = summing(draw)};
    const int64_t depth = draw.among({0, 1, 24, 64, 100, 128, 240, 1100});
    const int64_t rows = draw.among({0, 1, 2, 5, 13, depth > 200 ? 7 : 280});
    const Value x = draw.among({0, 0, 1}) == 0 ? input(b, {rows, depth}, kU8)
                                               : swap_last_axes(input(b, {depth, rows}, kU8));
    const Value sums = b.add(op, {x, byte_weights(b, draw, {depth, draw.among({1, 16, 40, 140})})});
    expect_exact(draw, draw.among({0, 1}) == 0 ? sums : requantized(draw, sums),
                 op.summing.zero_point);
  });
}

// On AMX, each thread's share of these is cut into several tasks: by rows, and by columns.
TEST(ByteProduct, TakesLongSharesOfRowsOrColumns) {
  for (const Extents& sizes : {Extents{4500, 64, 40}, Extents{9, 4200, 490}}) {
    for_each_draw(1, [&](Builder& b, Draw& draw) {
      const Value x = input(b, {sizes[0], sizes[1]}, kU8);
      expect_exact(draw, b.add(MatMul{}, {x, byte_weights(b, draw, {sizes[1], sizes[2]})}), 128);
    });
  }
}

// Constant rows and columns are parallel, so each chain's sum is the product of its norms. Rows of
// every value, a tile of each, then cross each limit of 16 bits from just below to just above it.
TEST(ByteProduct, IsExactOnBothSidesOfEveryChainsLimit) {
  constexpr int64_t kDepth = 64;
  const Extents panel_values = {-128, 127, 65, -64, 32, -17, 8, 5};
  Extents right;
  for (int64_t i = 0; i < kDepth * 16 * std::ssize(panel_values); ++i)
    right.push_back(panel_values[i / 16 % panel_values.size()]);
  for (const int64_t zero_point : {0, 1, 128, 255}) {
    Builder b;
    const Value w = b.constant(integers({kDepth, 16 * std::ssize(panel_values)}, right, kI8));
    const Graph graph = graph_of(
        {b.add(MatMul{.summing = {.zero_point = zero_point}}, {input(b, {1, kDepth}, kU8), w})});
    for (const cpu::Isa isa : cpu::supported_isas()) {
      const Plan plan = plan_of(graph, isa);
      for (int64_t value = 0; value <= UINT8_MAX; ++value) {
        Extents expected(right.begin(), right.begin() + 16 * std::ssize(panel_values));
        for (int64_t& sum : expected) sum *= kDepth * (value - zero_point);
        ASSERT_EQ(
            to_integers(run_plan(plan, {{integers({1, kDepth}, Extents(kDepth, value), kU8)}})[0]),
            expected)
            << name_of(isa) << ", zero point " << zero_point << ", value " << value;
      }
    }
  }
}

// One large row in a tile, and one large quarter in that row, must shorten just that chain.
TEST(ByteProduct, IsExactWhereverAnOutlierLies) {
  constexpr int64_t kRows = 13;
  constexpr int64_t kDepth = 176;
  for_each_draw(40, [](Builder& b, Draw& draw) {
    const MatMul op = {.summing = {.zero_point = draw.among({0, 40})}};
    const int64_t place = draw.among({0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10}) * 16;
    const int64_t row = draw.among({0, 4, 5, 12});
    const int64_t column = draw.among({0, 7, 8, 31});
    Tensor a = random_tensor({kRows, kDepth}, 1, kU8, 0, 60);
    Tensor w = random_tensor({kDepth, 32}, 2, kI8, -9, 9);
    const int64_t length = std::min(draw.among({2, 16, 32, 64}), kDepth - place);
    const int64_t size = draw.among({30, 60, 127});
    const int64_t lane = draw.among({0, 1});
    for (int64_t k = place; k < place + length; ++k) {
      if (k % 4 / 2 != lane) continue;
      a.mutable_elements<uint8_t>()[row * kDepth + k] = static_cast<uint8_t>(2 * size);
      w.mutable_elements<int8_t>()[k * 32 + column] = static_cast<int8_t>(-size);
    }
    expect_reference_results(graph_of({b.add(op, {input(b, {kRows, kDepth}, kU8), b.constant(w)})}),
                             {a}, 0);
  });
}

TEST(Conversion, ReadsEverySecondChannel) {
  for (const int64_t channels : {3, 4, 7, 24}) {
    Builder b;
    const Value x = input(b, {5, 2 * channels - 1});
    const Value y = slice(x, {1, 0, channels, 2}) * 64 + 100;
    expect_reference_results(graph_of({cast(map(kRound, y), kU8)}));
  }
}

TEST(Conversion, SaturatesAndMakesZeroOfNaN) {
  const std::vector<double> odd = {NAN, INFINITY, -INFINITY, 3e9,   -3e9,  4e4,   -4e4,
                                   0.5, 1.5,      -0.5,      254.5, 255.5, 126.5, -2.5};
  std::vector<double> values;
  for (size_t i = 0; i < 59; ++i) values.push_back(odd[i % odd.size()]);
  for (const double zero_point : {0.0, 1.0, 128.0, 255.0, -3.0, 2.5, 4e4}) {
    Builder b;
    const Value y = cast(map(kRound, input(b, {std::ssize(values)})) + zero_point, kU8);
    expect_reference_results(graph_of({y}), {tensor_of(kF32, {std::ssize(values)}, values)}, 0);
  }
}

}  // namespace
}  // namespace quench
