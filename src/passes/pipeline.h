// Runs passes one after another, verifying and showing each result.
#pragma once

#include <functional>

#include "ir/graph.h"
#include "passes/rules.h"

namespace quench {

// Sees the graph after each pass, with what the pass's rules did.
using PassObserver =
    std::function<void(std::string_view pass, const Graph& graph, const RewriteLog& log)>;

class Pipeline {
 public:
  explicit Pipeline(Graph graph, PassObserver observer = {})
      : graph_(std::move(graph)), observer_(std::move(observer)) {}

  // Sees graph() first, and then each body of an If or a Loop in what it made.
  using Pass = std::function<Graph(const Graph&)>;

  Pipeline& run(std::string_view name, const Pass& pass);
  // For one that frees the weights that it replaces.
  Pipeline& run_consuming(std::string_view name, const std::function<Graph(Graph)>& pass);
  // The log is null if nobody would see it.
  Pipeline& run_logged(std::string_view name,
                       const std::function<Graph(const Graph&, RewriteLog*)>& pass);
  Pipeline& run(std::string_view name, std::initializer_list<Rule> rules);

  const Graph& graph() const { return graph_; }
  Graph finish() { return std::move(graph_); }

 private:
  void accept(std::string_view name, Graph graph, const RewriteLog& log);

  Graph graph_;
  PassObserver observer_;
};

}  // namespace quench
