// Checks the kernels of a graph's steps. Each file of cases instantiates the suites with its own.
#pragma once

#include "cuda/on_gpu.h"
#include "cuda/step.h"
#include "plan/plan.h"
#include "support/running.h"

namespace quench::cuda {

struct StepCase {
  std::string name;
  std::function<Graph(Builder&)> graph;
  // Of each run.
  std::vector<Bindings> sizes = {{}};
  // As a share of the largest result in a step with sums, and of each result in any other. Results
  // of 16 bits or fewer may also be the next value of their type.
  double tolerance = 1e-5;
  bool tf32 = false;
  // Otherwise they are random: bytes over their whole range, other integers from -3 to 3, and
  // floats from -1 to 1.
  std::vector<Tensor> inputs = {};
};

inline void PrintTo(const StepCase& one, std::ostream* out) { *out << one.name; }  // NOLINT

Plan gpu_plan(const Graph& graph, bool tf32 = false);

class WithSteps : public OnGpu {
 protected:
  // Does nothing, and gives false, if a library declines.
  bool run(const StepCandidate& candidate, std::span<const Address> inputs,
           std::span<const Address> outputs, Address fault = 0);
  using OnGpu::upload;
  Address upload(const Tensor& tensor);
  Values take_values(Address address, DType dtype, int64_t count) const;

 private:
  std::vector<Buffer> buffers_;
};

// Lowering keeps the graph's meaning, and leaves no step to the host.
class Lowering : public testing::TestWithParam<StepCase> {};

// Each step's default compiles. `make test-all` runs these.
class OtherArchitecturesSteps : public WithNvrtc, public testing::WithParamInterface<StepCase> {};

// Every candidate of every step agrees with the reference evaluator, and writes nothing else.
class Steps : public WithSteps, public testing::WithParamInterface<StepCase> {
 protected:
  void expect_right(const StepRequest& request, std::span<const Tensor> inputs,
                    std::span<const Tensor> expected);
};

#define QUENCH_CHECK_STEPS(group, cases)                                             \
  INSTANTIATE_TEST_SUITE_P(group, Lowering, testing::ValuesIn(cases),                \
                           testing::PrintToStringParamName());                       \
  INSTANTIATE_TEST_SUITE_P(group, OtherArchitecturesSteps, testing::ValuesIn(cases), \
                           testing::PrintToStringParamName());                       \
  INSTANTIATE_TEST_SUITE_P(group, Steps, testing::ValuesIn(cases),                   \
                           testing::PrintToStringParamName())

}  // namespace quench::cuda
