#include "ir/builder.h"

#include <algorithm>

#include "base/arrays.h"
#include "ir/fold.h"
#include "ir/infer.h"
#include "ir/routines.h"
#include "ir/simplify.h"
#include "ir/symbols.h"
#include "ir/text.h"

namespace quench {
namespace {

constexpr int kMostAxes = 64;
constexpr size_t kMostNodes = 2'000'000;

void check_limits(std::span<const Type> results, size_t nodes) {
  if (nodes == kMostNodes)
    fail(ErrorCode::kUnsupported, "the graph has more than {} operations", kMostNodes);
  for (const Type& type : results) {
    if (type.rank() > kMostAxes)
      fail(ErrorCode::kUnsupported, "a tensor has {} axes; the most is {}", type.rank(), kMostAxes);
  }
}

// Equal for nodes that compute the same. Large constants are told apart by address.
std::string identity_of(const Op& op, std::span<const Value> operands) {
  std::string key =
      print_op(op, [](const Tensor& tensor) { return reinterpret_cast<uintptr_t>(tensor.data()); });
  for (const Value operand : operands) key += " " + std::to_string(operand.id());
  return key;
}

// Whether equal operands always give equal results, and nothing but results.
bool is_pure(const Op& op) {
  if (const auto* host = std::get_if<Host>(&op)) return !routine_named(host->routine).is_random;
  return !is_any<Input, Fused>(op) && !is_barrier(op);
}

}  // namespace

Value Builder::add(Op op, std::span<const Value> operands) {
  std::vector<Type> operand_types;
  for (const Value operand : operands) {
    if (&operand.builder() != this)
      fail(ErrorCode::kInternal, "{} is given a value of another graph", name_of(op));
    operand_types.push_back(operand.type());
  }
  std::vector<Check> checks;
  std::vector<Type> types = infer(op, operand_types, checks);
  record(std::move(checks));
  check_limits(types, graph_.nodes.size());

  const auto id = static_cast<ValueId>(graph_.values.size());
  if (mode_ == Mode::kSimplify && is_pure(op)) {
    if (const Value simpler = simplify(op, operands, types[0])) return simpler;
    if (const Value folded = fold(*this, op, operands, types[0])) return folded;
    const auto [known, is_new] = known_nodes_.try_emplace(identity_of(op, operands), id);
    if (!is_new) return {*this, known->second};
  }

  if (is_any<Input>(op)) collect_symbols(op, input_symbols_);
  Node node = {std::move(op), {}, id, static_cast<int>(types.size()), {}};
  if (!is_source(node.op)) node.sources = sources_;
  for (const Value operand : operands) node.inputs.push_back(operand.id());
  for (Type& type : types) {
    graph_.values.push_back({std::move(type), static_cast<int32_t>(graph_.nodes.size())});
  }
  graph_.nodes.push_back(std::move(node));
  return {*this, id};
}

void Builder::drop_elements(Value constant) {
  Op& op = graph_.nodes[graph_.values[constant.id()].node].op;
  // Another tensor may get its address.
  known_nodes_.erase(identity_of(op, {}));
  op = Const();
}

Value Builder::scalar(DType dtype, double value) {
  return constant(tensor_of(dtype, {}, {{value}}));
}

Value Builder::from_dims(DType dtype, Extents shape, std::vector<Dim> values) {
  if (const std::optional<Extents> known = static_extents(values)) {
    return constant(integer_tensor_of(dtype, std::move(shape), *known));
  }
  return add(FromDims{dtype, std::move(shape), std::move(values)});
}

std::string Builder::new_symbol() {
  while (true) {
    std::string name = fmt::format("size_{}", ++outermost_->new_symbols_);
    if (!outermost_->input_symbols_.contains(name)) return name;
  }
}

const Shape& Builder::read_sizes(Value sizes) {
  Shape& symbols = read_sizes_[sizes.id()];
  if (!symbols.empty()) return symbols;
  ToDims op;
  for (int64_t i = 0; i < sizes.dim(0).constant(); ++i)
    symbols.push_back(Dim::symbol(op.symbols.emplace_back(new_symbol())));
  add(std::move(op), {sizes});
  return symbols;
}

void Builder::require(Check check) {
  std::vector<Check> unproven;
  quench::require(std::move(check), unproven);
  record(std::move(unproven));
}

void Builder::record(std::vector<Check> checks) {
  for (Check& check : checks) {
    if (!sources_.empty()) check.reason = "node " + label_of(sources_) + ": " + check.reason;
    keep(std::move(check));
  }
}

void Builder::keep(Check check) {
  std::string key = fmt::format("{} {} {}", static_cast<int>(check.relation), to_string(check.a),
                                to_string(check.b));
  if (known_checks_.insert(std::move(key)).second) graph_.checks.push_back(std::move(check));
}

void Builder::inherit_facts(std::span<const Check> checks, std::span<const SymbolRange> ranges) {
  for (const Check& check : checks) keep(check);
  graph_.ranges.insert(graph_.ranges.end(), ranges.begin(), ranges.end());
}

Dim Builder::broadcast_size(const Dim& a, const Dim& b) const {
  Dim size = quench::broadcast_size(a, b);
  if (as_atom(size, Atom::Kind::kBroadcast) == nullptr) return size;
  for (const Check& check : graph_.checks) {
    if (check.relation == Check::Relation::kEqual && check.a == size) return check.b;
  }
  return size;
}

Graph Builder::finish(size_t kept_inputs) {
  std::vector<bool> live(graph_.nodes.size());
  for (const GraphOutput& output : graph_.outputs) live[graph_.values[output.value].node] = true;
  for (const Node* input : graph_.inputs()) {
    if (kept_inputs-- == 0) break;
    live[graph_.values[input->output].node] = true;
  }
  for (size_t i = live.size(); i-- > 0;) {
    const Node& node = graph_.nodes[i];
    if (!defined_symbols(node.op).empty() || mode_ == Mode::kVerbatim) live[i] = true;
    if (!live[i]) continue;
    for (const ValueId input : node.inputs) live[graph_.values[input].node] = true;
  }

  Graph old = std::move(graph_);
  Graph graph = {{}, {}, std::move(old.outputs), std::move(old.checks), std::move(old.ranges)};
  std::vector<ValueId> renumbered(old.values.size());
  for (size_t i = 0; i < live.size(); ++i) {
    if (!live[i]) continue;
    Node& node = old.nodes[i];
    for (ValueId& input : node.inputs) input = renumbered[input];
    for (ValueId value = node.output; value < node.output + node.output_count; ++value) {
      renumbered[value] = static_cast<ValueId>(graph.values.size());
      graph.values.push_back(
          {std::move(old.values[value].type), static_cast<int32_t>(graph.nodes.size())});
    }
    node.output = renumbered[node.output];
    graph.nodes.push_back(std::move(node));
  }
  for (GraphOutput& output : graph.outputs) output.value = renumbered[output.value];
  return graph;
}

}  // namespace quench
