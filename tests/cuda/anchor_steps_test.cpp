// Steps around a MatMul or an Attention.
#include "cuda/step_cases.h"
#include "passes/lower_precision.h"

namespace quench::cuda {
namespace {

using enum DType;
using enum ScalarOp;

Dim m() { return Dim::symbol("m"); }
Dim n() { return Dim::symbol("n"); }

Value constant(Builder& b, const Extents& shape, DType dtype) {
  const double limit = dtype == kI8 ? 127 : 1;
  return b.constant(random_tensor(shape, b.graph().values.size(), dtype, -limit, limit));
}

Value multiply(Value a, Value w, int64_t zero_point = 0) {
  return a.builder().add(MatMul{.summing = {zero_point, is_float(a.dtype())}}, {a, w});
}

Value to_byte(Value x) { return cast(map(kRound, x / 0.03) + 101, kU8); }

// x w with a scale for each row and column, a bias, GELU and a residual, in three types.
StepCase layer(DType left, DType right, int64_t depth, int64_t columns, bool tf32 = false) {
  const auto graph = [=](Builder& b) {
    const double scale = (right == kI8 ? 0.01 : 1) * (left == kU8 ? 0.01 : 1);
    const Value sums =
        multiply(input(b, {m(), depth}, left), constant(b, {depth, columns}, right), 117);
    const Value scaled = cast(sums, kF32) * input(b, {m(), 1}) * (weights(b, {columns}) * scale);
    const Value y = applied(Gelu{}, scaled + weights(b, {columns})) +
                    cast(input(b, {m(), columns}, kBF16), kF32);
    return left == kF32 ? graph_of({y})
                        : graph_of({cast(y, kBF16), to_byte(y), cast(y / 0.3, kE4M3)});
  };
  std::vector<Bindings> sizes = {{{"m", 141}}, {{"m", 3}}};
  if (size_of(right) < size_of(left)) sizes.push_back({{"m", 27}});
  return {fmt::format("{}_by_{}_{}x{}{}", name_of(left), name_of(right), depth, columns,
                      tf32 ? "_tf32" : ""),
          graph, sizes,
          tf32 || left == kE4M3 ? 2e-3
          : left == kF32        ? 1e-5
                                : 2e-4,
          tf32};
}

std::vector<StepCase> product_cases() {
  const std::vector<Bindings> sizes = {
      {{"m", 70}, {"n", 67}}, {{"m", 1}, {"n", 528}}, {{"m", 2}, {"n", 0}}};
  return {
      layer(kBF16, kBF16, 136, 96),
      layer(kF16, kF16, 77, 33),
      layer(kE4M3, kE4M3, 272, 64),
      layer(kU8, kI8, 200, 128),
      layer(kU8, kI8, 9, 10),
      layer(kBF16, kI8, 2096, 40),
      layer(kF16, kI8, 4160, 17),
      layer(kF16, kE4M3, 80, 48),
      layer(kF32, kI8, 64, 100),
      layer(kF32, kF32, 132, 130),
      layer(kF32, kF32, 132, 64, true),
      layer(kF32, kBF16, 64, 64, true),
      {"into_slabs_with_a_repeated_residual",
       [](Builder& b) {
         const Value x = input(b, {m(), 49, 64}, kBF16);
         const auto piece = [&](int64_t columns) {
           return cast(multiply(x, constant(b, {64, columns}, kBF16)) + weights(b, {49, columns}),
                       kBF16);
         };
         return graph_of({concat({{input(b, {m(), 1, 64}, kBF16), piece(64)}}, 1),
                          concat({{piece(6), piece(32)}}, 2)});
       },
       {{{"m", 3}}}},
      {"of_views",
       [](Builder& b) {
         const Value x = input(b, {m(), 32, 48}, kF16);
         return graph_of({multiply(slice(x, {1, 0, 1}), constant(b, {48, 16}, kF16)),
                          multiply(slice(x, {1, 1, 31}), constant(b, {48, 16}, kF16)),
                          multiply(swap_last_axes(x), input(b, {32, 24}, kF16))});
       },
       {{{"m", 5}}}},
      {"in_batches",
       [](Builder& b) {
         const Value x = transpose(input(b, {2, m(), 3, n()}), {0, 2, 1, 3});
         const Value y = input(b, {4, n(), m()});
         return graph_of({matmul(x, swap_last_axes(x)) * 0.5, matmul(x, input(b, {3, n(), 8})),
                          matmul(swap_last_axes(y), input(b, {4, n(), 12}))});
       },
       sizes},
      {"of_wide_types_and_integers",
       [](Builder& b) {
         for (const DType dtype : {kF64, kI64, kI32, kI16, kF16}) {
           b.output(std::string(name_of(dtype)),
                    matmul(input(b, {m(), n()}, dtype), swap_last_axes(input(b, {5, n()}, dtype))));
         }
         return graph_of(
             {multiply(input(b, {m(), n()}, kU8), swap_last_axes(input(b, {6, n()}, kI8)), 3)});
       },
       sizes, 1e-5},
  };
}

struct Heads {
  DType dtype = kBF16;
  int64_t key_size = 64;
  int64_t value_size = 64;
  quench::Attention op = {.scale = 0.3};
  std::function<std::vector<Value>(Builder&)> masks = {};
};

// Four heads of queries share two of keys, and the result is quantized.
StepCase attention(std::string name, const Heads& heads,
                   std::vector<Bindings> sizes = {{{"m", 70}, {"n", 150}},
                                                  {{"m", 1}, {"n", 301}}}) {
  const auto graph = [=](Builder& b) {
    const auto by_head = [&](const Dim& tokens, int64_t count, int64_t size) {
      return transpose(input(b, {2, tokens, count, size}, heads.dtype), {0, 2, 1, 3});
    };
    std::vector<Value> operands = {by_head(m(), 4, heads.key_size), by_head(n(), 2, heads.key_size),
                                   by_head(n(), 2, heads.value_size)};
    const Shape scores = {2, 4, m(), n()};
    for (const Value mask : heads.masks ? heads.masks(b) : std::vector<Value>())
      operands.push_back(broadcast_to(mask, scores));
    const Value y = reshape(cast(b.add(heads.op, operands), kF32), {2, m(), 4 * heads.value_size});
    return graph_of(
        {heads.dtype == kF32 ? y : cast(y * weights(b, {4 * heads.value_size}) / 0.1, kF16)});
  };
  const bool tf32 = name.ends_with("tf32");
  return {std::move(name), graph, std::move(sizes), heads.dtype == kF32 && !tf32 ? 1e-5 : 1e-2,
          tf32};
}

Value half_hidden(Value x, double hidden) {
  return select(map(kLess, x, filled(x, 0)), filled(x, hidden), filled(x, 0));
}

Graph causal_attention(Builder& b) {
  std::vector<double> mask;
  for (int i = 0; i < 150 * 160; ++i) mask.push_back(i % 160 <= i / 160 + 10 ? 0 : -3e38);
  const Value keys = input(b, {1, 2, 160, 32}, kF16);
  return graph_of({b.add(quench::Attention{},
                         {swap_last_axes(input(b, {1, 2, 32, 150}, kF16)), keys, keys,
                          broadcast_to(b.constant(floats({150, 160}, mask)), {1, 2, 150, 160})})});
}

std::vector<StepCase> attention_cases() {
  const auto two_masks = [](Builder& b) {
    return std::vector{input(b, {4, m(), n()}), half_hidden(input(b, {2, 1, 1, n()}), -1e4)};
  };
  const auto hidden_queries = [](Builder& b) {
    return std::vector{half_hidden(input(b, {m(), 1}), -HUGE_VAL)};
  };
  return {attention("plain", {}),
          attention("two_masks",
                    {.dtype = kF16, .key_size = 16, .value_size = 128, .masks = two_masks}),
          attention("capped_and_replaced",
                    {.op = {.scale = 2, .mask_replaces = true, .softcap = 3}, .masks = two_masks}),
          attention("hidden_queries", {.op = {.nan_to_zero = true}, .masks = hidden_queries}),
          attention("f32", {.dtype = kF32, .masks = two_masks}),
          attention("f32_of_128_and_24", {.dtype = kF32, .key_size = 128, .value_size = 24}),
          attention("tf32", {.dtype = kF32, .key_size = 40, .value_size = 128}),
          attention("odd_sizes", {.key_size = 26, .value_size = 13, .masks = two_masks}),
          attention("large_heads", {.key_size = 26, .value_size = 130, .masks = two_masks}),
          {"causal_and_transposed", causal_attention, {{}}, 1e-2}};
}

QUENCH_CHECK_STEPS(Products, product_cases());
QUENCH_CHECK_STEPS(Attention, attention_cases());

TEST(ProductSteps, GetTheirPatchesFromOneStepAndStoreHalvesBehindAToken) {
  Builder b;
  const Value image = transpose(input(b, {m(), 3, 8, 8}), {0, 2, 3, 1});
  const Value patches =
      b.add(Conv{{{4, 4}, {4, 4}, {1, 1}, {0, 0, 0, 0}}}, {image, weights(b, {48, 16})});
  const Value token = broadcast_to(weights(b, {1, 1, 16}), {m(), 1, 16});
  const Value tokens = concat({{token, reshape(patches, {m(), 4, 16})}}, 1) + weights(b, {5, 16});
  const Graph graph = graph_of({matmul(applied(LayerNorm{}, tokens), weights(b, {16, 16}))});
  std::vector<DType> stored;
  for (const Step& step : gpu_plan(lower_precision(frozen(graph), kBF16)).steps) {
    const Program& program = step.definition->program;
    for (const int store : program.stores) stored.push_back(program.instructions[store].dtype);
  }
  // Patches, their product, the token, the norm and the last product.
  EXPECT_EQ(stored, (std::vector{kBF16, kBF16, kBF16, kBF16, kF32}));
}

TEST(AttentionSteps, TakeTheirEpilogueAndSkipWhatACausalMaskHides) {
  Builder plain;
  EXPECT_EQ(gpu_plan(attention("", {}).graph(plain)).steps.size(), 1);
  Builder causal;
  const Plan plan = gpu_plan(causal_attention(causal));
  const std::string text =
      step_candidates({plan.steps.back().definition, {}, typical_gpu(90)})[0].sources[0].text;
  EXPECT_NE(text.find("kCausal = true"), std::string::npos);
}

}  // namespace
}  // namespace quench::cuda
