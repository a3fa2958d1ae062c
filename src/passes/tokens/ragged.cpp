// A packed value keeps its rank: its batch axis has size 1, and its token axis has the needed
// tokens of all sequences. So nearly every op carries over as it is.
#include "passes/tokens/ragged.h"

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "base/text.h"
#include "ir/compose.h"
#include "ir/match.h"
#include "ir/symbols.h"
#include "passes/tokens/padding_needs.h"

namespace quench {
namespace {

using enum ScalarOp;

// Older exporters hide a key by adding -10,000, which leaves its weight exactly 0.
constexpr double kHidden = -9000;

// Whether any element is true, along all axes but these two, which become [batch, tokens] or 1.
Value any_by_token(Value flags, TokenAxes axes) {
  flags = beneath_broadcast(flags);
  Extents others;
  for (int axis = 0; axis < flags.rank(); ++axis) {
    if (!axes.has(axis) && flags.dim(axis) != 1) others.push_back(axis);
  }
  if (!others.empty())
    flags = cast(along_axes(cast(flags, DType::kF32), others, Reduce{kMax}), DType::kBool);
  const Shape sizes = {flags.dim(axes.batch), flags.dim(axes.tokens)};
  return axes.batch < axes.tokens ? reshape(flags, sizes)
                                  : swap_last_axes(reshape(flags, {sizes[1], sizes[0]}));
}

Value any_in_row(Value flags) {
  return cast(row_reduce(kMax, cast(flags, DType::kF32)), DType::kBool);
}

// With as many more flags set as make their count a multiple, if there are enough.
Value filled_up(Value flags, int64_t multiple) {
  const Value set = flattened(cast(flags, DType::kI64));
  const Value spare = set.builder().add(Host{"cumulative_sum", {0, 0}}, {filled(set, 1) - set});
  const Value count = row_reduce(kAdd, set);
  const Value missing = map(kRemainder, count * static_cast<double>(multiple - 1),
                            filled(count, static_cast<double>(multiple)));
  return map(kOr, flags, reshape(map(kLessEqual, spare, missing), flags.shape()));
}

class Packer {
 public:
  Packer(const Graph& graph, ValueId mask)
      : graph_(graph),
        mask_(mask),
        needs_(graph, mask),
        padded_(graph.values.size()),
        packed_(graph.values.size()) {
    b_.inherit_facts(graph.checks, graph.ranges);
  }

  const PaddingNeeds& needs() const { return needs_; }

  Graph finish(int64_t multiple) {
    // The symbols of the graph's own barriers are taken.
    Bindings taken;
    assume_run_time_sizes(graph_, 0, taken);
    for (const Node& node : graph_.nodes) {
      Symbols used;
      collect_symbols(node.op, used);
      for (const std::string& symbol : used) taken.emplace(symbol, 0);
      if (node.as<Input>() != nullptr) copy(node);
    }
    std::string count = "real_tokens";
    while (taken.contains(count)) count += '_';
    kept_ = needed_tokens();
    b_.set_sources({{"ragged"}});
    find_places(multiple == 1 ? kept_ : filled_up(kept_, multiple), count);
    for (const Node& node : graph_.nodes) {
      if (needs_.is_packed[node.output]) {
        pack(node);
      } else if (!padded_[node.output]) {
        copy(node);
      }
    }
    for (const GraphOutput& output : graph_.outputs) b_.output(output.name, result(output.value));
    return b_.finish();
  }

 private:
  const Shape& padded_shape() const { return graph_.type(mask_).shape; }

  void copy(const Node& node) {
    std::vector<Value> operands;
    const auto* run = node.as<Slice>();
    if (run != nullptr && needs_.is_packed[node.inputs[0]]) {
      b_.set_sources(node.sources);
      padded_[node.output] = unpacked(node.inputs[0], {1, run->start, run->size, run->step}, kept_);
      return;
    }
    for (const ValueId input : node.inputs) operands.push_back(padded(input));
    b_.set_sources(node.sources);
    const ValueId first = b_.add(node.op, operands).id();
    for (int i = 0; i < node.output_count; ++i) padded_[node.output + i] = {b_, first + i};
  }

  Value padded(ValueId value) {
    if (padded_[value]) return padded_[value];
    if (!needs_.is_packed[value]) {
      copy(graph_.producer(value));
    } else {
      b_.set_sources(graph_.producer(value).sources);
      padded_[value] = unpacked(value, {1, 0, padded_shape()[1]}, kept_);
    }
    return padded_[value];
  }

  Value result(ValueId value) {
    if (!needs_.is_packed[value]) return padded(value);
    b_.set_sources(graph_.producer(value).sources);
    return unpacked(value, {1, 0, padded_shape()[1]}, cast(padded(mask_), DType::kBool));
  }

  // bool [batch, tokens]
  Value needed_tokens() {
    Value needed = cast(padded(mask_), DType::kBool);
    // For each attention, which of its queries see no key.
    std::vector<Value> blind;
    for (const auto& [node, axes, telling] : needs_.readers) {
      Value more;
      if (const auto* run = node->as<Slice>()) {
        const Value taken =
            b_.add(Iota{run->size}) * size_value(b_, run->step) + size_value(b_, run->start);
        const Dim& tokens = padded_shape()[1];
        more =
            flattened(any_in_row(map(kEqual, reshape(b_.add(Iota{tokens}), {tokens, 1}), taken)));
      } else if (node->as<Attention>() != nullptr) {
        Value visible = b_.scalar(DType::kBool, 1);
        for (const ValueId mask : telling) {
          const Value added = cast(padded(mask), DType::kF32);
          visible = map(kAnd, visible, map(kNot, map(kLessEqual, added, filled(added, kHidden))));
        }
        more = any_by_token(visible, {0, 3});
        const Value sees_none = map(kNot, any_in_row(beneath_broadcast(visible)));
        const bool has_token_queries = needs_.is_packed[node->output];
        const Value queries = any_by_token(sees_none, {0, 2});
        blind.push_back(has_token_queries ? queries : any_in_row(queries));
        if (!has_token_queries) more = map(kOr, more, blind.back());
      } else {
        more = cast(padded(telling[0]), DType::kBool);
        const bool is_second_choice = node->inputs.size() == 3 && needs_.is_packed[node->inputs[2]];
        if (is_second_choice)
          more = needs_.is_packed[node->inputs[1]] ? filled(more, 1) : map(kNot, more);
        more = any_by_token(more, axes);
      }
      if (seen_.insert(more.id()).second) needed = map(kOr, needed, more);
    }
    // Under a finite mask, a query that sees no key takes the mean of all.
    for (const Value queries : blind) {
      if (seen_.insert(queries.id()).second)
        needed = map(kOr, needed, any_in_row(map(kAnd, needed, queries)));
    }
    return needed;
  }

  void find_places(Value needed, const std::string& count) {
    const Value found = b_.add(Host{"nonzero"}, {flattened(needed)});
    b_.add(ToDims{{count}}, {slice(found, {0, 0, 1})});
    count_ = Dim::symbol(count);
    places_ = slice(found, {0, 1, count_});
    const Value tokens = size_value(b_, padded_shape()[1]);
    positions_ = map(kRemainder, places_, tokens);
    const Value flags = cast(needed, DType::kI64);
    const Value lengths = flattened(row_reduce(kAdd, flags));
    offsets_ = pad(b_.add(Host{"cumulative_sum", {0, 0}}, {lengths}), 0, 1, 0);
    const Value counts =
        reshape(b_.add(Host{"cumulative_sum", {0, 0}}, {flattened(flags)}), padded_shape());
    rows_ = counts * flags;
  }

  Shape packed_shape(Shape shape, TokenAxes axes) const {
    shape[axes.batch] = 1;
    shape[axes.tokens] = count_;
    return shape;
  }

  // A run of positions of the padded value, with zeros where `is_shown` is false.
  Value unpacked(ValueId value, const Slice& run, Value is_shown) {
    const TokenAxes axes = *needs_.axes.of(value);
    // Row 0 is the zeros.
    const Value table = pad(packed_[value], axes.tokens, 1, 0);
    const Value rows = slice(rows_ * cast(is_shown, DType::kI64), run);
    if (axes.is_merged()) return gather(table, flattened(rows), axes.tokens);
    Shape shape = table.shape();
    shape.erase(shape.begin() + axes.batch);
    const int64_t axis = axes.tokens - (axes.batch < axes.tokens ? 1 : 0);
    return move_axis(gather(reshape(table, shape), rows, axis), axis, axes.batch);
  }

  // Of any value, taken to have those axes.
  Value packed(ValueId value, TokenAxes axes) {
    if (needs_.is_packed[value] && needs_.axes.of(value) == axes) return packed_[value];
    const Value whole = padded(value);
    const Value x = beneath_broadcast(whole);
    const Shape shape = packed_shape(whole.shape(), axes);
    const auto spans = [&](int64_t axis) { return x.dim(axis) == whole.dim(axis); };
    const auto varies = [&](int64_t axis) { return x.dim(axis) != 1; };
    if (!varies(axes.batch) && !varies(axes.tokens)) return broadcast_to(x, shape);
    if (!axes.is_merged() && !varies(axes.batch) && spans(axes.tokens))
      return broadcast_to(gather(x, positions_, axes.tokens), shape);
    Shape full = x.shape();
    for (const int64_t axis : {axes.batch, axes.tokens}) full[axis] = whole.dim(axis);
    if (axes.is_merged())
      return broadcast_to(gather(broadcast_to(x, full), places_, axes.tokens), shape);
    const int64_t axis = axes.tokens - (axes.batch < axes.tokens ? 1 : 0);
    const Value adjacent = move_axis(broadcast_to(x, full), axes.batch, axis);
    Shape merged = adjacent.shape();
    merged.erase(merged.begin() + axis);
    merged[axis] = product(padded_shape());
    return broadcast_to(
        reshape(gather(reshape(adjacent, merged), places_, axis), packed_shape(full, axes)), shape);
  }

  void pack(const Node& node) {
    std::vector<Value> operands;
    for (const ValueId input : node.inputs) {
      const std::optional<TokenAxes> axes = needs_.axes.of_operand(node, operands.size());
      b_.set_sources(node.sources);
      operands.push_back(axes ? packed(input, *axes) : padded(input));
    }
    b_.set_sources(node.sources);
    Op op = node.op;
    const Shape shape = packed_shape(graph_.type(node.output).shape, *needs_.axes.of(node.output));
    if (is_any<Reshape>(op)) op = Reshape{shape};
    if (is_any<Broadcast>(op)) op = Broadcast{shape};
    if (const auto* attention = node.as<Attention>()) {
      op = RaggedAttention{*attention};
      operands.insert(operands.begin() + 3, {offsets_, positions_});
    }
    packed_[node.output] = b_.add(op, operands);
  }

  const Graph& graph_;
  ValueId mask_;
  PaddingNeeds needs_;
  Builder b_;
  std::vector<Value> padded_;
  std::vector<Value> packed_;
  // The needs that are counted already: layers share their masks.
  std::set<ValueId> seen_;
  Dim count_;
  // [batch, tokens]: whether it is needed; and its place among the packed from 1 on, or 0.
  Value kept_;
  Value rows_;
  // For each packed token: where it lies in the flat batch, and in its sequence.
  Value places_;
  Value positions_;
  Value offsets_;
};

ValueId mask_named(const Graph& graph, const std::string& name) {
  const std::vector<const Node*> inputs = graph.inputs();
  const auto name_of = [](const Node* node) { return node->as<Input>()->name; };
  const auto input = std::ranges::find(inputs, name, name_of);
  if (input == inputs.end()) {
    fail(ErrorCode::kInvalidArgument, "--ragged names {}, but the model's inputs are {}",
         quote(name), join(inputs, ", ", [&](const Node* node) { return quote(name_of(node)); }));
  }
  const Type& type = graph.type((*input)->output);
  if (type.rank() != 2) {
    fail(ErrorCode::kInvalidArgument, "--ragged needs a mask [batch, tokens], but {} is {}",
         quote(name), to_string(type));
  }
  return (*input)->output;
}

}  // namespace

RaggedGraph skip_padding(const Graph& graph, const std::string& mask, int64_t multiple) {
  Packer packer(graph, mask_named(graph, mask));
  RaggedGraph result;
  for (const Node& node : graph.nodes) {
    if (!is_any<MatMul, Conv>(node.op) || !packer.needs().axes.of(node.inputs[0])) continue;
    const bool is_packed = packer.needs().is_packed[node.output];
    ++(is_packed ? result.packed_products : result.padded_products);
    if (!is_packed) result.last_padded = node.sources;
  }
  result.graph = result.packed_products > 0 ? packer.finish(multiple) : graph;
  return result;
}

}  // namespace quench
