#include "runtime/sample_inputs.h"

#include <algorithm>
#include <random>

#include "base/arrays.h"
#include "base/checked.h"
#include "ir/bind.h"
#include "ir/decoder_inputs.h"
#include "ir/symbols.h"

namespace quench {
namespace {

// A decoder's mask covers its past and its tokens.
void fit_mask(const Graph& graph, const Bindings& given, Bindings& sizes) {
  const std::optional<DecoderInputs> decoder = find_decoder_inputs(graph);
  if (!decoder || !decoder->mask || decoder->pasts.empty()) return;
  const auto shape = [inputs = graph.inputs()](size_t i) { return inputs[i]->as<Input>()->shape; };
  const Dim total = shape(*decoder->mask)[1];
  const Shape past = shape(decoder->pasts[0]);
  const Dim tokens = shape(decoder->tokens)[1];
  const std::string* name = total.symbol_name();
  if (name != nullptr && !given.contains(*name) && total != tokens &&
      total != past[token_axis(past)])
    sizes[*name] = (past[token_axis(past)] + tokens).evaluate(sizes);
}

Bindings sizes_with(const Graph& graph, const Bindings& given, int64_t first_axis,
                    int64_t other_axes) {
  Bindings sizes = given;
  for (const Node* node : graph.inputs()) {
    const Shape& shape = node->as<Input>()->shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const std::string* symbol = shape[axis].symbol_name();
      if (symbol == nullptr) continue;
      int64_t size = axis == 0 ? first_axis : other_axes;
      for (const SymbolRange& range : graph.ranges) {
        if (range.symbol == *symbol) size = std::max(range.low, std::min(size, range.high));
      }
      sizes.emplace(*symbol, size);
    }
  }
  fit_mask(graph, given, sizes);
  return sizes;
}

// Many open axes multiply to more than there is memory for.
bool are_modest(const Graph& graph, const Bindings& sizes, const Bindings& given) {
  constexpr double kLargestProduct = 1 << 18;
  return std::ranges::all_of(graph.inputs(), [&](const Node* node) {
    double chosen = 1;
    for (const Dim& size : node->as<Input>()->shape) {
      const std::string* symbol = size.symbol_name();
      if (symbol != nullptr && !given.contains(*symbol))
        chosen *= static_cast<double>(sizes.at(*symbol));
    }
    return chosen <= kLargestProduct;
  });
}

ValueId beneath_cast(const Graph& graph, ValueId value) {
  value = graph.beneath_views(value);
  const Node& producer = graph.producer(value);
  return producer.as<Cast>() != nullptr ? graph.beneath_views(producer.inputs[0]) : value;
}

// The size of the smallest table that `input` indexes, if any.
std::optional<int64_t> table_size(const Graph& graph, ValueId input, const Bindings& sizes) {
  std::optional<int64_t> smallest;
  for (const Node& node : graph.nodes) {
    if (node.as<Gather>() == nullptr || beneath_cast(graph, node.inputs[1]) != input) continue;
    const int64_t size = graph.type(node.inputs[0]).shape[node.as<Gather>()->axis].evaluate(sizes);
    smallest = std::min(smallest.value_or(size), size);
  }
  return smallest;
}

// The tokens that `input` cuts into sequences, if it is the offsets of a RaggedAttention.
std::optional<int64_t> tokens_cut_by(const Graph& graph, ValueId input, const Bindings& sizes) {
  for (const Node& node : graph.nodes) {
    if (node.as<RaggedAttention>() != nullptr && beneath_cast(graph, node.inputs[3]) == input)
      return graph.type(node.inputs[0]).shape[2].evaluate(sizes);
  }
  return std::nullopt;
}

}  // namespace

Bindings sample_sizes(const Graph& graph, const Bindings& given) {
  std::optional<Error> first_error;
  for (const int64_t first_axis : {1, 2, 64}) {
    for (const int64_t other_axes : {64, 32, 16, 8, 4, 3, 2, 1, 128, 224, 256, 384, 512}) {
      Bindings sizes = sizes_with(graph, given, first_axis, other_axes);
      if (other_axes > 1 && !are_modest(graph, sizes, given)) continue;
      try {
        check_bindings(graph, sizes);
        return sizes;
      } catch (const Error& error) {
        if (!first_error) first_error = error;
      }
    }
  }
  fail(first_error->code(), "{}\nname sizes that fit with --dim or --shape, or give --input",
       first_error->what());
}

Bindings typical_sizes(const Graph& graph, const Bindings& example) {
  Graph unchecked = graph;
  unchecked.checks.clear();
  Bindings sizes = sample_sizes(unchecked, example);
  assume_run_time_sizes(graph, 64, sizes);
  return sizes;
}

Bindings open_sizes_in(const Graph& graph, const std::map<std::string, Extents>& shapes) {
  Bindings sizes;
  for (const Node* node : graph.inputs()) {
    const Input& input = *node->as<Input>();
    const auto example = shapes.find(input.name);
    if (example == shapes.end() || example->second.size() != input.shape.size()) continue;
    for (size_t axis = 0; axis < input.shape.size(); ++axis) {
      if (const std::string* symbol = input.shape[axis].symbol_name())
        sizes.emplace(*symbol, example->second[axis]);
    }
  }
  for (const SymbolRange& range : graph.ranges) {
    if (const auto size = sizes.find(range.symbol); size != sizes.end())
      size->second = std::clamp(size->second, range.low, range.high);
  }
  return sizes;
}

std::vector<Tensor> sample_inputs(const Graph& graph, const Bindings& sizes) {
  std::mt19937 random(1);
  std::vector<Tensor> inputs;
  for (const Node* node : graph.inputs()) {
    const Input& input = *node->as<Input>();
    const Extents shape = evaluate(input.shape, sizes);
    std::vector<double> values(element_count(shape), 1);
    if (is_float(input.dtype)) {
      std::ranges::generate(values, [&, normal = std::normal_distribution<double>()]() mutable {
        return normal(random);
      });
    } else if (const std::optional<int64_t> tokens = tokens_cut_by(graph, node->output, sizes)) {
      const int64_t sequences = std::max<int64_t>(std::ssize(values) - 1, 1);
      std::ranges::generate(values, [&, i = int64_t{0}]() mutable {
        const int64_t offset = *tokens * i++ / sequences;
        return static_cast<double>(offset);
      });
    } else if (const std::optional<int64_t> size = table_size(graph, node->output, sizes)) {
      std::ranges::generate(
          values, [&] { return static_cast<double>(random() % std::max<int64_t>(*size, 1)); });
    }
    inputs.push_back(tensor_of(input.dtype, shape, values));
  }
  return inputs;
}

}  // namespace quench
