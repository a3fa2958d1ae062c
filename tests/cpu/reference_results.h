// Running every candidate on every instruction set.
#pragma once

#include "support/running.h"

namespace quench {

// Every candidate must be close to the reference, and give the same bits on any number of threads.
inline void expect_reference_results(const Graph& graph, const std::vector<Tensor>& inputs,
                                     double tolerance = 1e-5) {
  const std::vector<Tensor> expected = evaluate(graph, inputs);
  for (const cpu::Isa isa : cpu::supported_isas()) {
    const Plan plan = plan_of(graph, isa);
    size_t candidates = 1;
    for (const Step& step : plan.steps) {
      EXPECT_NE(step.candidates[0].name, "reference");
      candidates = std::max(candidates, step.candidates.size());
    }
    for (size_t candidate = 0; candidate < candidates; ++candidate) {
      SCOPED_TRACE(testing::Message() << name_of(isa) << ", candidate " << candidate);
      const std::vector<Tensor> got = run_plan(plan, inputs, 1, candidate);
      ASSERT_TRUE(are_close(got, expected, tolerance));
      ASSERT_TRUE(are_close(run_plan(plan, inputs, 3, candidate), got, 0));
    }
  }
}

inline void expect_reference_results(const Graph& graph) {
  expect_reference_results(graph, random_inputs(graph));
}

}  // namespace quench
