// Which of a frozen graph's products, convolutions and tables can be quantized, and how each is.
#pragma once

#include <algorithm>

#include "ir/graph.h"
#include "quant/columns.h"
#include "quant/scheme.h"

namespace quench {

struct Layer {
  enum class Kind {
    // A MatMul or a Conv with constant weights.
    kProduct,
    // A product of two activations, attention among them.
    kWeightless,
    kTable,
  };

  Kind kind = Kind::kProduct;
  // Of the MatMul, Conv, Attention or Gather.
  ValueId result = 0;
  std::vector<Source> sources;
  Dim macs = 0;
  // Empty unless it stays float.
  std::string float_reason;
  // The model came with it quantized.
  bool was_quantized = false;
  // Its weights have an 8-bit form, whatever the options say.
  bool is_eligible = false;
  // A convolution, or a product over the positions of a convolutional network.
  bool is_convolutional = false;

  Scaling scaling = Scaling::kNone;
  // Why it has run-time scales in a static scheme.
  std::string run_time_reason;
  // Of the weights.
  DType dtype = DType::kI8;
  // Unless 0, its weights have 4 bits in groups of this many rows, and `scaling` is kNone.
  int64_t group = 0;
  // Each block of its activations is rounded to 8 bits, which loses next to nothing beside 4.
  bool rounds_blocks = false;
  // Why it has 8 bits in a 4-bit scheme.
  std::string wide_reason;
  // With run-time scales, both operands are to keep the bounds of chain_bounds.h.
  bool suits_chains = false;
  // See ColumnFormat::small_norms.
  bool suits_small_norms = false;

  bool is_chain_bounded() const { return suits_chains && scaling == Scaling::kRunTime; }
  // Beside static scales, bounded weights only lengthen the chains.
  ColumnFormat format() const {
    const bool is_bounded =
        is_chain_bounded() || (suits_chains && scaling == Scaling::kStatic && !is_convolutional);
    return {is_bounded, is_bounded, dtype, 0, suits_small_norms && scaling == Scaling::kStatic,
            group};
  }
  bool is_to_be_quantized() const { return is_eligible && float_reason.empty(); }
  bool is_product_to_quantize() const { return kind == Kind::kProduct && is_to_be_quantized(); }
  bool matches(const std::string& pattern) const {
    return std::ranges::any_of(sources, [&](const Source& s) { return s.matches(pattern); });
  }
  // As a recipe names it: "float", or a scheme.
  std::string_view scheme_name() const;
  double macs_at(const Bindings& sizes) const { return static_cast<double>(macs.evaluate(sizes)); }
};

double total_macs(std::span<const Layer> layers, const Bindings& sizes);

std::vector<Layer> find_layers(const Graph& graph);

// Leaves float what matches one of these shell patterns for names of nodes and modules.
void keep_float(std::span<const std::string> patterns, std::span<Layer> layers);
// Fails unless each of them matches a layer.
void check_keep_float(std::span<const std::string> patterns, std::span<const Layer> layers);

// The weights [K, N] of an eligible product, and which input channel each of them meets.
struct LayerWeights {
  LayerWeights(const Graph& graph, const Layer& layer);

  int64_t depth() const { return matrix.shape()[0]; }
  int64_t columns() const { return matrix.shape()[1]; }
  int64_t group_columns() const { return columns() / groups; }
  int64_t channel(int64_t row, int64_t group) const {
    return group * group_channels + row % group_channels;
  }

  Tensor matrix;
  int64_t groups = 1;
  int64_t group_channels = 0;
};

}  // namespace quench
