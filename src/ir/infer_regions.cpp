#include "ir/infer_regions.h"

#include <algorithm>

#include "base/fail.h"
#include "ir/infer.h"
#include "ir/symbols.h"

namespace quench {
namespace {

void need(bool condition, std::string_view what) {
  if (!condition) fail(ErrorCode::kInvalidModel, "a region needs {}", what);
}

std::vector<Type> input_types(const std::shared_ptr<const Graph>& body) {
  need(body != nullptr && !body->outputs.empty(), "a body with outputs");
  std::vector<Type> types;
  for (const Node* input : body->inputs()) types.push_back(body->type(input->output));
  return types;
}

void add_inner_symbols(const Graph& body, Symbols& inner) {
  for (const Node& node : body.nodes) {
    for (const std::string& symbol : defined_symbols(node.op)) inner.insert(symbol);
  }
}

bool uses_any(const Dim& size, const Symbols& inner) {
  Symbols used;
  size.collect_symbols(used);
  return std::ranges::any_of(used, [&](const std::string& name) { return inner.contains(name); });
}

bool is_alike(const Type& a, const Type& b) { return a.dtype == b.dtype && a.rank() == b.rank(); }

// The body's own type, whose sizes are the initial ones or else symbols of the loop's.
Type carried_type(const Type& initial, const Type& in, const Type& out, const NextSymbol& next,
                  Symbols& inner) {
  need(is_alike(initial, in) && is_alike(in, out), "carried values of one type and rank");
  for (int axis = 0; axis < in.rank(); ++axis) {
    if (in.shape[axis] == initial.shape[axis] && in.shape[axis] == out.shape[axis]) continue;
    const std::string* symbol = in.shape[axis].symbol_name();
    need(symbol != nullptr && next(symbol) == *symbol, "a symbol for each size that changes");
    inner.insert(*symbol);
  }
  return in;
}

template <class Region>
std::vector<Type> with_own_symbols(const Region& op, std::span<const Type> operands) {
  size_t used = 0;
  std::vector<Type> types = result_types(op, operands, [&](const std::string* /*wanted*/) {
    need(used < op.symbols.size(), "a symbol for each open size");
    return op.symbols[used++];
  });
  need(used == op.symbols.size(), "an open size for each symbol");
  return types;
}

}  // namespace

std::vector<Type> result_types(const If& op, std::span<const Type> operands,
                               const NextSymbol& next) {
  std::vector<Type> expected = {{DType::kBool, {}}};
  Symbols inner;
  for (const auto& body : {op.then_body, op.else_body}) {
    std::ranges::copy(input_types(body), std::back_inserter(expected));
    add_inner_symbols(*body, inner);
  }
  need(std::ranges::equal(expected, operands), "a condition and its bodies' input types");
  need(op.then_body->outputs.size() == op.else_body->outputs.size(), "bodies that are alike");
  std::vector<Type> types;
  for (size_t i = 0; i < op.then_body->outputs.size(); ++i) {
    Type& type = types.emplace_back(op.then_body->type(op.then_body->outputs[i].value));
    const Type& other = op.else_body->type(op.else_body->outputs[i].value);
    need(is_alike(type, other), "results of one type and rank from both bodies");
    for (int axis = 0; axis < type.rank(); ++axis) {
      Dim& size = type.shape[axis];
      if (size != other.shape[axis] || uses_any(size, inner)) size = Dim::symbol(next(nullptr));
    }
  }
  return types;
}

std::vector<Type> result_types(const Loop& op, std::span<const Type> operands,
                               const NextSymbol& next) {
  const std::vector<Type> inputs = input_types(op.body);
  const std::vector<GraphOutput>& outputs = op.body->outputs;
  need(inputs.size() == operands.size() + 1 && inputs[0] == Type{DType::kI64, {}} &&
           op.carried >= 0 && op.carried <= std::ssize(outputs) && op.scanned >= 0 &&
           op.scanned <= std::ssize(operands) - op.carried,
       "a body that takes the iteration and each operand");
  need(!op.conditional || (op.carried > 0 && operands[0] == Type{DType::kBool, {}}), "a condition");
  Symbols inner;
  add_inner_symbols(*op.body, inner);
  std::vector<Type> types;
  for (int64_t i = 0; i < std::ssize(operands); ++i) {
    Type type = operands[i];
    if (i < op.carried) {
      types.push_back(
          carried_type(type, inputs[i + 1], op.body->type(outputs[i].value), next, inner));
      continue;
    }
    if (i < op.carried + op.scanned) {
      need(type.rank() > 0, "an axis to scan");
      type.shape.erase(type.shape.begin());
    }
    need(type == inputs[i + 1], "its body's input types");
  }
  const Dim count = op.conditional ? Dim::symbol(next(nullptr)) : op.limit;
  for (const GraphOutput& output : std::span(outputs).subspan(op.carried)) {
    Type& type = types.emplace_back(op.body->type(output.value));
    for (Dim& size : type.shape) {
      if (uses_any(size, inner)) size = Dim::symbol(next(nullptr));
    }
    type.shape.insert(type.shape.begin(), count);
  }
  return types;
}

std::vector<Type> infer_region(const If& op, std::span<const Type> operands) {
  return with_own_symbols(op, operands);
}

std::vector<Type> infer_region(const Loop& op, std::span<const Type> operands,
                               std::vector<Check>& checks) {
  std::vector<Type> types = with_own_symbols(op, operands);
  for (const Type& scanned : operands.subspan(op.carried, op.scanned)) {
    require({Check::Relation::kAtMost, op.limit, scanned.shape[0],
             fmt::format("the shape {} has too few entries to scan {}", to_string(scanned.shape),
                         to_string(op.limit))},
            checks);
  }
  return types;
}

}  // namespace quench
