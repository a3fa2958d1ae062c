#include "passes/keep_channels_last.h"

#include <algorithm>
#include <set>

#include "ir/compose.h"
#include "ir/match.h"
#include "ir/rebuild.h"
#include "ir/windows.h"
#include "passes/arrangement.h"

namespace quench {
namespace {

using Operands = std::span<const Value>;

Value beneath_reshape(Value x) { return x.as<Reshape>() != nullptr ? x.operand(0) : x; }

// For each value, whether a convolution, a pool or another sliding window depends on it.
std::vector<bool> find_feeders(const Graph& graph) {
  std::vector<bool> feeds(graph.values.size());
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (is_any<Conv, Pool, Window>(node->op)) {
      feeds[node->inputs[0]] = true;
    } else if (feeds[node->output]) {
      for (const ValueId input : node->inputs) feeds[input] = true;
    }
  }
  return feeds;
}

// For each value, whether it is an output, or only elementwise ops and resampling lie between.
std::vector<bool> find_endings(const Graph& graph) {
  std::vector<bool> ends(graph.values.size());
  for (const GraphOutput& output : graph.outputs) ends[output.value] = true;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (!ends[node->output] || !(is_elementwise(node->op) || is_any<Resample>(node->op))) continue;
    for (const ValueId input : node->inputs) ends[input] = true;
  }
  return ends;
}

// A sum or maximum across axes that lie ahead of others, which then make its vectors.
Value reduce_down_columns(const Reduce& op, Value x) {
  constexpr int64_t kLeastColumns = 4;
  const std::optional<Arrangement> arrangement = Arrangement::of(x);
  if (!arrangement || arrangement->groups.back().empty() || x.dtype() != DType::kF32 ||
      (op.op != ScalarOp::kAdd && op.op != ScalarOp::kMax)) {
    return {};
  }
  Extents reduced = arrangement->groups.back();
  std::ranges::sort(reduced);
  size_t count = 1;
  while (count < reduced.size() && reduced[count] == reduced[count - 1] + 1) ++count;
  Shape factors = arrangement->factors;
  const std::span<Dim> run = std::span(factors).subspan(reduced[0], count);
  const Dim columns = product(std::span(factors).subspan(reduced[0] + count));
  if (columns.is_constant() && columns.constant() < kLeastColumns) return {};

  const Shape shape = {product(std::span(factors).first(reduced[0])), product(run), columns};
  Value y = x.builder().add(Pool{op.op, plain_sliding({shape[1]})},
                            {reshape(arrangement->stored, shape)});
  std::ranges::fill(run, 1);
  y = reshape(y, factors);
  if (count < reduced.size()) y = along_axes(y, reduced, op);
  Shape result = x.shape();
  result.back() = 1;
  return shortened(reshape(transpose(y, arrangement->order), result));
}

// The op for operands whose axes are in that order; nothing if it needs them as they were.
std::optional<Op> with_axes(Op op, const Extents& axes, Operands operands) {
  const Extents place = inverse_of(axes);
  const bool fits = std::visit(
      [&]<class Kind>(Kind& kind) {
        if constexpr (std::is_same_v<Kind, Quantize> || std::is_same_v<Kind, Dequantize>) {
          const Extents blocks = kind.blocks;
          for (size_t i = 0; i < axes.size(); ++i) kind.blocks[i] = blocks[axes[i]];
          // Rows that have scales of their own stay rows.
          return operands[1].as<RowScale>() == nullptr || axes.back() + 1 == std::ssize(axes);
        } else if constexpr (std::is_same_v<Kind, Slice> || std::is_same_v<Kind, Concat> ||
                             std::is_same_v<Kind, Resample> || std::is_same_v<Kind, Gather>) {
          kind.axis = place[kind.axis];
          return !std::is_same_v<Kind, Gather> || operands[1].rank() == 1;
        } else {
          return is_row_op(op) && axes.back() + 1 == std::ssize(axes);
        }
        return true;
      },
      op);
  return fits ? std::optional(op) : std::nullopt;
}

class Sinker {
 public:
  explicit Sinker(const Graph& graph) : feeds_(find_feeders(graph)), ends_(find_endings(graph)) {}

  Value translate(Builder& b, const Node& node, Operands operands) {
    if (const Value moved = sunk(b, node, operands)) return moved;
    const bool keeps_order = is_elementwise(node.op) || is_any<Slice, Concat>(node.op);
    const auto is_marked = [&](Value x) { return marked_.contains(beneath_reshape(x).id()); };
    return keeps_order && std::ranges::any_of(operands, is_marked) ? mark(b.add(node.op, operands))
                                                                   : Value();
  }

  // An output that is still transposed is copied, and quickest with its pixels as one axis.
  Value finish(Value output) const {
    const std::optional<Arrangement> lead = leader({{output}}, false);
    if (!lead || !lead->moves_elements() || is_view(lead->stored.node().op)) return output;
    return reshape(map(ScalarOp::kCopy, lead->simplest_transpose()), output.shape());
  }

 private:
  Value sunk(Builder& b, const Node& node, Operands operands) {
    if (is_any<Conv, Pool>(node.op)) {
      std::vector<Value> direct(operands.begin(), operands.end());
      direct[0] = shortened(direct[0]);
      return mark(b.add(node.op, direct));
    }
    if (const auto* reduce = node.as<Reduce>()) {
      if (const Value reduced = reduce_down_columns(*reduce, operands[0])) return reduced;
    }
    if (is_source(node.op)) return {};
    // A transpose that restores the stored order ends the chain. The importer's own begins one.
    if (node.as<Transpose>() != nullptr) {
      const bool continues =
          is_view(operands[0].node().op) &&
          (feeds_[node.output] || marked_.contains(beneath_views(operands[0]).id()));
      return continues ? shortened(b.add(node.op, operands)) : Value();
    }
    const bool moves_all = !is_any<Gather, Resample>(node.op);
    const Operands moved = moves_all ? operands : operands.first(1);
    const bool feeds = feeds_[node.output];
    // An image that is enlarged for an output is transposed while it is still small.
    if (node.as<Resample>() != nullptr && ends_[node.output] && !feeds) return {};
    const std::optional<Arrangement> lead = leader(moved, feeds);
    if (!lead)
      return is_elementwise(node.op) ? beneath_broadcasts(node.op, operands, feeds) : Value();
    if (is_elementwise(node.op)) return elementwise(node.op, operands, *lead);
    const Extents axes = lead->stored_axes();
    const std::optional<Op> op = with_axes(node.op, axes, operands);
    return op && lead->moves_elements() ? in_order(*op, operands, moved.size(), axes) : Value();
  }

  // With the axes of the first `count` operands in that order.
  Value in_order(const Op& op, Operands operands, size_t count, const Extents& axes) {
    std::vector<Value> stored(operands.begin(), operands.end());
    for (size_t i = 0; i < count; ++i) stored[i] = shortened(transpose(stored[i], axes));
    return transpose(mark(stored[0].builder().add(op, stored)), inverse_of(axes));
  }

  // Sizes that are equal in every run, but not provably, put a Broadcast over each operand.
  Value beneath_broadcasts(const Op& op, Operands operands, bool feeds_a_window) {
    std::vector<Value> whole;
    for (const Value x : operands) {
      const Shape& shape = beneath_broadcast(x).shape();
      if (std::ranges::count(shape, Dim(1)) == std::ranges::count(x.shape(), Dim(1)))
        whole.push_back(beneath_broadcast(x));
    }
    const std::optional<Arrangement> lead = leader(whole, feeds_a_window);
    if (!lead || !lead->moves_elements()) return {};
    return in_order(op, operands, operands.size(), lead->stored_axes());
  }

  Value mark(Value value) {
    marked_.insert(value.id());
    return value;
  }

  // Of the first operand that is another order of a tensor among the convolutions. Axes of size 1
  // may make it the same order: it still counts, so that what follows can be an epilogue.
  std::optional<Arrangement> leader(Operands operands, bool feeds_a_window) const {
    std::optional<Arrangement> unmoved;
    for (const Value x : operands) {
      if (!is_any<Reshape, Transpose>(x.node().op)) continue;
      std::optional<Arrangement> arrangement = Arrangement::of(x);
      if (!arrangement) continue;
      const bool is_marked = marked_.contains(arrangement->stored.id());
      if (arrangement->moves_elements() && (is_marked || feeds_a_window)) return arrangement;
      const bool is_pooled = arrangement->stored.as<Pool>() != nullptr;
      if (!unmoved && (is_pooled || (is_marked && x.as<Transpose>() != nullptr)))
        unmoved = std::move(arrangement);
    }
    return unmoved;
  }

  Value elementwise(const Op& op, Operands operands, const Arrangement& lead) {
    // One column would leave nothing to vectorize.
    if (lead.stored.rank() == 0 || (lead.stored.dim(-1) == 1 && !lead.moves_elements())) return {};
    std::vector<Value> stored;
    for (const Value x : operands) stored.push_back(lead.to_stored(x));
    const Value y = mark(lead.stored.builder().add(op, stored));
    for (const Value x : operands) {
      const bool is_simple = x.as<Transpose>() != nullptr && x.operand(0) == lead.stored;
      if (is_simple) return y.builder().add(x.node().op, {y});
    }
    return lead.from_stored(y, operands[0].shape());
  }

  std::vector<bool> feeds_;
  std::vector<bool> ends_;
  // The results of convolutions and pools, and what has been computed in their order.
  std::set<ValueId> marked_;
};

}  // namespace

Graph keep_channels_last(const Graph& graph) {
  Sinker sinker(graph);
  return rebuild(
      graph,
      [&](Builder& b, const Node& node, Operands operands) {
        return sinker.translate(b, node, operands);
      },
      [&](const GraphOutput& /*output*/, Value value) { return sinker.finish(value); });
}

}  // namespace quench
