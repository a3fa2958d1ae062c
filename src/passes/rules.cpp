#include "passes/rules.h"

#include <fmt/core.h>

#include "ir/rebuild.h"

namespace quench {

std::string to_string(const Verdict& verdict) {
  return fmt::format("{} at {}{}: {}{}", verdict.rule, label_of(verdict.sources),
                     verdict.earlier.empty() ? "" : " after " + label_of(verdict.earlier),
                     verdict.reason.empty() ? "applied" : "declined, ", verdict.reason);
}

Graph apply_rules(Graph graph, std::span<const Rule> rules, RewriteLog* log) {
  const std::vector<int> old_uses = graph.use_counts();
  std::vector<int> uses;
  return rebuild_consuming(
      graph, [&](Builder& b, const Node& node, std::span<const Value> operands) {
        Value result = b.add(node.op, operands);
        for (const Rule& rule : rules) {
          const Rewrite rewrite = rule.apply({result, uses});
          if (log != nullptr && (rewrite.value || !rewrite.reason.empty()))
            log->push_back({rule.name, node.sources, std::string(rewrite.reason)});
          if (!rewrite.value) continue;
          result = rewrite.value;
          break;
        }
        uses.resize(b.graph().values.size());
        // A node that turned out to be its own operand hands its users on and is no longer one
        // itself.
        const bool vanished = std::find(operands.begin(), operands.end(), result) != operands.end();
        for (int i = 0; i < node.output_count; ++i)
          uses[result.id() + i] += old_uses[node.output + i] - (vanished ? 1 : 0);
        return result;
      });
}

std::vector<std::pair<Value, Value>> either_order(Value value, ScalarOp op) {
  if (!value.is(op)) return {};
  return {{value.operand(0), value.operand(1)}, {value.operand(1), value.operand(0)}};
}

}  // namespace quench
