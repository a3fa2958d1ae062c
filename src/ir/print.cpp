#include <fmt/core.h>

#include "base/arrays.h"
#include "base/text.h"
#include "ir/text.h"

namespace quench {
namespace {

constexpr int64_t kMostInlineElements = 16;

std::string print_graph(const Graph& graph, const NumberTensor& number, const PrintOptions& options,
                        const std::string& indent);

// Writes an op's fields as name=value.
class FieldPrinter {
 public:
  FieldPrinter(const NumberTensor& number, const PrintOptions& options, std::string indent)
      : number_(number), options_(options), indent_(std::move(indent)) {}

  std::string print(Op op) {
    std::visit([this](auto& kind) { kind.fields(*this); }, op);
    return std::string(name_of(op)) + fields_;
  }

  template <class T>
  FieldPrinter& operator()(std::string_view name, const T& value) {
    if constexpr (requires { value.empty(); }) {
      if (value.empty()) return *this;
    }
    fields_ += fmt::format(" {}={}", name, text(value));
    return *this;
  }

 private:
  static std::string text(int64_t value) { return std::to_string(value); }
  static std::string text(double value) { return fmt::format("{}", value); }
  static std::string text(bool value) { return value ? "true" : "false"; }
  static std::string text(DType dtype) { return std::string(name_of(dtype)); }
  static std::string text(ScalarOp op) { return std::string(info(op).name); }
  static std::string text(const std::string& value) { return quote(value); }
  static std::string text(const Dim& dim) { return to_string(dim); }
  static std::string text(const LayoutEntry& entry) {
    return fmt::format("{}:{}", entry.axis, entry.is_nibbles ? "nibbles" : text(entry.size));
  }

  template <class T>
  static std::string text(const std::vector<T>& items) {
    return "[" + join(items, ", ", [](const T& item) { return text(item); }) + "]";
  }

  std::string text(const Tensor& tensor) const {
    const std::string type = text(tensor.dtype()) + to_string(tensor.shape());
    if (tensor.size() > kMostInlineElements) return fmt::format("{} #{}", type, number_(tensor));
    if (!is_float(tensor.dtype())) return type + " " + text(to_integers(tensor));
    if (tensor.dtype() != DType::kF32) return type + " " + text(to_doubles(tensor));
    // Nine digits always read back as the same float, also by way of a double.
    const auto digits = [](float value) { return fmt::format("{:.9g}", value); };
    return type + " [" + join(tensor.elements<float>(), ", ", digits) + "]";
  }

  std::string text(const std::shared_ptr<const Graph>& body) const {
    return print_graph(*body, number_, options_, indent_);
  }

  const NumberTensor& number_;
  const PrintOptions& options_;
  std::string indent_;
  std::string fields_;
};

std::string value_name(ValueId value) { return "%" + std::to_string(value); }

std::string print_node(const Graph& graph, const Node& node, const NumberTensor& number,
                       const PrintOptions& options, const std::string& indent) {
  std::vector<ValueId> results;
  for (int i = 0; i < node.output_count; ++i) results.push_back(node.output + i);
  std::string line = join(results, ", ", value_name) + " = " +
                     FieldPrinter(number, options, indent).print(node.op);
  if (!node.inputs.empty()) line += " on " + join(node.inputs, ", ", value_name);
  line += " : " + join(results, ", ", [&](ValueId value) { return to_string(graph.type(value)); });
  if (!options.sources || node.sources.empty()) return line;
  return line + " from " + join(node.sources, ", ", [](const Source& source) {
           return quote(source.node) + (source.module.empty() ? "" : " in " + quote(source.module));
         });
}

std::string print_graph(const Graph& graph, const NumberTensor& number, const PrintOptions& options,
                        const std::string& indent) {
  const std::string inner = indent + "  ";
  std::string text = "graph {\n";
  for (const SymbolRange& range : graph.ranges) {
    text += fmt::format("{}range {} {} {}\n", inner, range.symbol, range.low, range.high);
  }
  for (const Check& check : graph.checks) {
    if (!options.sources) break;
    constexpr std::string_view kRelations[] = {"equal", "equal_or_one", "at_most"};
    text +=
        fmt::format("{}check {} {}, {} {}\n", inner, kRelations[static_cast<int>(check.relation)],
                    to_string(check.a), to_string(check.b), quote(check.reason));
  }
  for (const Node& node : graph.nodes)
    text += inner + print_node(graph, node, number, options, inner) + "\n";
  for (const GraphOutput& output : graph.outputs) {
    text += fmt::format("{}output {} {}\n", inner, quote(output.name), value_name(output.value));
  }
  return text + indent + "}";
}

}  // namespace

std::string print_op(const Op& op, const NumberTensor& number) {
  const PrintOptions options;
  return FieldPrinter(number, options, "").print(op);
}

GraphText print(const Graph& graph, const PrintOptions& options) {
  GraphText result;
  std::map<std::pair<const std::byte*, size_t>, uint64_t> numbers;
  const NumberTensor number = [&](const Tensor& tensor) {
    const auto [entry, is_new] =
        numbers.try_emplace({tensor.data(), tensor.byte_size()}, numbers.size());
    if (is_new) result.tensors.push_back(tensor);
    return entry->second;
  };
  result.text = print_graph(graph, options.number ? options.number : number, options, "") + "\n";
  return result;
}

}  // namespace quench
