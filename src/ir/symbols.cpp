#include "ir/symbols.h"

#include <algorithm>

#include "base/fail.h"

namespace quench {
namespace {

struct FieldCollector {
  Symbols& symbols;

  template <class T>
  FieldCollector& operator()(std::string_view /*name*/, const T& field) {
    if constexpr (std::is_same_v<T, Dim>) field.collect_symbols(symbols);
    if constexpr (std::is_same_v<T, Shape>) collect_symbols(field, symbols);
    return *this;
  }
};

}  // namespace

std::span<const std::string> defined_symbols(const Op& op) {
  if (const auto* to_dims = std::get_if<ToDims>(&op)) return to_dims->symbols;
  if (const auto* branch = std::get_if<If>(&op)) return branch->symbols;
  if (const auto* loop = std::get_if<Loop>(&op)) return loop->symbols;
  return {};
}

std::vector<const Graph*> bodies_of(const Op& op) {
  if (const auto* branch = std::get_if<If>(&op))
    return {branch->then_body.get(), branch->else_body.get()};
  if (const auto* loop = std::get_if<Loop>(&op)) return {loop->body.get()};
  return {};
}

void collect_symbols(const Op& op, Symbols& symbols) {
  if (const auto* fused = std::get_if<Fused>(&op)) {
    for (const Node& node : fused->body->nodes) collect_symbols(node.op, symbols);
  }
  FieldCollector collector = {symbols};
  std::visit([&](auto kind) { kind.fields(collector); }, op);
}

void collect_symbols(const Shape& shape, Symbols& symbols) {
  for (const Dim& size : shape) size.collect_symbols(symbols);
}

Symbols symbols_of(const Check& check) {
  Symbols symbols;
  collect_symbols({check.a, check.b}, symbols);
  return symbols;
}

void assume_run_time_sizes(const Graph& graph, int64_t size, Bindings& bindings) {
  for (const Node& node : graph.nodes) {
    for (const std::string& symbol : defined_symbols(node.op)) bindings.emplace(symbol, size);
    for (const Graph* body : bodies_of(node.op)) assume_run_time_sizes(*body, size, bindings);
  }
}

void define_from_shape(std::span<const std::string> defined, const Shape& declared,
                       std::span<const int64_t> actual, Bindings& bindings) {
  for (size_t axis = 0; axis < declared.size() && !defined.empty(); ++axis) {
    const std::string* symbol = declared[axis].symbol_name();
    if (symbol != nullptr && std::ranges::find(defined, *symbol) != defined.end())
      bindings[*symbol] = actual[axis];
  }
}

void define_from_elements(const ToDims& op, const int64_t* elements, Bindings& bindings) {
  for (const std::string& symbol : op.symbols) {
    if (*elements < 0)
      fail(ErrorCode::kInvalidInput, "a size or count must not be negative, but is {}", *elements);
    bindings[symbol] = *elements++;
  }
}

void check_stackable(const Extents& first, const Extents& entry) {
  if (entry == first) return;
  fail(ErrorCode::kInvalidInput, "iterations give the shapes {} and {}, which cannot be stacked",
       to_string(first), to_string(entry));
}

}  // namespace quench
