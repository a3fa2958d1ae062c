// Which axes of a value are the batch and the tokens of a padded input, and which ops keep its rows
// apart.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace quench {

// If the two are one axis, it has the sequences one after another.
struct TokenAxes {
  int64_t batch = 0;
  int64_t tokens = 1;

  bool is_merged() const { return batch == tokens; }
  bool has(int64_t axis) const { return axis == batch || axis == tokens; }
  bool operator==(const TokenAxes&) const = default;
};

class TokenAxesMap {
 public:
  // `mask` is an input [batch, tokens].
  TokenAxesMap(const Graph& graph, ValueId mask);

  const std::optional<TokenAxes>& of(ValueId value) const { return axes_[value]; }
  // For a node whose result has such axes: the operand's, if each token's result depends only on
  // that token's part of it. None for one that all tokens share, such as weights.
  std::optional<TokenAxes> of_operand(const Node& node, size_t operand) const;

 private:
  std::optional<TokenAxes> find(const Node& node) const;
  std::optional<TokenAxes> after_reshape(const Shape& from, TokenAxes axes, const Shape& to) const;

  const Graph& graph_;
  Shape padded_;
  std::vector<std::optional<TokenAxes>> axes_;
};

}  // namespace quench
