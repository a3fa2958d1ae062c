#include "passes/pipeline.h"

#include "base/fail.h"
#include "ir/regions.h"
#include "ir/verify.h"

namespace quench {
namespace {

Graph apply_throughout(const Graph& graph, const Pipeline::Pass& pass) {
  return with_bodies(pass(graph), [&](const Graph& body) { return apply_throughout(body, pass); });
}

Graph consume_throughout(Graph graph, const std::function<Graph(Graph)>& pass) {
  return with_bodies(pass(std::move(graph)),
                     [&](const Graph& body) { return consume_throughout(body, pass); });
}

}  // namespace

Pipeline& Pipeline::run_consuming(std::string_view name, const std::function<Graph(Graph)>& pass) {
  accept(name, consume_throughout(std::move(graph_), pass), {});
  return *this;
}

Pipeline& Pipeline::run(std::string_view name, const Pass& pass) {
  accept(name, apply_throughout(graph_, pass), {});
  return *this;
}

Pipeline& Pipeline::run_logged(std::string_view name,
                               const std::function<Graph(const Graph&, RewriteLog*)>& pass) {
  RewriteLog log;
  const Pass logged = [&](const Graph& graph) { return pass(graph, observer_ ? &log : nullptr); };
  accept(name, apply_throughout(graph_, logged), log);
  return *this;
}

Pipeline& Pipeline::run(std::string_view name, std::initializer_list<Rule> rules) {
  RewriteLog log;
  const auto pass = [&](Graph graph) {
    return apply_rules(std::move(graph), rules, observer_ ? &log : nullptr);
  };
  accept(name, consume_throughout(std::move(graph_), pass), log);
  return *this;
}

void Pipeline::accept(std::string_view name, Graph graph, const RewriteLog& log) {
  graph_ = std::move(graph);
  if (observer_) observer_(name, graph_, log);
  with_context([&] { return fmt::format("after the pass {}", name); }, [&] { verify(graph_); });
}

}  // namespace quench
