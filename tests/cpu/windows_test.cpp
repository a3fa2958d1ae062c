// Convolutions, pools and resampling on every instruction set, against the reference evaluator.
#include <gmock/gmock.h>

#include "cpu/draw.h"
#include "cpu/reference_results.h"
#include "ir/windows.h"

namespace quench {
namespace {

using enum ScalarOp;

// Bias, residual and bounds, which kernels apply themselves; or more, which they leave to the
// interpreter.
Value with_epilogue(Draw& draw, Value sums) {
  Builder& b = sums.builder();
  if (draw.among({0, 1, 1}) == 1) sums = sums + weights(b, {sums.dim(-1).constant()});
  if (draw.among({0, 1}) == 1) sums = input(b, sums.shape()) + sums;
  if (draw.among({0, 1}) == 1) sums = map(kMax, sums, filled(sums, -1));
  if (draw.among({0, 1}) == 1) sums = map(kMin, sums, filled(sums, 2));
  const int64_t ending = draw.among({0, 0, 0, 1, 2});
  if (ending == 2)
    return concat({{sums, map(kNegate, input(b, sums.shape()))}}, draw.among({1, sums.rank() - 1}));
  return ending == 1 ? sums * 0.5 : sums;
}

Value convolved(Draw& draw, Value x, const Conv& op, int64_t columns) {
  Builder& b = x.builder();
  const int64_t depth = (product(op.sliding.kernel) * x.dim(-1)).constant() / op.groups;
  const Value w = draw.among({0, 0, 1}) == 0 ? weights(b, {depth, columns})
                                             : swap_last_axes(input(b, {columns, depth}));
  return with_epilogue(draw, b.add(op, {x, w}));
}

TEST(Convolution, TakesAnyWindowLayoutAndNumberOfChannels) {
  for_each_draw(60, [](Builder& b, Draw& draw) {
    const Conv op = {draw.sliding()};
    const Value x = draw.image(b, op.sliding, draw.among({0, 1, 3, 3, 9, 33}));
    expect_reference_results(
        graph_of({convolved(draw, x, op, draw.among({1, 6, 16, 24, 41, 150}))}));
  });
}

TEST(Convolution, TakesGroupsThatStartAnywhereInAVector) {
  for_each_draw(30, [](Builder& b, Draw& draw) {
    const Conv op = {draw.sliding(), draw.among({2, 3, 7})};
    const Value x = draw.image(b, op.sliding, op.groups * draw.among({1, 2, 5}));
    const int64_t columns = op.groups * draw.among({2, 4, 8, 13, 16, 48});
    expect_reference_results(graph_of({convolved(draw, x, op, columns)}));
  });
}

TEST(Convolution, IsDepthwiseForAnyNumberOfChannels) {
  for_each_draw(50, [](Builder& b, Draw& draw) {
    const Conv op = {draw.sliding(), draw.among({2, 7, 8, 12, 24, 77, 270})};
    const Value x = draw.image(b, op.sliding, op.groups);
    expect_reference_results(graph_of({convolved(draw, x, op, op.groups)}));
  });
}

TEST(Convolution, ByWinogradsAlgorithmTakesTilesThatOverhang) {
  for_each_draw(14, [](Builder& b, Draw& draw) {
    Conv op = {plain_sliding({3, 3})};
    for (Dim& pad : op.sliding.pads) pad = draw.among({0, 1, 1, 3});
    const int64_t channels = draw.among({8, 13, 32, 260});
    const int64_t width = channels > 100 ? 4 : draw.among({3, 9, 14, 81});
    const Value x = input(b, {draw.among({1, 1, 2}), draw.among({3, 7, 10}), width, channels});
    const Value w = weights(b, {9 * channels, draw.among({8, 20, 70, 136})});
    const Graph graph = graph_of({with_epilogue(draw, b.add(op, {x, w}))});
    const Plan plan = plan_of(graph);
    const auto last_name = [](const Step& step) { return step.candidates.back().name; };
    EXPECT_THAT(plan.steps,
                testing::Contains(testing::ResultOf(last_name, testing::StartsWith("winograd"))));
    expect_reference_results(graph, random_inputs(graph), 5e-5);
  });
}

TEST(Convolution, KeepsAnInfinityToTheWindowsThatHoldIt) {
  Builder b;
  const Graph graph = graph_of(
      {b.add(Conv{plain_sliding({3, 3})}, {input(b, {1, 12, 12, 16}), weights(b, {144, 16})})});
  std::vector<Tensor> inputs = random_inputs(graph);
  inputs[0].mutable_elements<float>()[1000] = INFINITY;
  expect_reference_results(graph, inputs);
}

TEST(Convolution, IsDepthwiseWithTheCommonWindowsAlongLinesOfAnyLength) {
  for_each_draw(30, [](Builder& b, Draw& draw) {
    const int64_t side = draw.among({3, 3, 5, 7});
    Conv op = {plain_sliding({side, side}), draw.among({8, 16, 27, 40})};
    op.sliding.strides[1] = draw.among({1, 1, 2});
    op.sliding.pads.assign(4, side / 2);
    const Value x = input(b, {1, 3, draw.among({6, 7, 8, 9, 10, 23}), op.groups});
    expect_reference_results(graph_of({convolved(draw, x, op, op.groups)}));
  });
}

TEST(Product, OfShortOrFewRowsKeepsNanThroughItsBounds) {
  for_each_draw(40, [](Builder& b, Draw& draw) {
    const int64_t depth = draw.among({1, 8, 27, 300});
    const Value wide = input(b, {draw.among({1, 1, 3}), draw.among({1, 2, 50}), 2 * depth});
    const Value x = slice(wide, {2, 0, depth, draw.among({1, 2})});
    const Value sums = matmul(x, weights(b, {depth, draw.among({1, 8, 24, 70, 200})}));
    const Graph graph = graph_of({with_epilogue(draw, sums)});
    std::vector<Tensor> inputs = random_inputs(graph);
    if (draw.among({0, 0, 1}) == 1) inputs[0].mutable_elements<float>()[0] = NAN;
    expect_reference_results(graph, inputs);
  });
}

TEST(Product, OfDoublesAndIntegersHasAKernel) {
  using enum DType;
  for (const DType dtype : {kF64, kI8, kU16, kI32, kI64}) {
    Builder b;
    const Value a = input(b, {2, 70, 65}, dtype);
    const Value shared = b.constant(random_tensor({65, 3}, 1, dtype, -100, 100));
    const Value batched = matmul(a, swap_last_axes(input(b, {2, 67, 65}, dtype)));
    expect_reference_results(graph_of({matmul(a, shared), batched + batched}),
                             {random_tensor({2, 70, 65}, 2, dtype, -1e5, 1e5),
                              random_tensor({2, 67, 65}, 3, dtype, -1e5, 1e5)},
                             1e-12);
  }
}

TEST(Pool, SkipsThePaddingAndKeepsNan) {
  for_each_draw(50, [](Builder& b, Draw& draw) {
    const Pool op = {draw.among({0, 1}) == 0 ? kAdd : kMax, draw.sliding()};
    const Value x = draw.image(b, op.sliding, draw.among({0, 1, 5, 8, 20, 77, 270}));
    const Graph graph = graph_of({with_epilogue(draw, b.add(op, {x}))});
    std::vector<Tensor> inputs = random_inputs(graph);
    if (inputs[0].size() > 0) inputs[0].mutable_elements<float>()[inputs[0].size() / 2] = NAN;
    expect_reference_results(graph, inputs);
  });
}

TEST(Pool, SumsAWholeAxisAccuratelyEvenIfItIsLongOrEmpty) {
  for (const int64_t size : {0, 1, 256, 257, 100000}) {
    Builder b;
    const Graph graph =
        graph_of({applied(Pool{kAdd, plain_sliding({size})}, input(b, {1, size, 9}))});
    expect_reference_results(graph, {random_tensor({1, size, 9}, 1, DType::kF32, 0.1, 0.1)});
  }
}

TEST(Resample, TakesAnyAxisAndIndicesOutOfRange) {
  for_each_draw(60, [](Builder& b, Draw& draw) {
    Value x = input(b, {draw.among({1, 2}), draw.among({1, 7, 40}), draw.among({1, 5, 30}),
                        draw.among({1, 3, 8, 21, 150})});
    if (draw.among({0, 0, 1}) == 1) x = channels_last(x);
    const int64_t axis = draw.among({0, 1, 1, 2, 2, 3});
    const Extents shape = {draw.among({0, 1, 4, 19, 19}), draw.among({1, 2, 5})};
    const auto size = static_cast<double>(x.dim(axis).constant());
    const Value indices = b.constant(random_tensor(shape, 1, DType::kI64, -2, size + 2));
    const Value y = b.add(Resample{axis}, {x, indices, input(b, to_shape(shape))});
    expect_reference_results(graph_of({with_epilogue(draw, y)}));
  });
}

}  // namespace
}  // namespace quench
