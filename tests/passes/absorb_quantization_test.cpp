// Lowered graphs against the reference evaluator on the graph with Quantize and Dequantize.
#include "passes/quantized/absorb_quantization.h"

#include "cpu/draw.h"
#include "cpu/reference_results.h"

namespace quench {
namespace {

using enum DType;
using enum ScalarOp;

// With one constant scale and zero point.
template <class Kind>
Value encoded(Value x, double scale, double zero_point, DType dtype = kU8) {
  Builder& b = x.builder();
  const Shape ones(x.rank(), 1);
  return b.add(Kind{Extents(x.rank(), 0)}, {x, reshape(b.scalar(kF32, scale), ones),
                                            reshape(b.scalar(dtype, zero_point), ones)});
}

Value stored_weights(Builder& b, int64_t depth, int64_t columns, DType dtype = kI8) {
  return b.add(Dequantize{{0, 1}},
               {b.constant(random_tensor({depth, columns}, 1, dtype, -20, 20)),
                b.constant(cast(random_tensor({1, columns}, 2, kI8, 1, 3), kF32)) / 64,
                b.constant(Tensor(dtype, {1, columns}))});
}

int64_t anchors_on(const Graph& graph, DType activations) {
  return std::ranges::count_if(graph.nodes, [&](const Node& node) {
    return is_anchor(node.op) && graph.type(node.inputs[0]).dtype == activations;
  });
}

void expect_same_results(const Graph& graph, double tolerance) {
  std::vector<Tensor> inputs;
  for (const Node* node : graph.inputs()) {
    const Input& input = *node->as<Input>();
    inputs.push_back(random_tensor(evaluate(input.shape, {}), node->output, input.dtype,
                                   input.dtype == kI8 ? -128 : 1, input.dtype == kF32 ? 2 : 200));
  }
  expect_reference_results(graph, inputs, tolerance);
}

// Of either sign, with one scale and zero point, or one for each sample; constant or not.
Value any_activations(Builder& b, Draw& draw, const Shape& shape) {
  const DType dtype = draw.among({0, 0, 1}) == 0 ? kU8 : kI8;
  const Value q = input(b, shape, dtype);
  Extents blocks(shape.size(), 0);
  Extents sizes(shape.size(), 1);
  blocks[0] = draw.among({0, 1});
  if (blocks[0] == 1) sizes[0] = shape[0].constant();
  const auto parameter = [&](DType type) {
    return draw.among({0, 1}) == 0 ? input(b, to_shape(sizes), type)
                                   : b.constant(random_tensor(sizes, 3, type, 1, 100));
  };
  const Value scale = parameter(kF32);
  return b.add(Dequantize{blocks}, {q, scale, parameter(dtype)});
}

// Of either sign, with one scale or one for each column, and perhaps zero points.
Value any_weights(Builder& b, Draw& draw, int64_t depth, int64_t columns, bool may_be_shifted) {
  const bool is_signed = draw.among({0, 1}) == 1;
  const DType dtype = is_signed ? kI8 : kU8;
  const double middle = is_signed ? 0 : 128;
  const int64_t block = draw.among({0, 1});
  const Extents sizes = {1, block == 1 ? columns : 1};
  const double shift = may_be_shifted ? static_cast<double>(draw.among({0, 30})) : 0;
  return b.add(Dequantize{{0, block}},
               {b.constant(random_tensor({depth, columns}, 4, dtype, middle - 130, middle + 130)),
                b.constant(random_tensor(sizes, 5, kF32, 0.1, 1)),
                b.constant(random_tensor(sizes, 6, dtype, middle - shift, middle + shift))});
}

TEST(AbsorbQuantization, MakesIntegerProductsOfAnySignsAndZeroPoints) {
  for_each_draw(30, [](Builder& b, Draw& draw) {
    const Value x = any_activations(b, draw, {3, 5, 20});
    const Graph graph = graph_of({matmul(x, any_weights(b, draw, 20, 7, true))});
    EXPECT_EQ(anchors_on(absorb_quantization(graph), kU8), 1);
    expect_same_results(graph, 1e-5);
  });
}

TEST(AbsorbQuantization, PadsConvolutionsWithAnyZeroPoint) {
  for_each_draw(40, [](Builder& b, Draw& draw) {
    const int64_t pad = draw.among({0, 1, 1});
    const Conv op = {{{3, 2}, {1, 2}, {1, 1}, {pad, pad, 2 * pad, 0}}, draw.among({1, 1, 2, 4})};
    const Value x = any_activations(b, draw, {2, 5, 6, 4});
    const Value w = any_weights(b, draw, 24 / op.groups, 4, op.groups == 1);
    const Graph graph = graph_of({b.add(op, {x, w})});
    EXPECT_GE(anchors_on(absorb_quantization(graph), kU8), 1);
    expect_same_results(graph, 1e-5);
  });
}

TEST(AbsorbQuantization, ComputesInFloatWhatHasNoIntegerKernel) {
  for_each_draw(8, [](Builder& b, Draw& draw) {
    const Value x = any_activations(b, draw, {2, 9, 4});
    const Conv depthwise = {plain_sliding({3}), 4};
    const Value filtered = b.add(depthwise, {x, any_weights(b, draw, 3, 4, true)});
    const Value of_floats = matmul(input(b, {5, 8}), any_weights(b, draw, 8, 20, true));
    expect_same_results(graph_of({filtered, of_floats, matmul(x, swap_last_axes(x))}), 1e-5);
  });
}

TEST(AbsorbQuantization, MultipliesFp8AndWeightsAloneAsTheyAreStored) {
  Builder b;
  const Value x = input(b, {5, 24});
  const Value rounded = encoded<Dequantize>(encoded<Quantize>(x, 0.25, 0, kE4M3), 0.25, 0, kE4M3);
  const Graph graph = graph_of(
      {matmul(rounded, stored_weights(b, 24, 9, kE4M3)), matmul(x, stored_weights(b, 24, 9))});
  const Graph absorbed = absorb_quantization(graph);
  EXPECT_EQ(anchors_on(absorbed, kE4M3), 1);
  for (const Node& node : absorbed.nodes) {
    if (node.as<MatMul>() == nullptr) continue;
    EXPECT_EQ(size_of(absorbed.type(node.inputs[1]).dtype), 1);
  }
  expect_same_results(graph, 1e-5);
}

// Scales are powers of two, so that moving them changes no bit.
TEST(AbsorbQuantization, StoresOnlyBytesBetweenConvolutionsPoolsAndResidualSums) {
  for (const double zero_point : {0, 37}) {
    Builder b;
    const auto through_bytes = [&](Value x) {
      return encoded<Dequantize>(encoded<Quantize>(x, 0.125, zero_point), 0.125, zero_point);
    };
    const Sliding same = {{3, 3}, {1, 1}, {1, 1}, {1, 1, 1, 1}};
    const auto convolved = [&](Value x) {
      const Value bias = b.constant(cast(random_tensor({8}, 3, kI8, -9, 9), kF32));
      return b.add(Conv{same}, {x, stored_weights(b, 72, 8)}) + bias;
    };
    const Value x = encoded<Dequantize>(input(b, {1, 6, 5, 8}, kU8), 1.0 / 32, 100);
    const Value pooled =
        through_bytes(applied(Pool{kMax, same}, through_bytes(clamp(convolved(x), 0, 6))));
    const Value sum = convolved(pooled) + pooled;
    const Graph graph =
        graph_of({encoded<Quantize>(map(kMax, sum, filled(sum, 0)), 0.25, zero_point)});
    const Plan plan = plan_of(graph);
    EXPECT_EQ(plan.steps.size(), 3);
    for (const Step& step : plan.steps) {
      const Program& program = step.definition->program;
      ASSERT_EQ(program.stores.size(), 1);
      EXPECT_EQ(program.instructions[program.stores[0]].dtype, kU8);
    }
    expect_same_results(graph, 0);
  }
}

TEST(AbsorbQuantization, MovesFactorsAheadOfBoundsUnlessOneIsNegative) {
  for (const std::vector<double>& factors :
       {std::vector{0.5, 4.0, 2.0}, {0.25, 0.25, 0.25}, {0.5, -1.0, 2.0}}) {
    for (const double low : {0.0, -3.0}) {
      Builder b;
      const Value x = encoded<Dequantize>(input(b, {40, 3}, kU8), 0.125, 100);
      const Value y = clamp(x, low, 6) * b.constant(tensor_of(kF32, {3}, factors));
      const Graph graph = graph_of({encoded<Quantize>(y, 0.25, 20)});
      const int64_t multiplies =
          std::ranges::count_if(absorb_quantization(graph).nodes, [](const Node& node) {
            return node.as<Map>() != nullptr && node.as<Map>()->op == kMultiply;
          });
      EXPECT_EQ(multiplies, factors[1] < 0 ? 2 : 1);
      expect_same_results(graph, 0);
    }
  }
}

TEST(AbsorbQuantization, RequantizesOnlyThePiecesThatHaveAnotherScale) {
  Builder b;
  const Value kept = encoded<Dequantize>(input(b, {4, 6}, kU8), 0.5, 9);
  const Value other = encoded<Dequantize>(input(b, {4, 3}, kU8), 0.25, 70);
  const Graph graph =
      graph_of({encoded<Quantize>(swap_last_axes(concat({{kept, other}}, 1)), 0.5, 9)});
  EXPECT_EQ(count_of<Cast>(absorb_quantization(graph)), 2);
  expect_same_results(graph, 0);
}

TEST(AbsorbQuantization, DequantizesOnlyTheRowsThatAreLookedUp) {
  for (const Extents& blocks : {Extents{0, 0}, Extents{1, 0}, Extents{0, 1}}) {
    Builder b;
    const Extents sizes = {blocks[0] == 1 ? 200 : 1, blocks[1] == 1 ? 6 : 1};
    const Value table =
        b.add(Dequantize{blocks}, {b.constant(random_tensor({200, 6}, 1, kI8, -99, 99)),
                                   b.constant(random_tensor(sizes, 2)),
                                   b.constant(random_tensor(sizes, 3, kI8, -9, 9))});
    const Graph graph = graph_of({gather(table, input(b, {2, 3}, kI64), 0)});
    const Graph absorbed = absorb_quantization(graph);
    EXPECT_FALSE(std::ranges::any_of(absorbed.values, [](const Graph::ValueInfo& value) {
      return value.type == Type{kF32, {200, 6}};
    }));
    expect_same_results(graph, 1e-6);
  }
}

}  // namespace
}  // namespace quench
