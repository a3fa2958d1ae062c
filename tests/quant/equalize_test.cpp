// Cross-layer equalization keeps the results, and evens the channels out.
#include "quant/repairs/equalize.h"

#include "base/arrays.h"
#include "ir/windows.h"
#include "support/running.h"

namespace quench {
namespace {

using enum ScalarOp;
constexpr int64_t kChannels = 8;

// Channels whose sizes differ a thousandfold.
Value spread(Builder& b, const Extents& shape, double power) {
  std::vector<double> sizes;
  for (int64_t i = 0; i < kChannels; ++i)
    sizes.push_back(std::pow(1000, power * (i * 3 % 8 / 7.0 - 0.5)));
  return b.constant(tensor_of(DType::kF32, shape, sizes));
}

Value uneven_layer(Value x) {
  Builder& b = x.builder();
  const Value sizes = spread(b, {kChannels}, 1);
  return matmul(x, weights(b, {x.dim(-1).constant(), kChannels}) * sizes) +
         weights(b, {kChannels}) * sizes;
}

Value reader(Value x) {
  Builder& b = x.builder();
  const int64_t channels = x.dim(-1).constant();
  const Value matrix = weights(b, {channels, 5});
  return matmul(x, channels == kChannels ? matrix * spread(b, {kChannels, 1}, -1) : matrix);
}

Value relu(Value x) { return map(kMax, x, filled(x, 0)); }

Value convolved(Value x, int64_t groups) {
  Builder& b = x.builder();
  return b.add(Conv{{{3, 3}, {1, 1}, {1, 1}, {1, 1, 1, 1}}, groups},
               {x, weights(b, {9 * kChannels / groups, kChannels})});
}

struct Link {
  std::string name;
  std::function<Value(Value)> apply;
  bool passes_factors = true;
};

std::vector<Link> links() {
  const auto halves_swapped = [](Value x) {
    return concat({{slice(x, {3, 4, 4}), slice(x, {3, 0, 4})}}, 3);
  };
  return {
      {"relu", relu},
      {"relu6", [](Value x) { return clamp(x, 0, 6); }},
      {"leaky", [](Value x) { return map(kPrelu, x, filled(x, 0.1)); }},
      {"hardswish", [](Value x) { return x * clamp(x * (1.0 / 6) + 0.5, 0, 1); }},
      {"pool",
       [](Value x) { return applied(Pool{kMax, {{3, 3}, {1, 1}, {1, 1}, {1, 1, 1, 1}}}, x); }},
      {"depthwise", [](Value x) { return convolved(x, kChannels); }},
      {"residual", [](Value x) { return x + convolved(relu(x), kChannels); }},
      {"swaps", [=](Value x) { return halves_swapped(relu(halves_swapped(x))); }},
      {"gate",
       [](Value x) {
         const Value mean = along_axes(x, {1, 2}, Reduce{kAdd}) * 0.01;
         return x * map(kSigmoid, matmul(mean, weights(x.builder(), {kChannels, kChannels})));
       }},
      {"shuffle",
       [](Value x) {
         const Value pairs = reshape(x, {x.dim(0), x.dim(1), x.dim(2), 2, 4});
         return reshape(swap_last_axes(pairs), x.shape());
       },
       false},
      {"gather",
       [](Value x) {
         const Extents order = {1, 1, 0, 7, -1, 3, 4, 5};
         return gather(x, x.builder().constant(integer_tensor_of(DType::kI64, {8}, order)), 3);
       },
       false},
      {"grouped", [](Value x) { return convolved(x, 2); }, false},
      {"branches",
       [](Value x) { return slice(concat({{x, map(kTanh, uneven_layer(x))}}, 3), {3, 1, 8, 2}); },
       false},
      {"stacked", [](Value x) { return concat({{x, uneven_layer(x)}}, 1); }, false},
      {"tanh", [](Value x) { return map(kTanh, x); }, false},
      {"square", [](Value x) { return x * x * 0.01; }, false},
      {"from a constant", [](Value x) { return weights(x.builder(), {kChannels}) - x; }, false},
      {"norm", [](Value x) { return applied(LayerNorm{}, x); }, false},
  };
}

Value image(Builder& b) { return input(b, {2, Dim::symbol("height"), 3, 4}); }

// The largest channel of what the last product reads, over the smallest.
double unevenness(Graph graph, std::span<const Tensor> inputs) {
  graph.outputs[0].value = graph.producer(graph.outputs[0].value).inputs[0];
  const std::vector<double> values = to_doubles(evaluate(graph, inputs)[0]);
  std::array<double, kChannels> sizes = {};
  for (size_t i = 0; i < values.size(); ++i)
    sizes[i % kChannels] = std::max(sizes[i % kChannels], std::abs(values[i]));
  return std::ranges::max(sizes) / std::ranges::min(sizes);
}

TEST(Equalize, EvensChannelsOutThroughEachOpThatAllowsIt) {
  for (const Link& link : links()) {
    if (!link.passes_factors) continue;
    Builder b;
    const Graph graph = graph_of({reader(link.apply(uneven_layer(image(b))))});
    const std::vector<Tensor> inputs = random_inputs(graph, {{"height", 9}});
    EXPECT_LT(5 * unevenness(equalize(graph), inputs), unevenness(graph, inputs)) << link.name;
  }
}

TEST(Equalize, KeepsTheResultsOfRandomChains) {
  const std::vector<Link> all = links();
  std::mt19937 random(1);
  for (int trial = 0; trial < 150; ++trial) {
    Builder b;
    Value x = uneven_layer(image(b));
    Value side = image(b);
    std::string names;
    for (int step = 0; step < 3; ++step) {
      const Link& link = all[random() % all.size()];
      names += link.name + " ";
      x = link.apply(x);
      if (random() % 8 == 0) side = x;
    }
    const Value flat = reshape(x, {2, x.dim(1), 3 * kChannels});
    const Graph graph =
        graph_of({reader(x), reader(trial % 2 == 0 ? flat : swap_last_axes(x)), side});
    const std::vector<Tensor> inputs = random_inputs(graph, {{"height", 2}});
    ASSERT_TRUE(are_close(evaluate(equalize(graph), inputs), evaluate(graph, inputs), 1e-4))
        << names;
  }
}

TEST(Equalize, LeavesEvenLayersAlone) {
  Builder b;
  const Value hidden = relu(matmul(input(b, {3, 64}), weights(b, {64, 32})));
  const Graph graph = graph_of({matmul(hidden, weights(b, {32, 64}))});
  const Graph equalized = equalize(graph);
  const auto last_weights = [](const Graph& own) {
    return own.producer(own.producer(own.outputs[0].value).inputs[1]).as<Const>()->stored;
  };
  EXPECT_TRUE(identical(last_weights(equalized), last_weights(graph)));
}

}  // namespace
}  // namespace quench
