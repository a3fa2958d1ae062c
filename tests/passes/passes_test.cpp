// Each rewrite applies where it should, leaves look-alikes alone, and keeps the result.
#include <gmock/gmock.h>

#include "ir/rebuild.h"
#include "passes/affine_rules.h"
#include "passes/expose_products.h"
#include "passes/merge_products.h"
#include "passes/narrow_rows.h"
#include "passes/quantized/absorb_quantization.h"
#include "passes/view_rules.h"
#include "passes/widen_halves.h"
#include "support/rewriting.h"

namespace quench {
namespace {

using enum ScalarOp;
using testing::ElementsAre;

// The shapes of the products' results, in order.
std::vector<std::string> product_shapes(const Graph& graph) {
  std::vector<std::string> shapes;
  for (const Node& node : graph.nodes) {
    if (is_any<MatMul, Attention>(node.op))
      shapes.push_back(to_string(graph.type(node.output).shape));
  }
  return shapes;
}

TEST(Gather, InOrderIsAViewAndInAnyOtherStaysALookup) {
  const Dim tokens = Dim::symbol("tokens");
  for (const auto& [row_step, column_step, lookups] :
       {std::tuple<Dim, Dim, int>(tokens, 1, 0), {1, tokens, 1}, {0, 1, 1}, {tokens, 0, 1}}) {
    Builder b(Builder::Mode::kVerbatim);
    const Value table = reshape(input(b, {2, tokens, tokens}), {2, tokens * tokens});
    const Value indices = reshape(b.add(Iota{tokens}), {tokens, 1, 1}) * size_value(b, row_step) +
                          b.add(Iota{tokens}) * size_value(b, column_step);
    const Graph graph = graph_of({gather(table, broadcast_to(indices, {tokens, 2, tokens}), 1)});
    EXPECT_EQ(count_of<Gather>(checked(graph, apply_rules(graph, {}))), lookups);
  }
}

Value affine_norm(Value x) {
  const Value gained = applied(LayerNorm{}, x) * weights(x.builder(), {x.dim(-1).constant()});
  return gained + weights(x.builder(), {x.dim(-1).constant()});
}

TEST(AffineRules, FoldIntoANormThatHasOneUser) {
  for (const bool is_shared : {false, true}) {
    for (const auto rule : {fold_scale_into_norm, fold_norm_gain_into_weights}) {
      Builder b;
      const Value x = input(b, {tokens(), 6});
      const Value norm = affine_norm(x);
      const Value y =
          rule == fold_scale_into_norm ? norm * weights(b, {6}) : matmul(norm, weights(b, {6, 3}));
      EXPECT_THAT(verdicts(rule, {y, is_shared ? norm : x}),
                  is_shared ? declines("also used") : applies());
    }
  }
}

TEST(AffineRules, MergeBiasesOnlyAlongColumns) {
  for (const bool is_per_row : {false, true}) {
    Builder b;
    const Value y = matmul(input(b, {3, 6}), weights(b, {6, 3}));
    const Value biased = y + weights(b, {3});
    const Value second = weights(b, is_per_row ? Extents{3, 1} : Extents{3});
    EXPECT_EQ(verdicts(merge_biases, {second + biased}).size(), is_per_row ? 0 : 1);
  }
}

TEST(MergeTransposes, NeedsAReshapeThatOnlyJoinsAxes) {
  for (const bool joins : {true, false}) {
    Builder b;
    const Value x = transpose(input(b, {2, tokens(), 3, 4}), {0, 2, 1, 3});
    const Value y =
        swap_last_axes(reshape(x, joins ? Shape{6, tokens(), 4} : Shape{4, tokens(), 6}));
    EXPECT_EQ(verdicts(merge_transposes, {y}).size(), joins ? 1 : 0);
  }
}

TEST(ComputeBeforeView, MovesAConstantOpUnlessTheViewIsShared) {
  for (const bool is_shared : {false, true}) {
    Builder b;
    const Value x = input(b, {tokens(), 6});
    const Value view = swap_last_axes(matmul(x, weights(b, {6, 4})));
    const Value y = view + weights(b, {4, 1});
    EXPECT_EQ(verdicts(compute_before_view, {y, is_shared ? view : x}).size(), is_shared ? 0 : 1);
  }
}

TEST(ExposeProducts, PutsWeightsOnTheRight) {
  Builder b;
  const Value x = input(b, {2, 3, 8, 8});
  const Value patches = b.add(Conv{{{4, 4}, {4, 4}, {1, 1}, {0, 0, 0, 0}}},
                              {transpose(x, {0, 2, 3, 1}), weights(b, {48, 5})});
  const Graph graph = after(expose_products, {patches, matmul(weights(b, {7, 8}), x)});
  EXPECT_EQ(count_of<MatMul>(graph), 2);
  for (const Node& node : graph.nodes) {
    if (node.as<MatMul>() == nullptr) continue;
    EXPECT_NE(graph.producer(node.inputs[1]).as<Const>(), nullptr);
  }
}

TEST(WidenHalves, ComputesInFloatAndKeepsTheOutputType) {
  Builder b;
  const Value x = input(b, {2}, DType::kF16);
  const Graph graph = widen_halves(graph_of({x * x / x}));
  // The squares are beyond the range of f16.
  const Tensor large = tensor_of(DType::kF16, {2}, {{1000.0, -2048.0}});
  EXPECT_TRUE(identical(evaluate(graph, {{large}})[0], large));
}

TEST(MergeProducts, JoinsSiblingsThatHaveAtMostABias) {
  Builder b;
  const Value x = input(b, {tokens(), 6});
  const Value first = matmul(x, weights(b, {6, 4}));
  const Value second = matmul(x, weights(b, {6, 3}));
  const Value curved = applied(Gelu{}, matmul(x, weights(b, {6, 2})));
  const Graph graph = after(
      merge_products, {swap_last_axes(first + weights(b, {4})), swap_last_axes(second), curved});
  EXPECT_THAT(product_shapes(graph), ElementsAre("[tokens, 7]", "[tokens, 2]"));
}

TEST(NarrowRows, StopsAtValuesThatAreReadWholeAndAtOpsAlongTheAxis) {
  for (const int form : {0, 1, 2}) {
    Builder b;
    const Value x = input(b, {tokens(), 6});
    const Value first = matmul(x, weights(b, {6, 4}));
    const Value hidden = form == 2 ? along_axes(first, {0}, Softmax{}) : affine_norm(first);
    const Value rows = slice(matmul(hidden, weights(b, {4, 3})), {0, tokens() - 1, 2, -2});
    EXPECT_THAT(product_shapes(after(narrow_rows, {rows, form == 1 ? first : x})),
                ElementsAre(form == 0 ? "[2, 4]" : "[tokens, 4]", "[2, 3]"));
  }
}

Value transformer_block(Value x) {
  Builder& b = x.builder();
  const auto linear = [&](Value from, int64_t columns) {
    const Value y = matmul(from, weights(b, {from.dim(-1).constant(), columns}));
    return y + weights(b, {columns});
  };
  const Value norm = affine_norm(x);
  const auto heads = [&] {
    return transpose(reshape(linear(norm, 8), {2, tokens(), 2, 4}), {0, 2, 1, 3});
  };
  const Value q = heads();
  const Value shares = applied(Softmax{}, matmul(q, swap_last_axes(heads())) / 2);
  x = x + linear(reshape(transpose(matmul(shares, heads()), {0, 2, 1, 3}), x.shape()), 8);
  return x + linear(applied(Gelu{}, linear(affine_norm(x), 20)), 8);
}

TEST(Freeze, ComputesOnlyTheFirstTokenOfAClassifiersLastBlock) {
  Builder b;
  const Graph graph = graph_of({slice(transformer_block(input(b, {2, tokens(), 8})), {1, 0, 1})});
  EXPECT_THAT(product_shapes(checked(graph, frozen(graph))),
              ElementsAre("[2, 1, 8]", "[2, tokens, 16]", "[2, 1, 2, 4]", "[2, 1, 8]", "[2, 1, 20]",
                          "[2, 1, 8]"));
}

TEST(Fuse, MakesNineStepsOfAnInt8TransformerBlock) {
  Builder b;
  Pipeline pipeline(graph_of({transformer_block(input(b, {2, tokens(), 8}))}));
  freeze(pipeline);
  pipeline.run("quantize", [](const Graph& graph) {
    return rebuild(graph, [](Builder& /*b*/, const Node& node, std::span<const Value> operands) {
      if (node.as<MatMul>() == nullptr) return Value();
      return quantized_product(operands[0], operands[1].as<Const>()->stored, true);
    });
  });
  fold_affine(pipeline);
  const Graph graph = pipeline.finish();
  const Plan plan = plan_of(graph);
  std::vector<std::string> steps;
  for (const Step& step : plan.steps) steps.push_back(summary_of(step.definition->program));
  const std::string norm = "layer_norm, multiply, add, row_scale, quantize";
  const std::string quantize = "row_scale, quantize";
  const std::string linear = "matmul, cast, multiply, multiply, add";
  EXPECT_THAT(steps, ElementsAre(norm, linear, "attention", quantize, linear + ", add", norm,
                                 linear + ", gelu", quantize, linear + ", add"));
  const std::vector<Tensor> inputs = random_inputs(graph, {{"tokens", 5}});
  EXPECT_TRUE(are_close(run_plan(plan, inputs), evaluate(graph, inputs), 1e-2));
}

TEST(AbsorbQuantization, MultipliesIntegersOnlyWhereScalesAreConstantAlongTheDepth) {
  for (const Extents& blocks : {Extents{0, 1}, {0, 0}, {4, 1}, {1, 0}, {0, 2}}) {
    for (const int zero_point : {0, 3}) {
      SCOPED_TRACE(to_string(blocks) + std::to_string(zero_point));
      Builder b;
      const Value rows =
          quantized_product(input(b, {tokens(), 8}), random_tensor({8, 6}, 1), false).operand(0);
      const Extents shape = {blocks[0] == 0 ? 1 : 8 / blocks[0],
                             blocks[1] == 0 ? 1 : 6 / blocks[1]};
      const Value w =
          b.add(Dequantize{blocks},
                {b.constant(random_tensor({8, 6}, 1, DType::kI8, -99, 99)), weights(b, shape),
                 broadcast_to(b.scalar(DType::kI8, zero_point), to_shape(shape))});
      const Graph graph = graph_of({matmul(rows, w)});
      EXPECT_EQ(count_of<Dequantize>(checked(graph, absorb_quantization(graph))), 0);
      const Plan plan = plan_of(graph);
      EXPECT_EQ(precision_of(plan.steps.back().definition->program) == DType::kI8,
                blocks[0] == 0 && blocks[1] <= 1);
      const std::vector<Tensor> inputs = random_inputs(graph, {{"tokens", 5}});
      EXPECT_TRUE(are_close(run_plan(plan, inputs), evaluate(graph, inputs), 1e-2));
    }
  }
}

TEST(PackWeights, KeepsAPlainCopyForReadersThatAreNoProducts) {
  Builder b;
  const Value tied = weights(b, {6, 20});
  const Value y = matmul(input(b, {tokens(), 6}), tied);
  const Graph graph = graph_of({y, tied + input(b, {6, 20}), tied});
  const std::vector<Tensor> inputs = random_inputs(graph, {{"tokens", 5}});
  EXPECT_TRUE(are_close(run_plan(plan_of(graph), inputs), evaluate(graph, inputs)));
}

}  // namespace
}  // namespace quench
