// Each product of the benchmark models, and every microkernel, against this CPU's ceiling.
//
// A ceiling is the fastest microkernel's rate on one tile in the first-level cache, on one thread.
// Products run as in a model: with their epilogue, and with weights that are in no cache.
#include <benchmark/benchmark.h>
#include <fmt/core.h>

#include <algorithm>
#include <random>

#include "cpu/ceilings.h"
#include "cpu/products/chain_lengths.h"
#include "ir/compose.h"
#include "lower/lower.h"
#include "lower/target.h"
#include "plan/runner.h"
#include "quant/insert.h"
#include "quant/policy.h"

namespace quench {
namespace {

using cpu::Arithmetic;
using cpu::Microkernel;

// More than the last-level cache of most CPUs gives one core.
constexpr int64_t kColdBytes = 96 << 20;

Tensor random_floats(const Extents& shape) {
  Tensor tensor(DType::kF32, shape);
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  std::ranges::generate(tensor.mutable_elements<float>(), [&] { return normal(random); });
  return tensor;
}

struct ProductShape {
  const char* name;
  int64_t rows;
  int64_t depth;
  int64_t columns;
  bool has_gelu = false;
};

// Enough products, each with weights of its own, that none finds them in a cache. Each reads the
// same activations and writes the same buffer, since only a corner of its result is kept.
Plan plan_of_products(const ProductShape& shape, bool is_int8) {
  Builder b;
  const Value x = b.add(Input{"x", DType::kF32, {shape.rows, shape.depth}});
  Tensor weights = random_floats({shape.depth, shape.columns});
  const Value bias = b.constant(random_floats({shape.columns}));
  for (int64_t bytes = 0; bytes < kColdBytes; bytes += weights.size() * (is_int8 ? 1 : 4)) {
    // Equal weights would be stored once, and multiplied once.
    const std::span<float> elements = weights.mutable_elements<float>();
    std::ranges::rotate(elements, elements.begin() + 1);
    Value y = matmul(x, b.constant(weights.clone())) + bias;
    if (shape.has_gelu) y = b.add(Gelu{}, {y});
    b.output(std::to_string(bytes), map(ScalarOp::kCopy, slice(y, {0, 0, 1})));
  }
  Graph graph = b.finish();
  if (is_int8) {
    Quantization quantization = {find_layers(graph)};
    const bool has_chains = target_named("cpu").chain_bounded;
    apply_policy(graph, {kSchemes[0], has_chains}, quantization.layers);
    // As in the middle of a model: a small first layer would keep the full range.
    for (Layer& layer : quantization.layers) layer.suits_chains = has_chains;
    round_layers(graph, nullptr, {}, quantization);
    graph = insert_quantization(graph, quantization);
  }
  return lower(std::move(graph), *local_backend());
}

void time_product(benchmark::State& state, const ProductShape& shape, bool is_int8) {
  const Plan plan = plan_of_products(shape, is_int8);
  const std::vector<Tensor> inputs = {random_floats({shape.rows, shape.depth})};
  const Choices untuned;
  Runner runner(plan, untuned, 1);
  runner.run(inputs);
  double seconds = 0;
  int64_t products = 0;
  runner.set_hook([&](const StepRun& run) {
    if (!run.step().definition->program.anchor) return run.run();
    seconds += run.seconds();
    if (products++ == 0) state.SetLabel(run.step().candidates[0].name);
  });
  for ([[maybe_unused]] const auto iteration : state) runner.run(inputs);
  const double rate =
      static_cast<double>(products * shape.rows * shape.depth * shape.columns) / seconds / 1e9;
  state.counters["GMAC/s"] = rate;
  state.counters["%ceiling"] =
      100 * rate / ceiling_gmacs(cpu::best_isa(), is_int8 ? DType::kI8 : DType::kF32);
}

template <class Measure>
void register_rate(const std::string& name, Measure measure) {
  benchmark::RegisterBenchmark(name.c_str(),
                               [measure](benchmark::State& state) {
                                 for ([[maybe_unused]] const auto iteration : state)
                                   state.counters["GMAC/s"] = measure();
                               })
      ->Iterations(1)
      ->Unit(benchmark::kMillisecond);
}

void register_chain_lengths() {
  constexpr uint32_t kWhole = excess_of(cpu::kWholeSpan);
  constexpr std::pair<const char*, uint32_t> kLengths[] = {
      {"16", 0},
      {"8", kWhole},
      {"4", kWhole | excess_of(cpu::kHalf0) | excess_of(cpu::kHalf1)},
      {"2", 0x55555555},
      {"none", UINT32_MAX}};
  for (const Microkernel& kernel : cpu::microkernels(cpu::best_isa(), Arithmetic::kMeasuredBytes)) {
    for (const auto& length : kLengths) {
      register_rate(fmt::format("microkernel/{}/chains_{}", kernel.name, length.first),
                    [=] { return tile_gmacs(kernel, length.second); });
    }
  }
}

void register_all() {
  register_chain_lengths();
  constexpr ProductShape kShapes[] = {
      {"vit_qkv", 197, 768, 2304},
      {"vit_output", 197, 768, 768},
      {"vit_up", 197, 768, 3072, true},
      {"vit_down", 197, 3072, 768},
      {"distilbert_qkv", 64, 768, 2304},
      {"distilbert_output", 64, 768, 768},
      {"distilbert_up", 64, 768, 3072, true},
      {"distilbert_down", 64, 3072, 768},
      {"minilm_qkv", 64, 384, 1152},
      {"minilm_output", 64, 384, 384},
      {"minilm_up", 64, 384, 1536, true},
      {"minilm_down", 64, 1536, 384},
  };
  for (const DType operands : {DType::kF32, DType::kI8, DType::kBF16}) {
    for (const Microkernel& kernel : product_microkernels(cpu::best_isa(), operands))
      register_rate(fmt::format("microkernel/{}", kernel.name), [=] { return tile_gmacs(kernel); });
  }
  for (const bool is_int8 : {false, true}) {
    const char* precision = is_int8 ? "int8" : "f32";
    register_rate(fmt::format("ceiling/{}", precision), [=] {
      return ceiling_gmacs(cpu::best_isa(), is_int8 ? DType::kI8 : DType::kF32);
    });
    for (const ProductShape& shape : kShapes) {
      const std::string name = fmt::format("product/{}/{}/{}x{}x{}", precision, shape.name,
                                           shape.rows, shape.depth, shape.columns);
      benchmark::RegisterBenchmark(name.c_str(), time_product, shape, is_int8)
          ->Iterations(3)
          ->Unit(benchmark::kMillisecond);
    }
  }
}

}  // namespace
}  // namespace quench

int main(int count, char** words) {
  benchmark::Initialize(&count, words);
  if (benchmark::ReportUnrecognizedArguments(count, words)) return 2;
  quench::register_all();
  benchmark::RunSpecifiedBenchmarks();
}
