#include "onnx/inputs.h"

#include <algorithm>
#include <cctype>

#include "base/fail.h"
#include "base/text.h"
#include "ir/decoder_inputs.h"
#include "onnx/library.h"

namespace quench::onnx {
namespace {

// Gives each open size a symbol that is an identifier. Sizes with one name share theirs.
class Symbols {
 public:
  Dim for_size(const DimensionProto& size, std::string_view input, size_t axis) {
    if (size.value && *size.value >= 0) return *size.value;
    const bool named =
        !size.name.empty() && size.name != "?" && size.name != "None" && size.name != "-1";
    const std::string name = named ? std::string(size.name) : fmt::format("{}_{}", input, axis);
    if (named && by_name_.contains(name)) return Dim::symbol(by_name_.at(name));
    std::string symbol = name;
    std::replace_if(
        symbol.begin(), symbol.end(), [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
    if (std::isdigit(static_cast<unsigned char>(symbol[0])) != 0) symbol.insert(0, "_");
    while (!taken_.insert(symbol).second) symbol += '_';
    if (named) by_name_.emplace(name, symbol);
    return Dim::symbol(symbol);
  }

  // By the name in the file or by the symbol itself.
  std::string find(const std::string& name) const {
    if (by_name_.contains(name)) return by_name_.at(name);
    if (taken_.contains(name)) return name;
    fail(ErrorCode::kInvalidArgument, "--dim names {}, but {}", quote(name),
         taken_.empty() ? "the model's inputs have no open sizes"
                        : "the model's open sizes are " + join(taken_, ", ", std::identity()));
  }

 private:
  std::map<std::string, std::string> by_name_;
  std::set<std::string> taken_;
};

Input declared_input(const ValueInfoProto& info, const ShapeRequests& requests, Symbols& symbols) {
  if (!info.is_tensor)
    fail(ErrorCode::kUnsupported, "it is not a tensor; sequences and maps cannot be inputs");
  Input input = {std::string(info.name), dtype_of(info.element_type), {}};
  if (info.shape) {
    for (const DimensionProto& size : *info.shape) {
      input.shape.push_back(symbols.for_size(size, info.name, input.shape.size()));
    }
  } else if (requests.shapes.contains(input.name)) {
    input.shape = to_shape(requests.shapes.at(input.name));
  } else {
    fail(ErrorCode::kUnsupported, "the model gives no shape for it; give one with --shape");
  }
  return input;
}

void fix_shape(const std::vector<Input>& inputs, const std::string& name, const Extents& shape,
               Bindings& fixed) {
  const auto input =
      std::find_if(inputs.begin(), inputs.end(), [&](const Input& i) { return i.name == name; });
  if (input == inputs.end()) {
    fail(ErrorCode::kInvalidArgument, "--shape names {}, but the model's inputs are {}",
         quote(name), join(inputs, ", ", [](const Input& i) { return quote(i.name); }));
  }
  bool fits = input->shape.size() == shape.size();
  for (size_t axis = 0; fits && axis < shape.size(); ++axis) {
    if (const std::string* symbol = input->shape[axis].symbol_name())
      fixed.emplace(*symbol, shape[axis]);
    fits = input->shape[axis].evaluate(fixed) == shape[axis];
  }
  if (!fits) {
    fail(ErrorCode::kInvalidArgument,
         "--shape gives {} the shape {}, which conflicts with {} or another option", quote(name),
         to_string(shape), to_string(input->shape));
  }
}

// Exporters give each input of a decoder sizes of its own, which would hide its attention.
void relate_decoder_sizes(const GraphProto& graph, ModelInputs& model) {
  std::vector<Input>& inputs = model.inputs;
  const std::optional<DecoderInputs> decoder = find_decoder_inputs(inputs);
  if (!decoder || decoder->pasts.empty()) return;
  const auto relate = [&](Dim& size, const Dim& known) {
    const std::string* symbol = size.symbol_name();
    if (symbol != nullptr && std::ranges::count(model.ranges, *symbol, &SymbolRange::symbol) == 0)
      size = known;
  };
  const Shape tokens = inputs[decoder->tokens].shape;
  const Shape first = inputs[decoder->pasts[0]].shape;
  for (const size_t index : decoder->pasts) {
    Shape& shape = inputs[index].shape;
    if (shape.size() > 3) relate(shape[batch_axis(shape)], tokens[0]);
    relate(shape[token_axis(shape)], first[token_axis(first)]);
  }
  for (int axis = 0; decoder->positions && axis < 2; ++axis)
    relate(inputs[*decoder->positions].shape[axis], tokens[axis]);
  if (!decoder->mask) return;
  Shape& mask = inputs[*decoder->mask].shape;
  relate(mask[0], tokens[0]);
  // One half of a merged model ignores the past that it is given.
  if (!decoder->uses_cache && !has_room_in_past(graph) && mask[1] != tokens[1])
    relate(mask[1], first[token_axis(first)] + tokens[1]);
}

// An exporter that sees no need for them to be equal leaves these inputs sizes of their own.
void relate_to_tokens(const std::string& mask, ModelInputs& model) {
  const auto follows_tokens = [&](const Input& input) {
    return input.name == mask || input.name == "token_type_ids";
  };
  const auto tokens = std::ranges::find_if(model.inputs, [&](const Input& input) {
    return !follows_tokens(input) && input.shape.size() >= 2;
  });
  const auto is_free = [&](const Dim& size) {
    return size.symbol_name() != nullptr &&
           std::ranges::count(model.ranges, *size.symbol_name(), &SymbolRange::symbol) == 0 &&
           std::ranges::none_of(model.inputs, [&](const Input& other) {
             return !follows_tokens(other) && std::ranges::count(other.shape, size) > 0;
           });
  };
  if (tokens == model.inputs.end()) return;
  // Features may have their channels ahead of their positions.
  const size_t axes = tokens->shape.size() == 2 ? 2 : 1;
  for (Input& input : model.inputs) {
    for (size_t axis = 0; follows_tokens(input) && input.shape.size() == 2 && axis < axes; ++axis) {
      if (is_free(input.shape[axis])) input.shape[axis] = tokens->shape[axis];
    }
  }
}

}  // namespace

bool has_room_in_past(const GraphProto& decoder) {
  return std::ranges::count(decoder.nodes, "GroupQueryAttention", &NodeProto::op_type) > 0;
}

ModelInputs model_inputs(const LoadedGraph& graph, const ShapeRequests& requests) {
  Symbols symbols;
  ModelInputs result;
  for (const ValueInfoProto& info : graph.proto.inputs) {
    if (graph.constants.contains(info.name) && !requests.shapes.contains(std::string(info.name))) {
      result.frozen.emplace_back(info.name);
      continue;
    }
    result.inputs.push_back(with_context([&] { return "input " + quote(info.name); },
                                         [&] { return declared_input(info, requests, symbols); }));
  }

  Bindings fixed;
  for (SymbolRange range : requests.dims) {
    range.symbol = symbols.find(range.symbol);
    if (range.low < 0 || range.low > range.high) {
      fail(ErrorCode::kInvalidArgument, "--dim gives {} the empty range {}..{}", range.symbol,
           range.low, range.high);
    }
    if (range.low == range.high) fixed[range.symbol] = range.low;
    result.ranges.push_back(range);
  }
  for (const auto& [name, shape] : requests.shapes) fix_shape(result.inputs, name, shape, fixed);
  std::erase_if(result.ranges,
                [&](const SymbolRange& range) { return fixed.contains(range.symbol); });
  for (Input& input : result.inputs) {
    for (Dim& size : input.shape) {
      if (size.symbol_name() != nullptr && fixed.contains(*size.symbol_name()))
        size = size.evaluate(fixed);
    }
  }
  relate_decoder_sizes(graph.proto, result);
  if (!requests.mask.empty()) relate_to_tokens(requests.mask, result);
  return result;
}

}  // namespace quench::onnx
