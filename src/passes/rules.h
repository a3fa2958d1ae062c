// Local rewrites: plain functions that look at one value and what it is made of.
#pragma once

#include <string>
#include <vector>

#include "ir/builder.h"

namespace quench {

// A value to put in the root's place; or the reason why a near miss was left alone; or neither,
// where the rule does not apply at all.
struct Rewrite {
  Rewrite() = default;
  Rewrite(Value replacement) : value(replacement) {}  // NOLINT(google-explicit-constructor)

  Value value;
  std::string_view reason;
};

inline Rewrite declined(std::string_view reason) {
  Rewrite rewrite;
  rewrite.reason = reason;
  return rewrite;
}

class Match {
 public:
  Match(Value matched, const std::vector<int>& uses) : root(matched), uses_(uses) {}

  bool has_one_user(Value value) const {
    return value.id() >= std::ssize(uses_) || uses_[value.id()] <= 1;
  }
  // What the rule builds from now on also comes from where `value` came from.
  void absorb(Value value) const { root.builder().add_sources(value.node().sources); }

  const Value root;

 private:
  const std::vector<int>& uses_;
};

struct Rule {
  std::string_view name;
  Rewrite (*apply)(const Match& m);
};

// A rewrite that was made or declined.
struct Verdict {
  std::string_view rule;
  std::vector<Source> sources;
  // Empty if it was made.
  std::string reason;
  // Where it is about two nodes: the sources of the earlier.
  std::vector<Source> earlier = {};
};
using RewriteLog = std::vector<Verdict>;

// 'fold_padding at "Conv_3": applied'
std::string to_string(const Verdict& verdict);

// One forward sweep. At each node, the first rule that gives a value wins.
Graph apply_rules(Graph graph, std::span<const Rule> rules, RewriteLog* log = nullptr);

// For a commutative Map, its operands in both orders; nothing if `value` is not that op.
std::vector<std::pair<Value, Value>> either_order(Value value, ScalarOp op);

}  // namespace quench
