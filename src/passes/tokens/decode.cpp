#include "passes/tokens/decode.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/dtype.h"
#include "base/fail.h"
#include "ir/compose.h"
#include "ir/match.h"
#include "ir/rebuild.h"
#include "passes/narrow_rows.h"

namespace quench {
namespace {

using Operands = std::span<const Value>;

std::vector<Value> copy_into(Builder& b, const Graph& graph, Operands arguments, const Node* end) {
  std::vector<Value> copies;
  for (const Node& node : graph.nodes) {
    if (&node == end) break;
    if (node.as<Input>() != nullptr && !arguments.empty()) {
      copies.push_back(arguments.front());
      arguments = arguments.subspan(1);
      continue;
    }
    std::vector<Value> operands;
    for (const ValueId input : node.inputs) operands.push_back(copies[input]);
    b.set_sources(node.sources);
    const ValueId first = b.add(node.op, operands).id();
    for (int i = 0; i < node.output_count; ++i) copies.emplace_back(b, first + i);
  }
  return copies;
}

// A merged model is one If, whose results are the outputs.
Graph one_half(const Graph& graph, bool has_past) {
  const Node& node = graph.producer(graph.outputs[0].value);
  const auto is_its = [&](const GraphOutput& output) {
    return &graph.producer(output.value) == &node;
  };
  const auto* branch = node.as<If>();
  if (branch == nullptr || !std::ranges::all_of(graph.outputs, is_its)) return graph;
  Builder b;
  const Graph& body = has_past ? *branch->then_body : *branch->else_body;
  b.inherit_facts(graph.checks, graph.ranges);
  b.inherit_facts(body.checks, {});
  const std::vector<Value> outer = copy_into(b, graph, {}, &node);
  std::vector<Value> arguments;
  for (const ValueId input :
       std::span(node.inputs).subspan(1 + (has_past ? 0 : branch->then_body->inputs().size())))
    arguments.push_back(outer[input]);
  const std::vector<Value> inner = copy_into(b, body, arguments, nullptr);
  for (const GraphOutput& output : graph.outputs)
    b.output(output.name, inner[body.outputs[output.value - node.output].value]);
  return b.finish();
}

Value beneath_casts(Value x) {
  while (x.as<Cast>() != nullptr) x = x.operand(0);
  return x;
}

// With its last cast beneath the views and Concats, where the steps that compute it can store it
// so.
Value stored_as(Value x, DType dtype) {
  if (x.dtype() == dtype || (!is_view(x.node().op) && x.as<Concat>() == nullptr)) {
    if (dtype == DType::kF16 && x.dtype() == DType::kF32) x = clamp(x, -0x1.ffcp15, 0x1.ffcp15);
    return cast(x, dtype);
  }
  std::vector<Value> operands;
  for (const ValueId input : x.node().inputs)
    operands.push_back(stored_as({x.builder(), input}, dtype));
  return x.builder().add(x.node().op, operands);
}

class Caches {
 public:
  Caches(const Graph& graph, const DecoderInputs& inputs, std::optional<DType> dtype)
      : dtype_(dtype), caches_(inputs.pasts.size()) {
    const std::vector<const Node*> nodes = graph.inputs();
    for (size_t i = 0; i < caches_.size(); ++i) by_input_[nodes[inputs.pasts[i]]] = i;
  }

  bool all_append() const {
    return std::ranges::all_of(caches_, [](const Cache& cache) { return cache.is_appended; });
  }
  // Such attention counts each sequence's tokens, and takes them to come first.
  bool has_counted_lengths() const { return has_counted_lengths_; }

  Value translate(Builder& b, const Node& node, Operands operands) {
    if (const auto index = by_input_.find(&node); index != by_input_.end()) {
      Input input = *node.as<Input>();
      const int axis = token_axis(input.shape);
      const DType own = std::exchange(input.dtype, dtype_.value_or(input.dtype));
      std::rotate(input.shape.begin(), input.shape.begin() + axis, input.shape.begin() + axis + 1);
      Cache& cache = caches_[index->second];
      cache.past = b.add(input);
      cache.as_given = move_axis(cache.past, 0, axis);
      by_value_[cache.as_given.id()] = &cache;
      return cast(cache.as_given, own);
    }
    if (const auto* join = node.as<Concat>(); join != nullptr && operands.size() == 2)
      return appended(operands[0], operands[1], join->axis);
    if (node.as<Gather>() != nullptr) return appended_at_lengths(b.add(node.op, operands));
    if (node.as<Attention>() == nullptr) return {};
    const Value keys = beneath_casts(operands[1]);
    const Value values = beneath_casts(operands[2]);
    if (keys.dtype() != values.dtype() || !is_narrow_float(keys.dtype()) ||
        keys.dtype() == operands[0].dtype())
      return {};
    std::vector<Value> read;
    for (const Value x : operands)
      read.push_back(read.size() == 1 ? keys : read.size() == 2 ? values : cast(x, DType::kF32));
    return cast(b.add(node.op, read), operands[0].dtype());
  }

  Value present(size_t index, Value as_given) {
    Cache& cache = caches_[index];
    const Value source = beneath_views(beneath_casts(as_given));
    cache.is_appended = cache.present && source == beneath_views(cache.present);
    if (cache.is_appended) return cache.present;
    return stored_as(move_axis(as_given, token_axis(as_given.shape()), 0), cache.past.dtype());
  }

 private:
  struct Cache {
    Value past;
    Value as_given;
    Value present;
    // What was joined on, without its casts.
    Value fresh;
    bool is_appended = false;
  };

  static Value origin(Value x) {
    while (is_view(x.node().op) || is_any<Cast, Concat>(x.node().op)) x = x.operand(0);
    return x;
  }

  Value appended(Value past, Value fresh, int64_t axis) {
    const auto found = by_value_.find(beneath_casts(past).id());
    if (found == by_value_.end() || axis != token_axis(past.shape())) return {};
    Cache& cache = *found->second;
    if (!cache.present) {
      cache.fresh = origin(fresh);
      cache.present =
          concat({{cache.past, stored_as(move_axis(fresh, axis, 0), cache.past.dtype())}}, 0);
    }
    if (origin(fresh) != cache.fresh) return {};
    return cast(move_axis(cache.present, 0, axis), past.dtype());
  }

  // GroupQueryAttention looks its cache up in the joined tokens and a row of zeros. Where all
  // sequences are equally long, that leaves them as they are.
  Value appended_at_lengths(Value looked_up) {
    if (looked_up.as<Gather>() == nullptr || looked_up.rank() != 4) return looked_up;
    const Value padded = beneath_views(looked_up.operand(0));
    if (padded.as<Concat>() == nullptr || padded.node().inputs.size() != 2 ||
        uniform_value(padded.operand(1)) != 0)
      return looked_up;
    const Value joined = padded.operand(0);
    const Value stored = beneath_casts(joined);
    if (std::ranges::count(caches_, beneath_views(stored), &Cache::present) == 0) return looked_up;
    has_counted_lengths_ = true;
    return cast(slice(stored, {2, 0, looked_up.dim(2)}), joined.dtype());
  }

  std::optional<DType> dtype_;
  std::vector<Cache> caches_;
  std::map<const Node*, size_t> by_input_;
  std::map<ValueId, Cache*> by_value_;
  bool has_counted_lengths_ = false;
};

// Whether it counts along the tokens, perhaps from an offset.
bool is_position(const Graph& graph, ValueId value) {
  const Node& node = graph.producer(value);
  if (const auto* input = node.as<Input>()) return input->name == "position_ids";
  const auto* host = node.as<Host>();
  if (node.as<Iota>() != nullptr || (host != nullptr && host->routine == "cumulative_sum"))
    return true;
  const bool adds = node.as<Map>() != nullptr && node.as<Map>()->op == ScalarOp::kAdd;
  const bool passes = adds || is_view(node.op) || is_any<Cast>(node.op) ||
                      (host != nullptr && host->routine == "within");
  return passes &&
         (is_position(graph, node.inputs[0]) || (adds && is_position(graph, node.inputs[1])));
}

std::optional<int64_t> context_of(const Graph& step, const DecoderInputs& inputs) {
  std::optional<int64_t> most;
  const auto limit = [&](int64_t tokens) { most = std::min(most.value_or(tokens), tokens); };
  const bool has_past = !inputs.pasts.empty();
  const Dim& length = step.type(step.inputs()[has_past ? inputs.pasts[0] : inputs.tokens]->output)
                          .shape[has_past ? 0 : 1];
  for (const SymbolRange& range : step.ranges) {
    if (range.high != SymbolRange::kUnbounded && length == Dim::symbol(range.symbol))
      limit(range.high + (has_past ? 1 : 0));
  }
  for (const Node& node : step.nodes) {
    if (node.as<Gather>() == nullptr || node.as<Gather>()->axis != 0) continue;
    const Shape& table = step.type(node.inputs[0]).shape;
    const bool is_constant =
        step.producer(step.beneath_views(node.inputs[0])).as<Const>() != nullptr;
    if (is_constant && table.size() == 2 && table[0].is_constant() &&
        is_position(step, node.inputs[1]))
      limit(table[0].constant());
  }
  return most;
}

std::vector<size_t> find_presents(const Graph& graph, const DecoderInputs& inputs) {
  std::vector<size_t> presents;
  for (size_t i = 0; i < graph.outputs.size() && !inputs.pasts.empty(); ++i) {
    const std::string& name = graph.outputs[i].name;
    if (name.find("present") != std::string::npos || name.find("past") != std::string::npos)
      presents.push_back(i);
  }
  bool fits = presents.size() == inputs.pasts.size();
  for (size_t i = 0; fits && i < presents.size(); ++i) {
    fits = graph.type(graph.outputs[presents[i]].value).rank() ==
           graph.type(graph.inputs()[inputs.pasts[i]]->output).rank();
  }
  if (!fits) {
    fail(ErrorCode::kUnsupported,
         "the model has {} past inputs, but not a present output like each", inputs.pasts.size());
  }
  return presents;
}

}  // namespace

std::optional<size_t> find_logits(const Graph& graph) {
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    const Type& type = graph.type(graph.outputs[i].value);
    if (type.rank() == 3 && is_float(type.dtype) && type.shape[2].is_constant()) return i;
  }
  return std::nullopt;
}

DecodeStep decode_step(const Graph& whole, const DecoderInputs& inputs,
                       const DecodeOptions& options) {
  const Graph graph = inputs.uses_cache ? one_half(whole, options.has_past) : whole;
  const std::optional<size_t> logits = find_logits(graph);
  if (!logits) fail(ErrorCode::kUnsupported, "the model has no output [batch, tokens, vocabulary]");
  const std::vector<size_t> presents = find_presents(graph, inputs);
  Graph wanted = graph;
  wanted.outputs = {graph.outputs[*logits]};
  for (const size_t index : presents) wanted.outputs.push_back(graph.outputs[index]);

  Caches caches(wanted, inputs, options.cache);
  const Graph step = rebuild(
      wanted,
      [&](Builder& b, const Node& node, Operands operands) {
        return caches.translate(b, node, operands);
      },
      [&](const GraphOutput& output, Value x) {
        if (const auto index = &output - wanted.outputs.data(); index > 0)
          return caches.present(index - 1, x);
        return cast(reshape(slice(x, {1, x.dim(1) - 1, 1}), {x.dim(0), x.dim(2)}), DType::kF32);
      });
  return {narrow_rows(step), caches.all_append(),
          inputs.mask && inputs.positions && !caches.has_counted_lengths(),
          context_of(step, inputs)};
}

}  // namespace quench
