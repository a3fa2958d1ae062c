#include "ir/decoder_inputs.h"

#include "base/dtype.h"

namespace quench {

std::optional<DecoderInputs> find_decoder_inputs(std::span<const Input> inputs) {
  DecoderInputs found;
  bool has_tokens = false;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto& [name, dtype, shape] = inputs[i];
    const bool is_of_tokens = shape.size() == 2 && is_integer(dtype);
    if (name.starts_with("past") && name.find("encoder") == std::string::npos && is_float(dtype) &&
        shape.size() >= 3 && shape.size() <= 5 && shape[token_axis(shape)].symbol_name()) {
      found.pasts.push_back(i);
    } else if (name == "attention_mask" && shape.size() == 2) {
      found.mask = i;
    } else if (name == "position_ids" && is_of_tokens) {
      found.positions = i;
    } else if (name == "use_cache_branch" && dtype == DType::kBool && product(shape) == 1) {
      found.uses_cache = i;
    } else if (is_of_tokens && !has_tokens) {
      found.tokens = i;
      has_tokens = true;
    } else {
      return std::nullopt;
    }
  }
  return has_tokens ? std::optional(found) : std::nullopt;
}

std::optional<DecoderInputs> find_decoder_inputs(const Graph& graph) {
  std::vector<Input> inputs;
  for (const Node* node : graph.inputs()) inputs.push_back(*node->as<Input>());
  return find_decoder_inputs(inputs);
}

}  // namespace quench
