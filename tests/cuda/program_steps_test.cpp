// Steps without an anchor.
#include "cuda/step_cases.h"

namespace quench::cuda {
namespace {

using enum DType;
using enum ScalarOp;

Dim m() { return Dim::symbol("m"); }
Dim n() { return Dim::symbol("n"); }

Tensor edge_values(DType dtype) {
  if (!is_float(dtype)) {
    const Extents values = {0,   1,      -1,    2,         -2,        3,         7,
                            8,   31,     32,    63,        64,        127,       -128,
                            255, -32768, 65535, INT32_MIN, INT32_MAX, INT64_MIN, INT64_MAX};
    return integers({std::ssize(values)}, values, dtype);
  }
  const std::vector<double> values = {0,    -0.0,  0.5,   -0.5,     1,         -1,          1.5,
                                      -2.5, 3,     0.1,   -7,       255.9,     -129,        7e4,
                                      3e9,  -1e19, 1e-20, HUGE_VAL, -HUGE_VAL, std::nan("")};
  return tensor_of(dtype, {std::ssize(values)}, values);
}

// Every op that takes the type, on every pair of edge values, and every cast.
StepCase scalar_ops(DType dtype) {
  const Tensor values = edge_values(dtype);
  const auto graph = [=](Builder& b) {
    const Value all = input(b, {values.size()}, dtype);
    const Value y = broadcast_to(all, {values.size(), values.size()});
    Value x = swap_last_axes(y);
    // Each run of results reads a copy of its own, and so is one step.
    const auto put_out = [&](const Op& op, std::vector<Value> operands) {
      if (b.graph().outputs.size() % 14 == 0)
        x = map(kCopy,
                swap_last_axes(b.graph().outputs.empty() ? y : map(kCopy, swap_last_axes(x))));
      operands[operands.size() / 3] = x;
      b.output(std::to_string(b.graph().outputs.size()), b.add(op, operands));
    };
    for (int i = 0; i < static_cast<int>(kSelect); ++i) {
      const ScalarInfo& scalar = info(static_cast<ScalarOp>(i));
      if (scalar.function(dtype) != nullptr) put_out(Map{scalar.op}, std::vector(scalar.arity, y));
    }
    if (dtype == kF32) put_out(Gelu{}, {y});
    if (dtype == kF32) put_out(Gelu{true}, {y});
    put_out(Map{kSelect}, {cast(y, kBool), y, y});
    for (int i = 0; i <= static_cast<int>(kE4M3); ++i) put_out(Cast{static_cast<DType>(i)}, {y});
    return b.finish();
  };
  return {.name = fmt::format("every_op_on_{}", name_of(dtype)),
          .graph = graph,
          .tolerance = dtype == kF64 ? 1e-13 : 2e-6,
          .inputs = {values}};
}

Value quantized_by_rows(Value x, DType dtype) {
  Builder& b = x.builder();
  const Value scale = b.add(RowScale{.limit = dtype == kU8 ? 127.0 : 448.0}, {x});
  b.output("scale" + std::string(name_of(dtype)), scale);
  return b.add(Quantize{{1, 0}},
               {x, scale, broadcast_to(b.scalar(dtype, dtype == kU8 ? 128 : 0), scale.shape())});
}

std::vector<StepCase> row_cases() {
  const std::vector<Bindings> sizes = {{{"m", 37}, {"n", 197}},
                                       {{"m", 1}, {"n", 1}},
                                       {{"m", 3}, {"n", 0}},
                                       {{"m", 700}, {"n", 64}},
                                       {{"m", 2}, {"n", 20001}}};
  std::vector<StepCase> cases = {
      {"norm_and_quantize",
       [](Builder& b) {
         const Value x =
             applied(LayerNorm{}, cast(input(b, {m(), 768}, kBF16), kF32)) * weights(b, {768}) +
             weights(b, {768});
         return graph_of({cast(x, kBF16), quantized_by_rows(x, kU8), quantized_by_rows(x, kE4M3),
                          cast(x / 0.013, kE4M3)});
       },
       {{{"m", 5}}, {{"m", 301}}}},
      {"softmax_and_norm_of_any_length",
       [](Builder& b) {
         const Value x = input(b, {m(), n()}) * 9 + input(b, {n()});
         return graph_of({applied(Softmax{}, x), applied(LayerNorm{1e-3}, x),
                          cast(applied(Softmax{}, x * 2), kF16)});
       },
       sizes},
      {"rows_that_are_not_finite",
       [](Builder& b) {
         const Value x = map(kCopy, input(b, {5, 2}));
         return graph_of({quantized_by_rows(x, kU8), quantized_by_rows(x, kE4M3),
                          applied(Softmax{}, x), applied(LayerNorm{}, x), row_reduce(kMin, x),
                          row_reduce(kMax, x)});
       },
       {{}},
       1e-5,
       false,
       {floats({5, 2}, {0, 0, 1, std::nan(""), HUGE_VAL, 1, -HUGE_VAL, 1, -HUGE_VAL, -HUGE_VAL})}},
      {"rows_in_f64",
       [](Builder& b) {
         const Value x = applied(Gelu{}, applied(Gelu{true}, input(b, {9, 50}, kF64)));
         return graph_of({applied(Softmax{}, x), applied(LayerNorm{}, x)});
       },
       {{}},
       1e-13},
      {"chain_bounded_scales",
       [](Builder& b) { return graph_of({applied(RowScale{true}, input(b, {9, 100}))}); }},
      {"sums_down_columns",
       [](Builder& b) { return graph_of({along_axes(input(b, {3, m(), 10}), {1}, Reduce{kAdd})}); },
       sizes},
  };
  for (const DType dtype : {kF32, kBF16, kI8, kU16, kI64}) {
    cases.push_back({fmt::format("reductions_of_{}", name_of(dtype)),
                     [=](Builder& b) {
                       const Value x = map(kCopy, input(b, {m(), n()}, dtype));
                       return graph_of({row_reduce(kAdd, x), row_reduce(kMultiply, x),
                                        row_reduce(kMin, x), x - row_reduce(kMax, x)});
                     },
                     sizes});
  }
  return cases;
}

std::vector<StepCase> view_cases() {
  const std::vector<Bindings> sizes = {
      {{"m", 5}, {"n", 9}}, {{"m", 1}, {"n", 1}}, {{"m", 40}, {"n", 136}}};
  std::vector<StepCase> cases = {
      {"broadcasts_and_transposes",
       [](Builder& b) {
         const Value x = input(b, {m(), n(), 24});
         return graph_of({x * input(b, {n(), 1}) + input(b, {m(), 1, 24}), swap_last_axes(x) / 3,
                          cast(transpose(x, {2, 0, 1}), kBF16),
                          slice(x, {2, 3, 16}) - slice(x, {2, 23, 16, -1}),
                          slice(x, {2, 1, 3}) * weights(b, {3})});
       },
       sizes},
      {"gathers",
       [](Builder& b) {
         const Value indices = input(b, {m(), n()}, kI64);
         const Value rows = cast(gather(input(b, {4, 40}, kBF16), indices, 0), kF32);
         return graph_of({applied(LayerNorm{}, rows + input(b, {n(), 40})),
                          gather(input(b, {3, 5}), indices, 1),
                          gather(input(b, {2, 7, 3}, kU8), indices, 1),
                          gather(input(b, {6, 1}), indices, 0) * input(b, {8})});
       },
       sizes},
      {"pieces_of_concats",
       [](Builder& b) {
         const Value x = input(b, {m(), n(), 16}, kF16);
         const Value odd = slice(x, {2, 0, 3});
         return graph_of({concat({{odd * 2, x * 3, row_reduce(kMax, x), applied(Softmax{}, x)}}, 2),
                          concat({{x * 4, x * 5}}, 1),
                          concat({{flattened(odd * 6), flattened(x * 7)}}, 0)});
       },
       sizes, 2e-3},
      {"work_around_a_copy",
       [](Builder& b) {
         const Value x = transpose(cast(input(b, {m(), 6, n(), 4}) * 3, kF16), {0, 2, 1, 3});
         const Value rows = cast(reshape(x, {m() * n(), 24}), kF32);
         const Value other = reshape(swap_last_axes(input(b, {m(), 6, 4})), {m(), 24});
         return graph_of({rows, cast((other - weights(b, {24})) * 9, kE4M3)});
       },
       sizes},
      {"quantizing_with_one_scale",
       [](Builder& b) {
         const Value x = input(b, {m(), 48});
         const auto one = [&](DType dtype, double value) {
           return reshape(b.scalar(dtype, value), {1, 1});
         };
         return graph_of({b.add(Quantize{{0, 0}}, {x, one(kF32, 0.007), one(kU8, 101)}),
                          map(kFloor, map(kRound, x * 9) * 49 / 49)});
       },
       sizes},
  };
  for (unsigned seed = 0; seed < 16; ++seed) {
    cases.push_back(
        {fmt::format("random_{}", seed),
         [=](Builder& /*b*/) { return RandomGraph(seed).graph(Builder::Mode::kSimplify); },
         {{{"m", 5}, {"n", 8}}, {{"m", 1}, {"n", 3}}}});
  }
  return cases;
}

std::vector<StepCase> scalar_cases() {
  std::vector<StepCase> cases;
  for (int i = 0; i <= static_cast<int>(kE4M3); ++i)
    cases.push_back(scalar_ops(static_cast<DType>(i)));
  return cases;
}

QUENCH_CHECK_STEPS(Scalars, scalar_cases());
QUENCH_CHECK_STEPS(Rows, row_cases());
QUENCH_CHECK_STEPS(Views, view_cases());

using Programs = WithSteps;

TEST_F(Programs, ReportABadIndex) {
  Builder b;
  const Value table = input(b, {4, 8});
  const Plan plan = gpu_plan(graph_of({gather(table, input(b, {3}, kI64), 0)}));
  const Address fault = upload(Tensor(kI64, {3}));
  run(step_candidates({plan.steps[0].definition, {}, device().gpu()})[0],
      {{upload(Tensor(kF32, {4, 8})), upload(integers({3}, {-4, 1LL << 40, 3}))}},
      {{upload(Tensor(kF32, {3, 8}))}}, fault);
  EXPECT_EQ(take_values(fault, kI64, 3), (Values{1, 0x1p40, 4}));
}

TEST_F(Programs, ReachBeyondFourBillionElements) {
  constexpr int64_t kSide = (1 << 16) + 8;
  const Tensor line = random_tensor({kSide}, 1, kU8, 0, 100);
  const Buffer table(device(), kSide * kSide);
  const auto run_step = [&](const Graph& graph, const std::vector<Address>& inputs,
                            Address output) {
    run(step_candidates({gpu_plan(graph).steps.at(0).definition, {}, device().gpu()})[0], inputs,
        {{output}});
  };
  Builder sums;
  const Value x = input(sums, {kSide}, kU8);
  run_step(graph_of({reshape(x, {kSide, 1}) + x}), {upload(line)}, table.address());
  Values last_row = to_doubles(line);
  for (double& value : last_row) value += line.elements<uint8_t>().back();
  EXPECT_EQ(take_values(table.address() + (kSide - 1) * kSide, kU8, kSide), last_row);

  Builder total;
  const Address result = upload(Tensor(kI64, {1}));
  run_step(graph_of({row_reduce(kAdd, cast(input(total, {kSide * kSide}, kU8), kI64))}),
           {table.address()}, result);
  const Extents terms = to_integers(line);
  EXPECT_EQ(take_values(result, kI64, 1)[0],
            2 * kSide * std::accumulate(terms.begin(), terms.end(), int64_t{0}));
}

}  // namespace
}  // namespace quench::cuda
