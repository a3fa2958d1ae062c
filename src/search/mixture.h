// Models whose layers have different schemes.
#pragma once

#include "quant/quantization.h"
#include "search/frontier.h"

namespace quench {

// Layer i is as from[i] has it. Where that is null it is as `base` has it, and float: for `reason`,
// unless it has one. Fails if static layers that read one tensor come from different ones.
Quantization mix(Quantization base, std::span<const Quantization* const> from,
                 const std::string& reason);

// The products that change their scheme together, by their indices: those that read one tensor,
// which has one 8-bit form, and those of one name, which a recipe cannot tell apart.
using Unit = std::vector<size_t>;

// Of the products that are to be quantized, in order.
std::vector<Unit> find_units(const Quantization& base);

// That of its first node.
const std::string& name_of(const Layer& layer);

// The schemes that a search chooses among.
struct Menu {
  // Its layers are float, and have a reason where they must stay so.
  Quantization base;
  std::vector<Unit> units;
  // Each with one scheme throughout. Form i + 1 is that of schemes[i].
  std::vector<Quantization> schemes = {};

  // Whether the form has all of the unit in 8 bits.
  bool offers(size_t unit, size_t form) const;
  bool is_static(size_t unit, size_t form) const;
  // Tables gain no time, and are no units.
  Quantization mixture(const Assignment& assignment, bool with_tables) const;
};

}  // namespace quench
