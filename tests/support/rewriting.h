// Applying a pass or a rule, with a check that the graph's results stay the same.
#pragma once

#include <gmock/gmock.h>

#include "passes/rules.h"
#include "support/running.h"

namespace quench {

inline Dim tokens() { return Dim::symbol("tokens"); }

inline Graph checked(const Graph& before, Graph after) {
  const std::vector<Tensor> inputs = random_inputs(before, {{"tokens", 5}});
  EXPECT_TRUE(are_close(evaluate(after, inputs), evaluate(before, inputs)));
  return after;
}

inline Graph after(const Pipeline::Pass& pass, std::initializer_list<Value> outputs) {
  const Graph graph = graph_of(outputs);
  return checked(graph, pass(graph));
}

// What the rule says about the graph.
inline std::vector<std::string> verdicts(Rewrite (*rule)(const Match&),
                                         std::initializer_list<Value> outputs) {
  const Graph graph = graph_of(outputs);
  RewriteLog log;
  checked(graph, apply_rules(graph, {{Rule{"rule", rule}}}, &log));
  std::vector<std::string> lines;
  for (const Verdict& verdict : log) lines.push_back(to_string(verdict));
  return lines;
}

inline auto applies() { return testing::ElementsAre(testing::HasSubstr("applied")); }
inline auto declines(const char* reason) {
  return testing::ElementsAre(testing::HasSubstr(reason));
}

}  // namespace quench
