#include "ir/bind.h"

#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "ir/scanner.h"
#include "ir/symbols.h"

namespace quench {
namespace {

std::string range_text(int64_t low, int64_t high) {
  if (low == high) return std::to_string(low);
  return fmt::format("{}..{}", low, high == SymbolRange::kUnbounded ? "" : std::to_string(high));
}

// The first input that has `symbol` as a size.
const Input& input_with(const Graph& graph, const std::string& symbol) {
  for (const Node* node : graph.inputs()) {
    for (const Dim& size : node->as<Input>()->shape) {
      if (size == Dim::symbol(symbol)) return *node->as<Input>();
    }
  }
  fail(ErrorCode::kInvalidModel, "no input gives the size {}", symbol);
}

// Empty unless the shape would fit with its channels at the other end.
std::string_view channels_hint(const Shape& wanted, Extents shape) {
  if (shape.size() + 1 == wanted.size()) shape.insert(shape.begin(), 1);
  if (shape.size() != wanted.size() || shape.size() < 4) return "";
  const auto fits_turned = [&](int64_t steps) {
    Extents turned = shape;
    std::rotate(turned.begin() + 1, turned.begin() + 1 + steps, turned.end());
    return turned != shape &&
           std::ranges::equal(wanted, turned, [](const Dim& size, int64_t given) {
             return !size.is_constant() || size == given;
           });
  };
  if (wanted[1].is_constant() && fits_turned(std::ssize(shape) - 2))
    return "\nits channels seem to come last; transpose them to axis 1";
  return wanted.back().is_constant() && fits_turned(1)
             ? "\nits channels seem to come first; transpose them to the last axis"
             : "";
}

void bind_input(const Graph& graph, const Input& input, const Tensor& tensor, Bindings& bindings) {
  if (tensor.dtype() != input.dtype) {
    fail(ErrorCode::kInvalidInput, "input {} has type {}, but this model takes {}",
         quote(input.name), name_of(tensor.dtype()), name_of(input.dtype));
  }
  bool fits = tensor.shape().size() == input.shape.size();
  for (int axis = 0; fits && axis < tensor.rank(); ++axis) {
    const int64_t size = tensor.shape()[axis];
    const std::string* symbol = input.shape[axis].symbol_name();
    if (symbol == nullptr) {
      fits = input.shape[axis].evaluate(bindings) == size;
    } else if (const int64_t bound = bindings.emplace(*symbol, size).first->second; bound != size) {
      fail(ErrorCode::kInvalidInput, "input {} has shape {}, so {} is {}; but input {} makes it {}",
           quote(input.name), to_string(tensor.shape()), *symbol, size,
           quote(input_with(graph, *symbol).name), bound);
    }
  }
  if (!fits) {
    fail(ErrorCode::kInvalidInput, "input {} has shape {}, but this model takes {}{}",
         quote(input.name), to_string(tensor.shape()), to_string(input.shape),
         channels_hint(input.shape, tensor.shape()));
  }
}

// A check on sizes that a run has yet to find holds for now.
bool holds_so_far(const Check& check, const Bindings& bindings) {
  const auto is_known = [&](const std::string& symbol) { return bindings.contains(symbol); };
  return !std::ranges::all_of(symbols_of(check), is_known) || check.holds(bindings);
}

// ": tokens must be at most 512", if that is what stands in the way; otherwise nothing.
std::string limit_text(std::span<const Check> checks, const Bindings& bindings) {
  for (const auto& entry : bindings) {
    const auto runs_at = [&](int64_t size) {
      Bindings changed = bindings;
      changed[entry.first] = size;
      return std::ranges::all_of(checks,
                                 [&](const Check& check) { return holds_so_far(check, changed); });
    };
    int64_t fits = 2;
    int64_t fails = entry.second;
    if (fails <= fits || !runs_at(fits)) continue;
    while (fails - fits > 1) {
      const int64_t middle = fits + (fails - fits) / 2;
      (runs_at(middle) ? fits : fails) = middle;
    }
    // Otherwise it is one size that is wanted, or a multiple.
    if (fits > 2 && runs_at(fits - 1))
      return fmt::format(": {} must be at most {}", entry.first, fits);
  }
  return "";
}

// The numbers, for a shape that is written with functions such as floor_div, and so hard to read.
std::string with_numbers(std::string_view shape, const Bindings& bindings) {
  if (shape.find('(') == std::string_view::npos) return std::string(shape);
  try {
    Scanner scanner(shape);
    Extents extents;
    for (bool more = scanner.accept('['); more; more = scanner.accept(','))
      extents.push_back(scanner.dim().evaluate(bindings));
    scanner.expect(']');
    return to_string(extents);
  } catch (const Error&) {
    return std::string(shape);
  }
}

std::string readable(std::string_view reason, const Bindings& bindings) {
  std::string text;
  for (size_t end = reason.find(']'); end != std::string_view::npos; end = reason.find(']')) {
    const size_t begin = std::min(reason.rfind('[', end), end);
    text += std::string(reason.substr(0, begin)) +
            with_numbers(reason.substr(begin, end + 1 - begin), bindings);
    reason.remove_prefix(end + 1);
  }
  return text + std::string(reason);
}

}  // namespace

Bindings bind_symbols(const Graph& graph, std::span<const Tensor> inputs) {
  const std::vector<const Node*> nodes = graph.inputs();
  if (nodes.size() != inputs.size()) {
    fail(ErrorCode::kInvalidInput, "this model takes {} inputs, but {} are given", nodes.size(),
         inputs.size());
  }
  Bindings bindings;
  // A size that is a formula needs the symbols of the other inputs.
  const auto is_plain = [](const Dim& size) { return size.is_constant() || size.symbol_name(); };
  for (const bool wants_plain : {true, false}) {
    for (size_t i = 0; i < nodes.size(); ++i) {
      const Input& input = *nodes[i]->as<Input>();
      if (std::ranges::all_of(input.shape, is_plain) == wants_plain)
        bind_input(graph, input, inputs[i], bindings);
    }
  }
  check_bindings(graph, bindings);
  return bindings;
}

void check_bindings(const Graph& graph, const Bindings& bindings) {
  for (const SymbolRange& range : graph.ranges) {
    const int64_t size = Dim::symbol(range.symbol).evaluate(bindings);
    if (size >= range.low && size <= range.high) continue;
    const Input& input = input_with(graph, range.symbol);
    fail(ErrorCode::kInvalidInput,
         "input {} has shape {}, but this model was compiled for {}={}\ncompile it again with "
         "--dim {}={}",
         quote(input.name), to_string(evaluate(input.shape, bindings)), range.symbol,
         range_text(range.low, range.high), range.symbol,
         range_text(std::min(range.low, size), std::max(range.high, size)));
  }
  check_known(graph.checks, bindings);
}

void check_known(std::span<const Check> checks, const Bindings& bindings) {
  for (const Check& check : checks) {
    if (holds_so_far(check, bindings)) continue;
    const auto assignment = [](const auto& entry) {
      return fmt::format("{}={}", entry.first, entry.second);
    };
    fail(ErrorCode::kInvalidInput, "the model cannot run with {}{}\n{}",
         join(bindings, ", ", assignment), limit_text(checks, bindings),
         readable(check.reason, bindings));
  }
}

}  // namespace quench
