#include "passes/pipeline.h"

#include "base/fail.h"
#include "ir/verify.h"

namespace quench {

Pipeline& Pipeline::run(std::string_view name, const std::function<Graph(const Graph&)>& pass) {
  accept(name, pass(graph_), {});
  return *this;
}

Pipeline& Pipeline::run(std::string_view name, std::initializer_list<Rule> rules) {
  RewriteLog log;
  accept(name, apply_rules(graph_, rules, observer_ ? &log : nullptr), log);
  return *this;
}

void Pipeline::accept(std::string_view name, Graph graph, const RewriteLog& log) {
  graph_ = std::move(graph);
  if (observer_) observer_(name, graph_, log);
  with_context([&] { return fmt::format("after the pass {}", name); }, [&] { verify(graph_); });
}

}  // namespace quench
