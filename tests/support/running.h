// Making graphs of float arrays, running them as a compiled model would, and comparing results.
#pragma once

#include <gtest/gtest.h>

#include "cpu/backend.h"
#include "ir/bind.h"
#include "ir/graphs.h"
#include "lower/lower.h"
#include "passes/freeze.h"
#include "plan/runner.h"
#include "quant/columns.h"
#include "support/guard_pages.h"

namespace quench {

// Uniform between `low` and `high`.
inline Tensor random_tensor(const Extents& shape, unsigned seed, DType dtype = DType::kF32,
                            double low = -1, double high = 1) {
  std::mt19937 random(seed);
  std::vector<double> values(element_count(shape));
  for (double& value : values) value = low + (high - low) * static_cast<double>(random()) / 0x1p32;
  return tensor_of(dtype, shape, values);
}

inline std::vector<Tensor> random_inputs(const Graph& graph, const Bindings& sizes = {}) {
  std::vector<Tensor> inputs;
  for (const Node* node : graph.inputs()) {
    const Input& input = *node->as<Input>();
    inputs.push_back(random_tensor(evaluate(input.shape, sizes), node->output, input.dtype));
  }
  return inputs;
}

inline Value input(Builder& b, Shape shape, DType dtype = DType::kF32) {
  return b.add(Input{"x" + std::to_string(b.graph().inputs().size()), dtype, std::move(shape)});
}

inline Value weights(Builder& b, const Extents& shape) {
  return b.constant(random_tensor(shape, b.graph().values.size()));
}

inline Value applied(const Op& op, Value x) { return x.builder().add(op, {x}); }

inline Graph graph_of(std::initializer_list<Value> outputs) {
  Builder& b = outputs.begin()->builder();
  for (const Value value : outputs) b.output("y" + std::to_string(b.graph().outputs.size()), value);
  return b.finish();
}

// x w in 8 bits: activations by rows, weights by columns.
inline Value quantized_product(Value x, const Tensor& matrix, bool chain_bounded) {
  Builder& b = x.builder();
  Extents by_rows(x.rank(), 1);
  by_rows.back() = 0;
  const Value scale = b.add(RowScale{chain_bounded}, {x});
  const Value zero = broadcast_to(b.scalar(DType::kU8, 128), scale.shape());
  const Value bytes = b.add(Quantize{by_rows}, {x, scale, zero});
  const QuantizedColumns w =
      quantize_columns(matrix, {.norms = chain_bounded, .pairs = chain_bounded});
  return matmul(b.add(Dequantize{by_rows}, {bytes, scale, zero}),
                b.add(Dequantize{{0, 1}}, {b.constant(w.values), b.constant(w.scales),
                                           b.constant(Tensor(DType::kI8, w.scales.shape()))}));
}

template <class Kind>
int64_t count_of(const Graph& graph) {
  return std::ranges::count_if(graph.nodes,
                               [](const Node& node) { return node.as<Kind>() != nullptr; });
}

inline Graph frozen(Graph graph) {
  Pipeline pipeline(std::move(graph));
  freeze(pipeline);
  fold_affine(pipeline);
  return pipeline.finish();
}

inline Plan plan_of(const Graph& graph, cpu::Isa isa = cpu::best_isa()) {
  return lower(graph, *cpu::make_backend(isa));
}

// Steps with fewer candidates take their last. Memory starts as NaN, so that gaps show.
inline std::vector<Tensor> run_plan(const Plan& plan, std::span<const Tensor> inputs,
                                    int threads = 1, size_t candidate = 0) {
  const Choices untuned;
  Runner runner(plan, untuned, threads);
  runner.set_hook([&](const StepRun& run) {
    run_between_guard_pages(run, *run.bind(std::min(candidate, run.step().candidates.size() - 1)));
  });
  std::vector<Tensor> copies;
  for (const Tensor& output : runner.run(inputs)) copies.push_back(output.clone());
  return copies;
}

// Floats may be off by `tolerance` times the largest finite one, or times 1 if that is more.
// Everything else must be equal, the places of NaN included.
inline testing::AssertionResult are_close(std::span<const Tensor> got,
                                          std::span<const Tensor> expected,
                                          double tolerance = 1e-5) {
  if (got.size() != expected.size()) return testing::AssertionFailure() << "the counts differ";
  for (size_t n = 0; n < got.size(); ++n) {
    if (got[n].dtype() != expected[n].dtype() || got[n].shape() != expected[n].shape()) {
      return testing::AssertionFailure() << "output " << n << " has another type or shape";
    }
    const std::vector<double> values = to_doubles(got[n]);
    const std::vector<double> wanted = to_doubles(expected[n]);
    double largest = 1;
    for (const double x : wanted) largest = std::max(largest, std::isfinite(x) ? std::abs(x) : 0);
    const double slack = is_float(got[n].dtype()) ? tolerance * largest : 0;
    for (size_t i = 0; i < values.size(); ++i) {
      if (values[i] == wanted[i] || std::abs(values[i] - wanted[i]) <= slack) continue;
      if (std::isnan(values[i]) && std::isnan(wanted[i])) continue;
      return testing::AssertionFailure()
             << "output " << n << " of shape " << to_string(got[n].shape()) << " has " << values[i]
             << " for " << wanted[i] << " at " << i;
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace quench
