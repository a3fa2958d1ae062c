// Products, convolutions and attention of 16-bit floats, against the reference evaluator.
#include "cpu/draw.h"
#include "cpu/reference_results.h"

namespace quench {
namespace {

using enum DType;

DType half(Draw& draw) { return draw.among({0, 0, 1}) == 0 ? kBF16 : kF16; }

TEST(HalfProduct, TakesAnySizes) {
  for_each_draw(40, [](Builder& b, Draw& draw) {
    const DType dtype = half(draw);
    const int64_t depth = draw.among({0, 1, 23, 32, 65, 128, 600});
    const int64_t rows = draw.among({0, 1, 2, 17, 33, depth > 200 ? 7 : 280});
    const int64_t columns = draw.among({1, 16, 40, 140});
    const Value x = draw.among({0, 0, 1}) == 0 ? input(b, {rows, depth}, dtype)
                                               : swap_last_axes(input(b, {depth, rows}, dtype));
    const Value sums = b.add(MatMul{.summing = {.in_f32 = true}},
                             {x, b.constant(random_tensor({depth, columns}, 1, dtype))});
    expect_reference_results(graph_of({sums + input(b, {columns})}));
  });
}

TEST(HalfConvolution, TakesAnyWindowLayoutAndGroups) {
  for_each_draw(50, [](Builder& b, Draw& draw) {
    const Conv op = {draw.sliding(), draw.among({1, 1, 1, 3}), {.in_f32 = true}};
    const int64_t channels = draw.among({1, 3, 8, 21, 32});
    const Value x = draw.image(b, op.sliding, op.groups * channels, kBF16);
    const Extents shape = {product(op.sliding.kernel).constant() * channels,
                           op.groups * draw.among({1, 6, 16, 41})};
    const Graph graph = graph_of({b.add(op, {x, b.constant(random_tensor(shape, 1, kBF16))})});
    expect_reference_results(graph, random_inputs(graph), 1e-4);
  });
}

TEST(HalfProduct, StoresHalvesAfterABiasAResidualAndABound) {
  for_each_draw(16, [](Builder& b, Draw& draw) {
    const int64_t columns = draw.among({5, 32, 100});
    Value y = b.add(MatMul{.summing = {.in_f32 = true}},
                    {input(b, {37, 8}, kBF16), b.constant(random_tensor({8, columns}, 1, kBF16))});
    if (draw.among({0, 1, 1}) == 1) y = y + weights(b, {columns});
    if (draw.among({0, 1}) == 1) y = y + cast(input(b, y.shape(), kBF16), kF32);
    if (draw.among({0, 1}) == 1) y = map(ScalarOp::kMax, y, filled(y, 0));
    const Graph graph = graph_of({cast(y, kBF16)});
    expect_reference_results(graph, random_inputs(graph), 1.0 / 128);
  });
}

TEST(HalfAttention, TakesAnySizesAndMasks) {
  for_each_draw(40, [](Builder& b, Draw& draw) {
    const DType dtype = half(draw);
    const int64_t queries = draw.among({1, 3, 20, 70});
    const int64_t keys = draw.among({0, 1, 17, 70, 530});
    const int64_t depth = draw.among({0, 7, 32, 40});
    const auto heads = [&](int64_t tokens, int64_t count, int64_t width) {
      return move_axis(input(b, {2, tokens, count, width}, dtype), 1, 2);
    };
    std::vector operands = {heads(queries, 2, depth), heads(keys, 1, depth),
                            heads(keys, 1, draw.among({5, 16, 48}))};
    if (draw.among({0, 1}) == 1) {
      std::vector<double> causal;
      for (int64_t i = 0; i < queries * keys; ++i)
        causal.push_back(i % keys <= i / keys ? 0 : -INFINITY);
      operands.push_back(broadcast_to(b.constant(tensor_of(kF32, {queries, keys}, causal)),
                                      {2, 2, queries, keys}));
    }
    const Graph graph = graph_of({b.add(Attention{2}, operands)});
    // Results are below 1, where a step of bf16 is 1 / 256.
    expect_reference_results(graph, random_inputs(graph), dtype == kBF16 ? 1.0 / 128 : 1.0 / 1024);
  });
}

TEST(HalfCast, RoundsEveryMagnitudeToEven) {
  std::vector<double> values = {0, INFINITY, -INFINITY, NAN};
  for (int exponent = -149; exponent < 128; ++exponent) {
    for (const double fraction : {1.0, -1 - 0x1p-8, 1 + 0x3p-8, 1.003907, -1.999})
      values.push_back(std::ldexp(fraction, exponent));
  }
  Builder b;
  const Extents shape = {std::ssize(values)};
  const Graph graph = graph_of({cast(input(b, to_shape(shape)), kBF16)});
  expect_reference_results(graph, {tensor_of(kF32, shape, values)}, 0);
}

}  // namespace
}  // namespace quench
